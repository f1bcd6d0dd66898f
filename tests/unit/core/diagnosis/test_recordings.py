"""Today's rules, over what real clusters were seen to do."""

import functools
import re

import pytest

from rayledger_core.diagnosis.health import health_of
from rayledger_core.state.history import HistoryProjection
from rayledger_proto.probes import HeadProbed
from tests.support.programs import CHECKOUT
from tests.support.recordings import Rounds

# Every incident of each recording: its object, kind, worst severity, ending, and a pattern in its cause.
BROKEN_PODS = [
    ("no-image", "PodCannotStart", "warning", "deleted", "local/absent:1"),
    ("no-secret", "PodCannotStart", "warning", "recovered", 'secret "absent" not found'),
    ("no-ray", "PodCannotStart", "warning", None, "rai: not found"),
    ("too-big", "PodUnschedulable", "warning", None, "Insufficient cpu"),
    ("over-quota", "CreateRejected", "warning", None, "exceeded quota: widgets"),
    ("hungry", "OutOfMemory", "warning", None, "limit 64Mi.*too small"),
    ("spilling", "PodEvicted", "warning", ..., "scratch"),
    ("bad-probe", "ProbeFault", "warning", None, "curl: not found"),
    ("invalid", "InvalidSpec", "warning", None, "minReplicas"),
    ("autoscaled", "AutoscalerStalled", "warning", None, "exited with code 1"),
    ("fought-over", "ReplicasFight", "warning", None, "gitops sets it to 0"),
    ("undying", "CleanupStuck", "warning", None, "example.com/backup"),
    ("edited", "SpecNotApplied", "warning", None, "64Mi, where the template has 96Mi"),
    ("beheaded", "HeadStateLost", "warning", "recovered", "was deleted"),
    (..., "DashboardUnreachable", "warning", None, "refused"),
]
FOUNDING = [
    ("chat", "ServeAppsMissing", "critical", "recovered", 'app "other"'),
    ("chat", "HeadStateLost", "critical", "recovered", "gcs_server was killed.*no GCS fault tolerance"),
    ("chat", "ServeDeployLoop", "warning", "recovered", r"at least \d+ more times"),
]
SHARED_CAUSES = [
    ("rayclusters.ray.io", "VersionSkew", "warning", "recovered", "has no status.conditions"),
    ("node", "NodeLost", "warning", ..., "was drained"),
]
EXPECTED = {
    "broken-pods-manage": BROKEN_PODS,
    "broken-pods-kuberay": [
        *BROKEN_PODS,
        ("edited", "SpecNotApplied", "warning", None, "has no group small"),
        ("no-token", "PodCannotStart", "warning", None, "auth token"),
        ("no-redis", "GcsStoreFault", "warning", None, "says: RedisError: Could not establish connection"),
    ],
    "founding-incidents-manage": [*FOUNDING, ("chat", "WorkerCannotJoin", "warning", None, "name: cannot resolve")],
    "founding-incidents-kuberay": [*FOUNDING, ("chat", "WorkerCannotJoin", "warning", None, "dnsPolicy None")],
    "a-long-day-kuberay": [
        ("chat", "UngracefulDisruption", "critical", "recovered", 'Eviction API.*app "busy"'),
        ("chat", "ServiceMisrouted", "critical", "recovered", "tier=gold"),
        ("chat", "ServeAppFailed", "warning", ..., "No module named 'app_typo'"),
        ("chat", "InfeasibleDemand", "warning", ..., "no pod has any GPU"),
        ("chat", "SpecNotApplied", "warning", None, "maxReplicas 20"),
        ("chat", "PodUnschedulable", "warning", None, "affinity/selector"),
        ("chat", "HeadStateLost", "critical", None, "was deleted"),
    ],
    "shared-causes-manage": SHARED_CAUSES,
    "shared-causes-kuberay": [
        *SHARED_CAUSES,
        ("chat", "VersionSkew", "warning", None, "same spec"),
        ("kuberay-operator", "OperatorDegraded", "critical", None, "panic: .*nil map.*/limits-only"),
    ],
}

