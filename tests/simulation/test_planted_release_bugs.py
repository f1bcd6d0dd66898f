"""Each test plants a bug in the handling of releases, and shows that a story names it, and nothing else first."""

from dataclasses import replace
from datetime import timedelta

import pytest

from rayledger_core.planners import draining
from rayledger_core.planners.service import analysis, releases, retirement, revisions, serve
from rayledger_core.planners.service.analysis import requests
from rayledger_core.planners.service.canary import steps
from rayledger_core.planners.service.canary.upgrade import Upgrade
from rayledger_core.ray import keyed_digests
from rayledger_core.state import revisions as record
from tests.simulation.invariants import Violation
from tests.simulation.releases.trial import Trial


def blaming_the_release_for_the_usual_errors(plant):
    plant(requests, "is_clearly_worse", lambda counts, _usual: counts.failed > 0)
    plant(requests, "_lasts", lambda *_, **__: True)


def never_looking_at_requests(plant):
    plant(analysis, "analyze", lambda *_: analysis.Analysis(passed=True))
    plant("tests.simulation.releases.scenario.REACHED_WITHIN", 90)


def trying_a_failed_spec_again(plant):
    real = revisions.is_new_release
    plant(revisions, "is_new_release", lambda *given: real(*given) or given[-1].restored_at is not None)


def keeping_the_record_on_the_service_alone(plant):
    plant(record.Revisions, "of", lambda _objects, service: record.Revisions.among(service.uid, [service]))
    plant("tests.simulation.releases.scenario.REACHED_WITHIN", 90)


def deleting_the_old_cluster_after_its_delay(plant):
    plant(retirement, "_cannot_answer", lambda *_: True)
    plant(retirement, "_may_run_requests", lambda *_: False)


def leaving_connections_open(plant):
    plant(draining, "close_connections", lambda *_: None)
    plant(draining, "drain_deadline", lambda *_: timedelta(seconds=20))


def growing_before_the_old_side_shrinks(plant):
    plant(steps, "_grow", lambda split, _seen, surge: replace(split, target=min(100, split.traffic + surge)))


def growing_before_the_old_workers_are_gone(plant):
    plant(Upgrade, "_holding_workers", lambda *_: [])


def stepping_by_the_clock_alone(plant):
    plant(Upgrade, "_why_step_goes_on", lambda *_: None)


def sending_the_new_config_to_both_clusters(plant):
    real = serve.reconcile

    def reconcile(plan, cluster, _config):
        summary = plan.owner.serve
        real(plan, cluster, serve.ConfigRef(config_id=summary.config_id, apps=summary.apps))

    plant(serve, "reconcile", reconcile)


def ignoring_a_pause(plant):
    plant(releases, "is_paused", lambda _service: False)


def publishing_plain_digests(plant):
    plant(keyed_digests, "keyed", lambda _key, *parts: parts)


@pytest.mark.parametrize(
    ("bug", "story", "invariant"),
    [
        (blaming_the_release_for_the_usual_errors, "in place: good", "no good release is rolled back"),
        (never_looking_at_requests, "in place: answers 500", "it converges"),
        (trying_a_failed_spec_again, "in place: cannot start", "one rollback for each release"),
        (keeping_the_record_on_the_service_alone, "in place: replaced with kubectl", "it converges"),
        (deleting_the_old_cluster_after_its_delay, "new cluster: good", "old clusters are drained"),
        (leaving_connections_open, "new cluster: kept alive", "old clusters are drained"),
        (growing_before_the_old_side_shrinks, "canary: idle", "the surge holds"),
        (growing_before_the_old_workers_are_gone, "canary: idle", "the surge holds"),
        (stepping_by_the_clock_alone, "canary: answers 500", "a bad canary gets one step"),
        (sending_the_new_config_to_both_clusters, "new cluster: cannot start", "the old side keeps its config"),
        (ignoring_a_pause, "in place: paused", "a pause holds"),
        (publishing_plain_digests, "in place: idle", "no secret is published"),
    ],
)
def test_it_is_caught(bug, story, invariant, monkeypatch):
    bug(monkeypatch.setattr)
    with pytest.raises(Violation) as caught:
        Trial(story).play()
    assert caught.value.invariant == invariant, caught.value
