"""A RayService's status."""

from datetime import timedelta

from rayledger_core.kube.timestamps import format_time
from rayledger_core.planners import status_writer
from rayledger_core.planners.plan_builder import PlanBuilder, Reason, duration_annotation
from rayledger_core.planners.service import capacity
from rayledger_core.planners.service.canary.share import Share
from rayledger_core.planners.service.canary.upgrade import ROLLBACK_IN_PROGRESS, Progress
from rayledger_core.planners.service.serve import RETRIES
from rayledger_core.planners.service.serve_record import ServeRecord
from rayledger_core.planners.service.suspension import SUSPENDED
from rayledger_core.planners.status_writer import Condition, Conditions
from rayledger_core.ray import labels
from rayledger_core.state import RayCluster, RayService, View, queues
from rayledger_core.state.revisions import is_paused
from rayledger_core.state.rollout import Rollout
from rayledger_proto.base import Json
from rayledger_proto.probes import ServeApp, ServeState

TIMED_OUT = "InitializingTimeout"
UPGRADE_DEADLINE = timedelta(minutes=30)
NOT_PROBED = Reason("NotProbed", "the head has not been asked yet")
_NORMAL_WHILE_STARTING = (
    "HeadPodNotFound",
    "HeadPodNotReady",
    "HeadPodTerminating",
    "WorkersMissing",
    "WorkersNotReady",
    "DrainingWorkers",
)


def initializing_timed_out(plan: PlanBuilder[RayService], rollout: Rollout) -> bool:
    """Whether the first start has taken longer than the service allows. Only suspending it revives it."""
    ready, timeout = plan.owner.condition("Ready"), duration_annotation(plan.owner, labels.INITIALIZING_TIMEOUT)
    if ready.reason == TIMED_OUT:
        return True
    if ready.reason != "Initializing" or rollout.active or not timeout or not ready.last_transition_time:
        return False
    queued = rollout.pending and queues.waits_its_turn(plan.view, rollout.pending)
    return not queued and plan.is_due(ready.last_transition_time + timeout)


def write(
    plan: PlanBuilder[RayService],
    rollout: Rollout,
    progress: Progress | None = None,
    *,
    invalid: bool = False,
    timed_out: bool = False,
) -> None:
    """`progress` is None if the service was not planned, because it is paused."""
    service = plan.owner
    if timed_out:
        # KubeRay's words come first, since scripts match them.
        late = f"RayService failed to become ready within the configured timeout ({labels.INITIALIZING_TIMEOUT})"
        message = f"{late}; recreate it, or suspend and resume it"
        plan.stall("RayServiceInitializingTimeout", message)
    problems = {cluster: _why_apps_are_down(plan.view, cluster) for cluster in rollout.in_use}
    # Each snapshot makes Ray's state unknown for a moment, which is no reason to write.
    if rollout.active and problems[rollout.active] is NOT_PROBED:
        problems[rollout.active] = _last_reported_problem(service)
    for cluster, problem in problems.items():
        _report(plan, rollout, cluster, problem, progress or Progress(in_steps=service.spec.incremental))
    conditions: Conditions = {
        "Ready": _ready(plan, rollout, invalid=invalid, timed_out=timed_out),
        "UpgradeInProgress": _upgrade_in_progress(service, rollout),
        "AppsRunning": _apps_running(problems[rollout.in_use[0]]) if rollout.in_use else None,
    }
    if progress:
        rollback = progress.rollback
        conditions[ROLLBACK_IN_PROGRESS] = Condition(True, rollback.reason, rollback.message) if rollback else None
    if service.holds(SUSPENDED):
        conditions[SUSPENDED] = Condition(False, "RayServiceResumed")
    fields = {
        "activeServiceStatus": _cluster_status(plan, rollout, rollout.active) if rollout.active else None,
        "pendingServiceStatus": _cluster_status(plan, rollout, rollout.pending) if rollout.pending else None,
        "numServeEndpoints": rollout.ready_endpoints or None,
        "serviceStatus": "Running" if rollout.ready_endpoints else None,
    }
    status_writer.write(plan, fields, conditions)


