"""An object's health from its status, its head's last probe and its open incidents."""

import pytest

from rayledger_core.diagnosis.health import reported_health
from rayledger_core.state.objects import read
from rayledger_proto.base import Position
from rayledger_proto.observations import ServeSummary
from tests.support.ledger import observed, ref
from tests.support.stories import SERVICE, probe
from tests.web.stories import READY, incident, job


def health_of(data, *more):
    health = reported_health(read(data, Position(1, 1)), *more)
    return health.level, health.label


def wanting(*apps):
    return observed(SERVICE, status=READY).model_copy(update={"serve": ServeSummary(apps=apps)})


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
