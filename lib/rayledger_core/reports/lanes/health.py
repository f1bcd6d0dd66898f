"""The health of a RayService, RayCluster or RayJob."""

from collections.abc import Sequence

from rayledger_core.ray.specs import UNWRITTEN_STATUS
from rayledger_core.reports.lanes.states import WORST_FIRST, Level, State, app_state
from rayledger_core.reports.timeline.text import brief, some
from rayledger_core.state.objects import KubeObject, parse_time
from rayledger_proto.incidents import Incident
from rayledger_proto.probes import HeadProbed

UNREADABLE = State("unknown", "unreadable status")
SUCCEEDED = "good", "succeeded"
JOB_LEVELS: dict[str, Level] = {
    "Complete": "good",
    "Running": "good",
    "Failed": "bad",
    "ValidationFailed": "bad",
    "Retrying": "warn",
    "Suspending": "idle",
    "Suspended": "idle",
}
JOB_ENDINGS: dict[str, Level] = {"SUCCEEDED": "good", "FAILED": "bad", "STOPPED": "idle"}


def health(owner: KubeObject, probe: HeadProbed | None = None, incidents: Sequence[Incident] = ()) -> State:
    """A status is only as fresh as the operator that writes it, so Ray's last answer and open incidents overrule it."""
    state = _with_probe(reported(owner), owner, probe)
    for incident in incidents:
        level: Level = "bad" if incident.severity == "critical" else "warn"
        if incident.severity != "info" and WORST_FIRST.index(level) < WORST_FIRST.index(state.level):
            state = State(level, "critical" if level == "bad" else "degraded", state.detail)
    return state


def reported(owner: KubeObject) -> State:
    """What the object's own status says."""
    if owner.deleted_at:
        return State("idle", "deleting")
    rule = {"RayService": _service, "RayCluster": _cluster, "RayJob": _job}.get(owner.ref.kind)
    if rule is None:
        return State("idle", "exists")
    try:
        return State("unknown", "no status") if owner.status in ({}, UNWRITTEN_STATUS) else rule(owner)
    except (TypeError, ValueError):
        # A CRD that keeps unknown fields lets any shape through.
        return UNREADABLE


def _service(service: KubeObject) -> State:
    ready = service.condition("Ready")
    if service.holds("Suspended") or service.holds("Suspending"):
        return State("idle", "suspended")
    if service.holds("Ready") or (not ready and service.status.get("serviceStatus") == "Running"):
        return State("busy", "upgrading") if service.holds("UpgradeInProgress") else State("good", "ready")
    if ready.get("reason", "Initializing") == "Initializing":
        return State("busy", "starting")
    return State("bad", "not ready", brief(ready.get("message") or ready.get("reason")))


def _cluster(cluster: KubeObject) -> State:
    status = cluster.status
    ready, desired = int(status.get("readyWorkerReplicas") or 0), int(status.get("desiredWorkerReplicas") or 0)
    workers = f"{ready}/{desired} workers ready" if desired or ready else "no workers"
    if status.get("state") == "suspended" or cluster.holds("RayClusterSuspending"):
        return State("idle", "suspended")
    if status.get("state") == "failed" or cluster.holds("ReplicaFailure"):
        return State(
            "bad", "failing", brief(cluster.condition("ReplicaFailure").get("message") or status.get("reason"))
        )
    if not (cluster.holds("RayClusterProvisioned") or status.get("state") == "ready"):
        return State("busy", "starting", workers)
    if cluster.condition("HeadPodReady").get("status") == "False":
        return State("bad", "head not ready", workers)
    return State("busy", "awaiting workers", workers) if ready < desired else State("good", "ready", workers)


def _job(job: KubeObject) -> State:
    stage, result = str(job.status.get("jobDeploymentStatus") or "New"), str(job.status.get("jobStatus") or "")
    level = JOB_LEVELS.get(stage, "busy")
    why = brief(job.status.get("message") or job.status.get("reason")) if level != "good" or result == "FAILED" else ""
    detail = "; ".join(filter(None, (f"deployment {stage}", result and f"job {result}", why)))
    if level == "good" and result in JOB_ENDINGS:
        return State(JOB_ENDINGS[result], result.lower(), detail)
    return State(level, "invalid" if stage == "ValidationFailed" else stage.lower(), detail)


def unconfirmed(state: State, owner: KubeObject) -> State:
    """Good news that only the status gives. How a job ended does not go out of date."""
    if state.level != "good" or state[:2] == SUCCEEDED:
        return state
    written = parse_time(owner.status.get("lastUpdateTime"))
    said = f"its status says {state.word}" + (f", as of {written:%Y-%m-%d %H:%M:%S} UTC" if written else "")
    return State("unknown", "unconfirmed", "; ".join(filter(None, (said, state.detail))))


def _with_probe(state: State, owner: KubeObject, probe: HeadProbed | None) -> State:
    if state.level == "idle" or state == UNREADABLE:
        return state
    if probe is None:
        return unconfirmed(state, owner)
    if probe.failure:
        doubted = unconfirmed(state, owner)
        return doubted._replace(
            detail="; ".join(filter(None, (doubted.detail, f"no answer from Ray: {probe.failure}")))
        )
    if probe.serve is None or owner.ref.kind != "RayService":
        return state
    apps = {name: app_state(app) for name, app in probe.serve.apps.items()}
    # During a rollout the spec names the next cluster's applications.
    if owner.serve and not owner.holds("UpgradeInProgress"):
        absent = State("bad", "missing") if state.level in ("good", "bad") else State("busy", "not deployed")
        apps = dict.fromkeys(owner.serve.apps, absent) | apps
    ranked = sorted(apps.items(), key=lambda item: WORST_FIRST.index(item[1].level))
    detail = some((f"{name} {app.word}" for name, app in ranked), 3) or state.detail
    if ranked and ranked[0][1].level in ("bad", "warn") and state.level == "good":
        return State(ranked[0][1].level, "app down", detail)
    return state._replace(detail=detail)
