"""A RayService's status."""

from contextlib import suppress
from datetime import timedelta

from rayledger_core.kube import durations
from rayledger_core.planners import status_writer
from rayledger_core.planners.plan_builder import PlanBuilder, Reason
from rayledger_core.planners.service.roles import Rollout
from rayledger_core.planners.service.serve import RETRIES
from rayledger_core.planners.service.serve_record import ServeRecord
from rayledger_core.planners.service.suspension import SUSPENDED
from rayledger_core.planners.service.traffic import endpoints
from rayledger_core.planners.status_writer import Condition, Conditions
from rayledger_core.ray import labels
from rayledger_core.state import KubeObject
from rayledger_core.state.objects import mapping, parse_time
from rayledger_proto.base import Json
from rayledger_proto.probes import ServeApp, ServeState

TIMED_OUT = "InitializingTimeout"
UPGRADE_DEADLINE = timedelta(minutes=30)
UNKNOWN = Reason("NotProbed", "the head has not been asked yet")


def _duration(service: KubeObject, annotation: str) -> timedelta | None:
    with suppress(ValueError):
        return durations.parse_duration(service.annotations.get(annotation, ""))
    return None


def timed_out(draft: PlanBuilder, roles: Rollout) -> bool:
    """Whether the first start has taken longer than the service allows. Only suspending it revives it."""
    ready, timeout = draft.owner.condition("Ready"), _duration(draft.owner, labels.INITIALIZING_TIMEOUT)
    if ready.get("reason") == TIMED_OUT:
        return True
    since = parse_time(ready.get("lastTransitionTime"))
    if ready.get("reason") != "Initializing" or roles.active or not timeout or not since:
        return False
    return draft.due(since + timeout)


def write(draft: PlanBuilder, roles: Rollout, *, invalid: bool = False, timed_out: bool = False) -> None:
    service = draft.owner
    if timed_out:
        message = f"it did not start within {labels.INITIALIZING_TIMEOUT}; recreate it, or suspend and resume it"
        draft.stall("RayServiceInitializingTimeout", message)
    troubles = {cluster.uid: _trouble(draft, cluster) for cluster in roles.in_use}
    if roles.active and troubles[roles.active.uid] is UNKNOWN:
        troubles[roles.active.uid] = _as_before(service)
    for cluster in roles.in_use:
        _explain(draft, roles, cluster, troubles[cluster.uid])
    serving = endpoints(draft.view, service)
    conditions: Conditions = {
        "Ready": _ready(draft, roles, serving, invalid=invalid, timed_out=timed_out),
        "UpgradeInProgress": _upgrading(service, roles),
        "AppsRunning": _apps_running(troubles[roles.in_use[0].uid]) if roles.in_use else None,
    }
    if service.holds(SUSPENDED):
        conditions[SUSPENDED] = Condition(False, "RayServiceResumed")
    fields = {
        "activeServiceStatus": _cluster_status(draft, roles.active),
        "pendingServiceStatus": _cluster_status(draft, roles.pending),
        "numServeEndpoints": serving or None,
        "serviceStatus": "Running" if serving else None,
    }
    status_writer.write(draft, fields, conditions | status_writer.progress(draft))


def _as_before(service: KubeObject) -> Reason | None:
    """Each snapshot makes Ray's state unknown for a moment, which is no reason to write."""
    before = service.condition("AppsRunning")
    if before.get("status") == "True":
        return None
    return Reason(before.get("reason") or UNKNOWN.reason, before.get("message", ""))


def _trouble(draft: PlanBuilder, cluster: KubeObject) -> Reason | None:
    """Why this cluster does not run all its apps, going from the earliest cause. None if it does."""
    head, probe = draft.view.objects.head(cluster), draft.view.probe(cluster)
    serve = probe.answer.serve if probe else None
    if serve is None:
        if head is None or not head.ready:
            return _held_up(cluster) or Reason("HeadStarting", "the head is starting")
        if probe is None:
            return UNKNOWN
        return Reason("DashboardUnreachable", f"Ray's dashboard does not answer: {probe.answer.message}")
    found = _app_trouble(ServeRecord.on(cluster), serve)
    # Apps that wait for a worker are best explained by what keeps the worker.
    return (_held_up(cluster) or found) if found and found.reason == "AppsDeploying" else found


def _held_up(cluster: KubeObject) -> Reason | None:
    ordinary = (None, "HeadPodNotFound", "HeadPodNotReady", "HeadPodTerminating", "WorkersMissing", "WorkersNotReady")
    for condition in map(cluster.condition, ("Stalled", "Reconciling")):
        if condition.get("reason") not in ordinary:
            return Reason(condition["reason"], condition.get("message", ""))
    return None