def _last_reported_problem(service: RayService) -> Reason | None:
    before = service.condition("AppsRunning")
    return None if before.status == "True" else Reason(before.reason or NOT_PROBED.reason, before.message)


def _why_apps_are_down(view: View, cluster: RayCluster) -> Reason | None:
    """The earliest cause. None if the cluster runs all its apps."""
    head, probe = view.objects.head(cluster), view.probe(cluster)
    if probe and probe.answer.serve is not None:
        found = _app_problem(ServeRecord.on(cluster), probe.answer.serve)
        # Apps that wait for a worker are best explained by what keeps the worker.
        return (_cluster_problem(cluster) or found) if found and found.reason == "AppsDeploying" else found
    if head is None or not head.ready:
        return _cluster_problem(cluster) or Reason("HeadStarting", "the head is starting")
    if probe is None:
        return NOT_PROBED
    return Reason("DashboardUnreachable", f"Ray's dashboard does not answer: {probe.answer.message}")


def _cluster_problem(cluster: RayCluster) -> Reason | None:
    for condition in map(cluster.condition, ("Stalled", "Reconciling")):
        if condition.reason and condition.reason not in _NORMAL_WHILE_STARTING:
            return Reason(condition.reason, condition.message)
    return None


def _app_problem(record: ServeRecord, serve: ServeState) -> Reason | None:
    if (sent := record.last_sent) is None:
        return Reason("AppsMissing", "Ray has not taken a config yet")
    if not sent.apps:
        return Reason("NoApps", "the config lists no application")
    for name in sent.apps:
        if (app := serve.apps.get(name)) and app.status in ("DEPLOY_FAILED", "UNHEALTHY"):
            given_up = app.status == "DEPLOY_FAILED" and sent.retries >= RETRIES and not record.intent
            reason, suffix = ("AppFailed", f" after {RETRIES} retries") if given_up else ("AppFailing", "")
            return Reason(reason, f"app {name} is {app.status}{suffix}: {_last_error_line(app)}")
    if missing := [name for name in sent.apps if name not in serve.apps or serve.apps[name].status == "NOT_STARTED"]:
        return Reason("AppsMissing", f"Ray does not run: {', '.join(missing)}")
    if waiting := [name for name in sent.apps if record.intent or serve.apps[name].status != "RUNNING"]:
        return Reason("AppsDeploying", f"deploying: {', '.join(waiting)}")
    return None


def _last_error_line(app: ServeApp) -> str:
    """The end of a traceback says the most."""
    text = next((each.message for each in app.deployments.values() if each.message), app.message)
    return (text.strip().splitlines() or [""])[-1][:300]


def _report(
    plan: PlanBuilder[RayService], rollout: Rollout, cluster: RayCluster, problem: Reason | None, progress: Progress
) -> None:
    # Between the steps of an incremental upgrade, the pending cluster waits on purpose.
    awaited_since = progress.awaited_since if progress.in_steps else cluster.created
    if cluster is rollout.pending and awaited_since:
        lack = (
            "some replicas are missing" if rollout.ready_endpoints_of(cluster) else "no pod is ready to take requests"
        )
        problem = problem or Reason("AwaitingEndpoint", f"its apps run, but {lack}")
    resizing = progress.in_steps and cluster is rollout.active
    if problem is None or (resizing and problem.reason == "AppsDeploying"):
        return
    message = f"{cluster.name}: {problem.message}"
    if problem.reason not in ("AppFailed", "AppFailing") and queues.waits_its_turn(plan.view, cluster):
        plan.wait(queues.QUEUED, message)
        return
    awaited_since = awaited_since and max(awaited_since, queues.left_queue_at(plan.view, cluster) or awaited_since)
    deadline = duration_annotation(plan.owner, labels.UPGRADE_DEADLINE) or UPGRADE_DEADLINE
    # One that is taking the traffic back is older than the active one, and a paused one waits on purpose.
    upgrading = cluster is rollout.pending and rollout.active and cluster.created >= rollout.active.created
    overdue = upgrading and awaited_since and not is_paused(plan.owner) and plan.is_due(awaited_since + deadline)
    if overdue and rollout.active:
        part = f"{rollout.share(rollout.active)}% of the " if rollout.share(cluster) else ""
        plan.stall("UpgradeStalled", f"{part}traffic stays on {rollout.active.name}; the new cluster {message}")
    elif problem.reason == "AppFailed":
        plan.stall(problem.reason, message)
    else:
        plan.wait(problem.reason, message)
        if problem.reason == "AppFailing" or problem == _cluster_problem(cluster):
            plan.record_event(problem.reason, message, key=[cluster.uid, plan.owner.generation])


