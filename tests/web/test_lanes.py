"""Lanes and health, with no page."""

from datetime import timedelta

import pytest

from rayledger_core.diagnosis.health import reported_health
from rayledger_core.reports.lanes import Lanes
from rayledger_core.state.objects import read
from rayledger_proto.base import Position
from rayledger_proto.observations import ServeSummary
from rayledger_store.web import shapes
from rayledger_store.web.window import Window
from tests.support.ledger import START, Story, observed, ref
from tests.support.stories import CLUSTER, HEAD, SERVICE, ended, outage, pod, probe, serving
from tests.web.stories import READY, incident, job

APP = f"{CLUSTER.uid}/app/fruit"


def lanes_of(story):
    lanes = Lanes(SERVICE.uid)
    for stored in story.events:
        lanes.apply(stored)
    return lanes.by_key


def labels(lane):
    return [span.health.label for span in lane.spans]


def health_of(data, *more):
    health = reported_health(read(data, Position(1, 1)), *more)
    return health.level, health.label


def wanting(*apps):
    return observed(SERVICE, status=READY).model_copy(update={"serve": ServeSummary(apps=apps)})


def test_an_app_is_unknown_from_its_heads_death_until_ray_answers():
    lanes = lanes_of(outage(serving()))
    assert labels(lanes[HEAD.uid]) == ["ready", "OOMKilled", "not ready"]
    assert labels(lanes[APP]) == ["RUNNING", "unknown", "gone", "DEPLOYING", "RUNNING"]
    assert lanes[APP].spans[1].start == lanes[HEAD.uid].spans[1].start


def test_an_app_that_the_spec_dropped_ends_and_one_that_it_wants_is_gone():
    assert lanes_of(serving().add(wanting("other"), probe("one")))[APP].end
    assert labels(lanes_of(serving().add(wanting("fruit"), probe("one")))[APP])[-1] == "gone"


def test_an_app_that_never_started_has_a_lane():
    story = Story(wanting("fruit"), observed(CLUSTER, "added", SERVICE), probe("one"))
    assert labels(lanes_of(story)[APP]) == ["not deployed"]


def test_a_late_probe_does_not_revive_a_deleted_cluster():
    assert lanes_of(serving().add(observed(CLUSTER, "deleted", SERVICE), probe("one", fruit="RUNNING")))[APP].end


def test_a_long_crash_loop_is_drawn_with_few_bars_and_still_shows():
    story = serving()
    for _ in range(1000):
        story.add(pod(state=ended()), pod()).wait(100)
    drawn = shapes.bars(lanes_of(story)[HEAD.uid], Window(START, story.now + timedelta(days=1)), story.now)
    assert len(drawn) < 200
    assert sum(bar.level == "bad" for bar in drawn) > len(drawn) / 2


@pytest.mark.parametrize(
    ("stage", "result", "expected"),
    [
        ("Initializing", "", ("busy", "initializing")),
        ("Running", "RUNNING", ("unknown", "unconfirmed")),
        ("Complete", "SUCCEEDED", ("good", "succeeded")),
        ("Complete", "FAILED", ("bad", "failed")),
        ("Complete", "STOPPED", ("idle", "stopped")),
        ("Failed", "RUNNING", ("bad", "failed")),
        ("Retrying", "FAILED", ("warn", "retrying")),
        ("Suspended", "", ("idle", "suspended")),
    ],
)
def test_a_jobs_health(stage, result, expected):
    assert health_of(job("train", stage, result)) == expected


def test_ray_and_incidents_overrule_a_status_that_says_ready():
    service = wanting("fruit")
    assert health_of(service, probe("one", fruit="RUNNING")) == ("good", "ready")
    assert health_of(service, probe("two")) == ("bad", "app down")
    assert health_of(service, probe(failure="timeout")) == ("unknown", "unconfirmed")
    assert health_of(service, None, [incident().incident]) == ("bad", "critical")
    assert health_of(service) == ("unknown", "unconfirmed")
    assert health_of(service, probe("one", fruit="RUNNING"), [incident(severity="info").incident]) == ("good", "ready")


@pytest.mark.parametrize("kind", ["RayService", "RayCluster", "RayJob"])
@pytest.mark.parametrize("status", [{"conditions": 7}, {"readyWorkerReplicas": [1], "jobStatus": {"a": 1}}, "text"])
def test_a_status_of_any_shape_is_never_taken_for_health(kind, status):
    odd = observed(ref(kind, "odd"), status=status).model_copy(update={"serve": ServeSummary(apps=("fruit",))})
    assert health_of(odd, probe("one"))[0] != "good"