def _app_trouble(record: ServeRecord, serve: ServeState) -> Reason | None:
    sent = record.intent or record.accepted
    if sent is None:
        return Reason("AppsMissing", "Ray has not taken a config yet")
    if not sent.apps:
        return Reason("NoApps", "the config lists no application")
    for name in sent.apps:
        if (app := serve.apps.get(name)) and app.status in ("DEPLOY_FAILED", "UNHEALTHY"):
            given_up = app.status == "DEPLOY_FAILED" and sent.retries >= RETRIES and not record.intent
            suffix = f" after {RETRIES} retries" if given_up else ""
            reason = "AppFailed" if given_up else "AppFailing"
            return Reason(reason, f"app {name} is {app.status}{suffix}: {_last_words(app)}")
    if missing := [name for name in sent.apps if name not in serve.apps or serve.apps[name].status == "NOT_STARTED"]:
        return Reason("AppsMissing", f"Ray does not run: {', '.join(missing)}")
    if waiting := [name for name in sent.apps if record.intent or serve.apps[name].status != "RUNNING"]:
        return Reason("AppsDeploying", f"deploying: {', '.join(waiting)}")
    return None


def _last_words(app: ServeApp) -> str:
    """The end of a traceback says the most."""
    text = next((each.message for each in app.deployments.values() if each.message), app.message)
    return (text.strip().splitlines() or [""])[-1][:300]


def _explain(draft: PlanBuilder, roles: Rollout, cluster: KubeObject, trouble: Reason | None) -> None:
    if cluster is roles.pending:
        trouble = trouble or Reason("AwaitingEndpoint", "its apps run, but no pod is ready to take requests")
    if trouble is None:
        return
    message = f"{cluster.name}: {trouble.message}"
    deadline = _duration(draft.owner, labels.UPGRADE_DEADLINE) or UPGRADE_DEADLINE
    if cluster is roles.pending and roles.active and draft.due(cluster.created + deadline):
        draft.stall("UpgradeStalled", f"traffic stays on {roles.active.name}; the new cluster {message}")
    elif trouble.reason == "AppFailed":
        draft.stall(trouble.reason, message)
    else:
        draft.wait(trouble.reason, message)
        if trouble.reason == "AppFailing" or trouble == _held_up(cluster):
            draft.announce(trouble.reason, message, key=[cluster.uid, draft.owner.generation])


def _apps_running(trouble: Reason | None) -> Condition:
    if trouble is None:
        return Condition(True, "AllAppsRunning")
    unknown = trouble.reason in (UNKNOWN.reason, "DashboardUnreachable")
    return Condition(None if unknown else False, trouble.reason, trouble.message)


def _ready(draft: PlanBuilder, roles: Rollout, serving: int, *, invalid: bool, timed_out: bool) -> Condition:
    """As in KubeRay, it says only whether requests have somewhere to go."""
    if serving:
        return Condition(True, "NonZeroServeEndpoints")
    # What ails a serving cluster comes before a stalled upgrade or a bad edit, which did not cause it.
    reasons = [*draft.waits, *draft.stalls] if roles.active else [*draft.stalls, *draft.waits]
    why = reasons[0].message if reasons else ""
    before = draft.owner.condition("Ready").get("reason")
    if timed_out:
        return Condition(False, TIMED_OUT, why)
    if before in ("NonZeroServeEndpoints", "ZeroServeEndpoints"):
        return Condition(False, "ZeroServeEndpoints", why)
    return Condition(False, "ValidationFailed" if invalid and not roles.active else "Initializing", why)


def _upgrading(service: KubeObject, roles: Rollout) -> Condition:
    if roles.active:
        return Condition(bool(roles.pending), "BothActivePendingClustersExist" if roles.pending else "NoPendingCluster")
    if service.condition("Ready").get("reason") in ("NonZeroServeEndpoints", "ZeroServeEndpoints"):
        return Condition(None, "NoActiveCluster")
    return Condition(False, "Initializing")


def _cluster_status(draft: PlanBuilder, cluster: KubeObject | None) -> Json | None:
    if cluster is None:
        return None
    probe = draft.view.probe(cluster)
    if probe and probe.answer.serve is not None:
        apps: Json = {name: _app_status(app) for name, app in probe.answer.serve.apps.items()}
    else:
        # Unknown is not absent, so the last known statuses stay; `AppsRunning` says that they are old.
        before = (mapping(draft.owner.status.get(role)) for role in ("activeServiceStatus", "pendingServiceStatus"))
        apps = next(
            (mapping(each.get("applicationStatuses")) for each in before if each.get("rayClusterName") == cluster.name),
            {},
        )
    return {"rayClusterName": cluster.name, "rayClusterStatus": cluster.status, "applicationStatuses": apps or None}


def _app_status(app: ServeApp) -> Json:
    deployments = {
        name: {"status": each.status, "message": each.message or None} for name, each in app.deployments.items()
    }
    return {"status": app.status, "message": app.message or None, "serveDeploymentStatuses": deployments or None}
