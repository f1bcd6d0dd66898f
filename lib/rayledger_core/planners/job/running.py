"""Follows a job to its end. Ray is the authority on its state, and silence from Ray decides nothing."""

from datetime import timedelta

from rayledger_core.builders.metadata import origin_labels
from rayledger_core.builders.submitter_script import RESULT_PREFIX
from rayledger_core.kube.timestamps import format_time
from rayledger_core.planners.cluster.pods import trouble
from rayledger_core.planners.job import submitting
from rayledger_core.planners.job.context import JobContext
from rayledger_core.planners.job.failing import SUSPENDING, fail, lose_head
from rayledger_core.planners.job.initializing import interrupt_start
from rayledger_core.ray import labels
from rayledger_core.state import Pod, RayCluster
from rayledger_proto.base import Json
from rayledger_proto.jobs import ENDED, JobState

LOG_COPY_GRACE = timedelta(seconds=30)
"""How long a submitter may take to copy the rest of the driver's log."""
FIRST_PROBE_GRACE = timedelta(seconds=20)
"""How long Ray is given to answer after a snapshot, before a deadline is enforced without it."""
FIRST_HEAD_WINDOW = timedelta(seconds=10)
"""A head that was created this soon after its cluster is taken to be the cluster's first."""


def reconcile(ctx: JobContext) -> Json:
    state = ctx.last_probe.answer.state if ctx.last_probe else None
    fields = _status_fields(state) if state else {}
    lost = _why_lost(ctx)
    if result := _result(ctx, state, lost=bool(lost)):
        return fields | _finish(ctx, state, result)
    if lost:
        return fields | lose_head(ctx, lost)
    if ctx.has_sidecar and ctx.head and ctx.head.phase == "Pending":
        stuck = trouble(ctx.head)
        ctx.plan.wait("HeadStarting", stuck.message if stuck else f"waiting for {ctx.head.name} to start")
        return fields | {"message": None} | (interrupt_start(ctx) or {})
    if _may_interrupt(ctx):
        if ctx.spec.suspend:
            return SUSPENDING
        if ctx.deadline_passed(deadline := ctx.spec.active_deadline):
            return fields | fail(ctx, "DeadlineExceeded", f"it ran past activeDeadlineSeconds ({deadline})")
    if ctx.cluster:
        _keep_labels_and_service(ctx, ctx.cluster)
    _adopt(ctx)
    return fields | _report_failed_probe(ctx) | submitting.reconcile(ctx)


def _status_fields(state: JobState) -> Json:
    times = {"startTime": state.started_at, "endTime": state.ended_at}
    info = {key: format_time(time) for key, time in times.items() if time}
    return {"jobStatus": state.status, "message": state.message or None, "rayJobInfo": info}


def _result(ctx: JobContext, state: JobState | None, *, lost: bool) -> str | None:
    """The job's final state in Ray, if it has one: as Ray says now, as stored, or as the submitter last heard it."""
    reports = [state.status if state else "", ctx.status.job_status]
    if state is None or lost:
        reports += [each.message.removeprefix(RESULT_PREFIX) for each in ctx.submitter_exits()]
    return next((each for each in reports if each in ENDED), None)


def _finish(ctx: JobContext, state: JobState | None, result: str) -> Json:
    plan = ctx.plan
    ended_at = (state.ended_at if state else None) or ctx.status.ray_end_time
    copying = (ctx.submitter or ctx.has_sidecar) and not ctx.submitter_end() and ctx.head
    # Clean-up may follow at once, and would cut the log short. The head's clock may be ahead of ours.
    if copying and ended_at and ended_at < plan.now + LOG_COPY_GRACE and not plan.is_due(ended_at + LOG_COPY_GRACE):
        return {"jobStatus": result}
    fields = {"jobStatus": result, "jobStatusCheckFailureStartTime": None}
    if result == "FAILED":
        return fields | fail(ctx, "AppFailed", (state.message if state else "") or ctx.status.message)
    succeeded = ctx.status.succeeded + (result == "SUCCEEDED")
    return fields | {"jobDeploymentStatus": "Complete", "succeeded": succeeded, "endTime": format_time(plan.now)}


def _why_lost(ctx: JobContext) -> str | None:
    """Why nothing more will be heard of the job, if that is so."""
    attempt, cluster, answer = ctx.attempt, ctx.cluster, ctx.answer
    if cluster is None or (attempt and attempt.cluster_uid != cluster.uid):
        return f"the cluster {ctx.status.cluster_name} was deleted while the job was on it"
    if answer and answer.state is None:
        if ctx.status.job_status:
            return "Ray no longer knows the job: its head has lost its state"
        if attempt and attempt.incarnation not in ("", answer.incarnation):
            return "the head restarted, and may have run the job before that"
    # With fault tolerance the next head can tell. Without, none ever will.
    if attempt and not answer and (not cluster.fault_tolerant or ctx.has_sidecar):
        pod = next((each for each in ctx.plan.objects.pods(cluster) if each.uid == attempt.head_uid), None)
        if pod is None or pod.dead or pod.restarts != attempt.restarts or (pod.ray and pod.ray.terminated):
            return f"the head {_how_it_ended(pod)}, and the job went with it"
    return None


def _how_it_ended(head: Pod | None) -> str:
    end = head.ray and (head.ray.terminated or head.ray.last_terminated) if head else None
    return f"exited with {end.exit_code} ({end.reason})" if end else "is gone"


def _may_interrupt(ctx: JobContext) -> bool:
    """A job that ended while nobody looked must get its true result, so Ray is asked first."""
    return bool(ctx.last_probe or ctx.head is None or ctx.plan.is_due(ctx.plan.view.complete_since + FIRST_PROBE_GRACE))


def _keep_labels_and_service(ctx: JobContext, cluster: RayCluster) -> None:
    plan = ctx.plan
    if labels.ORIGIN_KIND not in cluster.labels:
        plan.restore_labels(cluster, origin_labels(ctx.job.body) | {labels.SUBMISSION_MODE: ctx.spec.mode})
    if cluster in ctx.own_clusters and cluster.usable:
        plan.create_or_update(plan.build("head-service", using=cluster), f"it must select {cluster.name}")


def _adopt(ctx: JobContext) -> None:
    """Records an attempt for a job that the user or another operator has submitted, perhaps to an earlier head."""
    answer, cluster, head = ctx.answer, ctx.cluster, ctx.head
    if ctx.attempt or not (answer and cluster and head):
        return
    start = ctx.status.start_time or ctx.job.created
    is_first_head = head.restarts == 0 and head.created <= cluster.created + FIRST_HEAD_WINDOW
    predates_job = head.ray is not None and head.ray.running_since is not None and head.ray.running_since <= start
    ctx.bind_to_head(cluster, head, answer.incarnation if answer.state or is_first_head or predates_job else "")


def _report_failed_probe(ctx: JobContext) -> Json:
    if (probe := ctx.last_probe) is None:
        return {}
    if not probe.answer.failure:
        return {"jobStatusCheckFailureStartTime": None} | ({} if probe.answer.state else {"message": None})
    ctx.plan.wait("DashboardUnreachable", f"the job's state is unknown: {probe.answer.failure}")
    return {"jobStatusCheckFailureStartTime": format_time(ctx.status.check_failing_since or probe.at)}