def _apps_running(problem: Reason | None) -> Condition:
    if problem is None:
        return Condition(True, "AllAppsRunning")
    unknown = problem.reason in (NOT_PROBED.reason, "DashboardUnreachable")
    return Condition(None if unknown else False, problem.reason, problem.message)


def _ready(plan: PlanBuilder[RayService], rollout: Rollout, *, invalid: bool, timed_out: bool) -> Condition:
    """As in KubeRay, it says only whether requests have somewhere to go."""
    if rollout.ready_endpoints:
        return Condition(True, "NonZeroServeEndpoints")
    # A problem of the active cluster comes before a stalled upgrade or a bad edit, which did not cause it.
    reasons = [*plan.waits, *plan.stalls] if rollout.active else [*plan.stalls, *plan.waits]
    message = reasons[0].message if reasons else ""
    if timed_out:
        return Condition(False, TIMED_OUT, message)
    if _has_served(plan.owner):
        return Condition(False, "ZeroServeEndpoints", message)
    # The initializing timeout starts again once the reason is no longer this one.
    if not invalid and any(each.reason == queues.QUEUED for each in plan.waits):
        return Condition(False, queues.QUEUED, message)
    return Condition(False, "ValidationFailed" if invalid and not rollout.active else "Initializing", message)


def _upgrade_in_progress(service: RayService, rollout: Rollout) -> Condition:
    if rollout.active and rollout.pending:
        return Condition(True, "BothActivePendingClustersExist")
    if rollout.active:
        return Condition(False, "NoPendingCluster")
    return Condition(None, "NoActiveCluster") if _has_served(service) else Condition(False, "Initializing")


def _has_served(service: RayService) -> bool:
    return service.condition("Ready").reason in ("NonZeroServeEndpoints", "ZeroServeEndpoints")


def _cluster_status(plan: PlanBuilder[RayService], rollout: Rollout, cluster: RayCluster) -> Json:
    probe = plan.view.probe(cluster)
    if probe and probe.answer.serve is not None:
        apps: Json = {name: _app_status(app) for name, app in probe.answer.serve.apps.items()}
    else:
        # Unknown is not absent, so the last known statuses stay; `AppsRunning` says that they are old.
        apps = plan.owner.status.report_on(cluster.name).apps
    status = {"rayClusterName": cluster.name, "rayClusterStatus": cluster.status, "applicationStatuses": apps or None}
    if plan.owner.spec.incremental or rollout.route:
        return status | _share_status(plan.owner, rollout, cluster)
    return status


def _share_status(service: RayService, rollout: Rollout, cluster: RayCluster) -> Json:
    moved_at = Share.of(rollout.pending, rollout).moved_at if rollout.pending else None
    moved_at = moved_at or service.status.report_on(cluster.name).last_traffic_migrated_time
    return {
        "targetCapacity": capacity.of(service, cluster).percent,
        "trafficRoutedPercent": rollout.share(cluster),
        "lastTrafficMigratedTime": format_time(moved_at) if moved_at else None,
    }


def _app_status(app: ServeApp) -> Json:
    deployments = {
        name: {"status": each.status, "message": each.message or None} for name, each in app.deployments.items()
    }
    return {"status": app.status, "message": app.message or None, "serveDeploymentStatuses": deployments or None}
