"""The analysis of what real Ray did. A revision is taken to begin at the service's last edit, or as it is created."""

import pytest

from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.planners.service import analysis
from rayledger_core.planners.service.serve_record import ServeRecord
from rayledger_core.state import RayService, View
from rayledger_core.state.release_failures import Baseline
from rayledger_core.state.revisions import Revision
from rayledger_core.state.rollout import BuiltFrom, Rollout
from rayledger_proto.base import Position
from rayledger_proto.envelope import Stored
from rayledger_proto.policy import Policy
from tests.corpus import storage
from tests.corpus.labels import all_cases

CASES = {case.name: case for case in all_cases()}


def first_failure(name):
    view, revision, failure = View(), None, None
    for number, event in enumerate(storage.load(CASES[name], "manage").events, 1):
        view.apply(Stored(Position(1, number), event))
        for service in view.objects.of_kind(RayService):
            plan, rollout = PlanBuilder(view, service, event.time, Policy()), Rollout.of(view.objects, service)
            if revision is None or revision.generation != service.generation:
                about = {"cluster": BuiltFrom.of(service), "config_id": service.serve.config_id, "number": 1, "slot": 0}
                about |= {"apps": service.serve.apps, "generation": service.generation, "started_at": event.time}
                baseline = analysis.baseline(plan, rollout) if revision else Baseline()
                revision, failure = Revision(**about, baseline=baseline), None
            if rollout.in_use and ServeRecord.on(cluster := rollout.in_use[-1]).accepted and not failure:
                failure = analysis.analyze(plan, rollout, revision, cluster, revision.started_at).failure
    return failure


@pytest.mark.parametrize(
    ("name", "reason", "error"),
    [
        ("import-path-misspelt", "BuildFailed", "No module named 'shopp'"),
        ("new-fault-after-a-memory-kill", "ReplicasCannotStart", "the model file is missing"),
        ("constructor-raises-after-a-failed-edit", "ReplicasCannotStart", "the model file is missing"),
        ("health-check-loop", "ReplicasLost", "health check failed"),
        ("native-fault-in-replica", "ReplicasLost", "health check failed"),
        ("handler-raises", "RequestsFail", ""),
        ("grpc-handler-raises", "RequestsFail", ""),
        ("handler-hangs", "RequestsHang", ""),
    ],
)
def test_it_fails(name, reason, error):
    failure = first_failure(name)
    assert failure and (failure.reason, error in failure.error) == (reason, True)


@pytest.mark.parametrize(
    "name",
    [
        "release-in-place",
        "release-with-slow-constructors",
        "release-on-a-new-cluster",
        "release-waits-in-init",
        "slow-first-start",
        "serve-scales-from-zero",
        "serve-scales-up-and-down",
        "long-streams",
        "slow-requests",
        "bursts-that-queue",
        "many-client-errors",
        "usual-errors",
        "gcs-killed",
        "serving-worker-deleted",
    ],
)
def test_it_does_not(name):
    assert first_failure(name) is None