replayed = functools.cache(Rounds.over)


def matches(incident, name, kind, severity, ending, cause):
    """An ellipsis stands for what depends on timing."""
    told = " ".join(f"{claim.text} {claim.output}" for claim in incident.cause)
    same = (incident.kind, incident.peak) == (kind, severity) and name in (..., incident.owner.name)
    return same and ending in (..., incident.ending) and re.search(cause, told)


@pytest.mark.parametrize("name", EXPECTED)
def test_each_fault_is_one_incident_and_there_are_no_others(name):
    left = [each for each in replayed(name).incidents if each.severity != "info"]
    for expected in EXPECTED[name]:
        found = next((each for each in left if matches(each, *expected)), None)
        assert found, f"{expected} is not among {[(each.kind, each.ending, each.cause) for each in left]}"
        left.remove(found)
    # Pods that only sleep have no dashboard, which is noticed if a scenario lasts long enough.
    assert not [
        each.summary for each in left if not (name.startswith("shared") and each.kind == "DashboardUnreachable")
    ]


@pytest.mark.parametrize("name", EXPECTED)
def test_every_incident_has_evidence_a_next_step_and_a_runbook_section(name):
    for change in replayed(name).changes:
        incident = change.incident
        assert incident.evidence and incident.impact and incident.remedy
        assert incident.runbook.partition("#")[2] in runbook_anchors()


@pytest.mark.parametrize("name", EXPECTED)
def test_the_history_is_restored_as_it_was_saved(name):
    saved = replayed(name).view.history.save()
    assert HistoryProjection.restore(saved).save() == saved


@pytest.mark.parametrize("name", ["founding-incidents-kuberay", "a-long-day-kuberay"])
def test_every_outage_is_still_found_without_rays_token(name):
    def refused(event):
        if not isinstance(probe := event.data, HeadProbed) or probe.failure:
            return event
        asked = probe.model_dump(include={"cluster", "head", "restarts", "route"})
        return event.model_copy(update={"data": HeadProbed(**asked, failure="unauthorized")})

    blind = Rounds.over(name, refused)
    outages = {(each.kind, each.ending) for each in replayed(name).incidents if each.peak == "critical"}
    assert outages <= {(each.kind, each.ending) for each in blind.incidents}
    assert {each.kind for each in blind.incidents} <= {each.kind for each in replayed(name).incidents}
    assert all("token" in " ".join(each.not_allowed) for each in blind.incidents if each.peak == "critical")


def test_a_shared_incident_is_remembered_as_it_was_at_its_worst():
    crds, drain, *_ = replayed("shared-causes-kuberay").incidents
    assert "HeadPodReady" in crds.cause[-1].text and "-small-worker-" in crds.effects[0].text
    assert "4 Ray pods" in drain.summary


def test_a_workers_late_restart_is_reported_as_an_effect_of_the_heads():
    rounds = replayed("founding-incidents-manage")
    assert "-small-worker-" in rounds.versions("chat", "HeadStateLost")[-1].effects[0].text
    (service,) = rounds.view.objects.of_kind("RayService")
    facts = health_of(rounds.view, service, rounds.now, rounds.policy).facts
    assert any("restarted" in fact.text and "as an effect" in fact.text for fact in facts)


def test_the_ordinary_part_of_the_day_raises_only_a_note():
    note, first_fault, *_ = replayed("a-long-day-kuberay").incidents
    assert (note.kind, note.severity, first_fault.kind) == ("IdleWorkerNotReady", "info", "UngracefulDisruption")


@functools.cache
def runbook_anchors():
    return {heading.lower() for heading in re.findall(r"^## (\w+)$", (CHECKOUT / "docs/runbook.md").read_text(), re.M)}
