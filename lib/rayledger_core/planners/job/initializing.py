"""The phases from a new RayJob to one that may be submitted."""

from rayledger_core.builders.submitter import dashboard_address
from rayledger_core.kube.timestamps import format_time
from rayledger_core.planners.job.context import JobContext
from rayledger_core.planners.job.failing import SUSPENDING, fail, lose_head
from rayledger_core.ray import labels
from rayledger_core.state import RayCluster
from rayledger_proto.actions import Create
from rayledger_proto.base import Json


def begin_attempt(ctx: JobContext) -> Json:
    """The names are stored before anything is made, so that a crash cannot make it twice."""
    plan, spec = ctx.plan, ctx.spec
    if not ctx.valid:
        return {"jobDeploymentStatus": "ValidationFailed", "reason": "ValidationFailed"}
    job_id = spec.job_id or f"{ctx.job.name}-{plan.name_suffix('job')}"
    return {
        "jobDeploymentStatus": "Initializing",
        "jobId": None if spec.mode == "InteractiveMode" else job_id,
        "rayClusterName": spec.selected_cluster or f"{ctx.job.name}-{plan.name_suffix('cluster')}",
        "startTime": format_time(plan.now),
        "succeeded": ctx.status.succeeded,
        "failed": ctx.status.failed,
        "reason": None,
        "message": None,
    }


def await_cluster(ctx: JobContext) -> Json:
    plan, cluster, head = ctx.plan, ctx.cluster, ctx.head
    if cluster is None:
        return _create_cluster(ctx)
    incarnation = _incarnation_if_ready(ctx, cluster)
    if head is None and labels.HAD_HEAD in cluster.annotations:
        return lose_head(ctx, "the head is gone, and its sidecar may have run the job")
    # A sidecar does not wait for us, so its job may be running or over by now.
    started = ctx.has_sidecar and head is not None
    if not started and (interrupted := interrupt_start(ctx)) is not None:
        return interrupted
    if head is None or not (started or incarnation):
        return {"message": None}
    fields = {"dashboardURL": dashboard_address(cluster.body, plan.policy), "message": None}
    if ctx.spec.mode == "InteractiveMode":
        return {"jobDeploymentStatus": "Waiting"} | fields
    attempt = ctx.attempt
    if not attempt or (attempt.head_uid, attempt.restarts) != (head.uid, head.restarts):
        ctx.bind_to_head(cluster, head, incarnation or "")
    # The phase must not get ahead of the record, which a backoff may be holding up.
    return {"jobDeploymentStatus": "Running"} | fields if attempt and attempt.head_uid == head.uid else {}


def await_job_id(ctx: JobContext) -> Json:
    """In InteractiveMode the user submits the job."""
    if ctx.spec.job_id and not ctx.spec.suspend:
        return {"jobDeploymentStatus": "Running", "jobId": ctx.spec.job_id, "message": None}
    ctx.plan.wait("Waiting", "submit the job, then write its id to spec.jobId")
    if (interrupted := interrupt_start(ctx)) is not None:
        return interrupted
    return {} if ctx.cluster else lose_head(ctx, f"the cluster {ctx.status.cluster_name} was deleted")


def await_resume(ctx: JobContext) -> Json:
    return {"message": None} if ctx.spec.suspend or not ctx.valid else {"jobDeploymentStatus": None}


def interrupt_start(ctx: JobContext) -> Json | None:
    """The status fields that suspend or fail a job that has not started, if either is due."""
    if ctx.spec.suspend:
        return SUSPENDING
    waiting_for = f": {ctx.plan.waits[0].message}" if ctx.plan.waits else ""
    for reason, field, seconds in (
        ("DeadlineExceeded", "activeDeadlineSeconds", ctx.spec.active_deadline),
        ("PreRunningDeadlineExceeded", "preRunningDeadlineSeconds", ctx.spec.pre_running_deadline),
    ):
        if ctx.deadline_passed(seconds):
            return fail(ctx, reason, f"it had not started after {field} ({seconds}){waiting_for}")
    return None


def _create_cluster(ctx: JobContext) -> Json:
    """A selected cluster is only waited for."""
    plan, name = ctx.plan, ctx.status.cluster_name
    create: Create | None = None
    if ctx.spec.selected_cluster:
        plan.record_event("RayClusterNotFound", f"there is no RayCluster {name} yet", key=name)
        plan.wait("RayClusterNotFound", f"there is no RayCluster {name}")
    elif ctx.valid and all(each.name != name for each in ctx.own_clusters):
        cluster = plan.build("job-cluster", {"name": name, "job_id": ctx.status.job_id})
        because = f"attempt {ctx.status.failed + 1} needs a cluster"
        create = cluster.create(lane="cluster", noun="RayCluster", because=because)
        # Reported now, so that a missed deadline can give it as the reason.
        plan.report_last_failure(create)
    if (interrupted := interrupt_start(ctx)) is not None:
        return interrupted
    if create:
        plan.do(create)
    return {"message": None}


def _incarnation_if_ready(ctx: JobContext, cluster: RayCluster) -> str | None:
    """The head's incarnation, once the cluster is ready for a job. Until then, reports what it waits for."""
    plan, probe = ctx.plan, ctx.plan.view.probe(cluster)
    if cluster.status.state != "ready" or ctx.head is None:
        condition = cluster.condition("Stalled") or cluster.condition("Reconciling")
        plan.wait("ClusterNotReady", f"waiting for {cluster.name}: {condition.message or 'it is not ready'}")
    elif probe is None or not probe.answer.incarnation:
        why = probe.answer.message if probe else "not asked yet"
        plan.wait("DashboardUnreachable", f"waiting for Ray's dashboard: {why}")
    else:
        return probe.answer.incarnation
    return None
