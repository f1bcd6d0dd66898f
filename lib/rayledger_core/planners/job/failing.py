"""Ends an attempt: finds its cause, counts it, and decides whether the job is retried."""

from dataclasses import replace
from datetime import timedelta

from rayledger_core.causes.blame import attribute_failure
from rayledger_core.causes.error_classes import Cause
from rayledger_core.causes.failed_attempt import FailedAttempt
from rayledger_core.kube.timestamps import format_time
from rayledger_core.planners.job.context import JobContext
from rayledger_core.planners.plan_builder import annotate
from rayledger_core.ray.model import JobStatus
from rayledger_core.state.failed_attempts import FAILED_ATTEMPTS, CountedFailure, FailedAttempts
from rayledger_core.state.history import job_failures
from rayledger_core.state.history.records import NodeFault, Timestamped
from rayledger_proto.base import Json

SUSPENDING = {"jobDeploymentStatus": "Suspending", "message": None}
POD_EVIDENCE_DELAY = timedelta(seconds=5)
"""Ray may report a job's failure before Kubernetes reports the end of the pod that caused it."""
NODE_EVIDENCE_DELAY = timedelta(seconds=60)
"""Kubernetes takes up to 50 seconds to report that a node has stopped answering."""


def lose_head(ctx: JobContext, how: str) -> Json:
    """KubeRay has no reason for a lost head but `AppFailed`."""
    # A queue that evicts a job suspends it, and its pods may go before that is seen.
    if ctx.spec.suspend:
        return SUSPENDING
    fields = fail(ctx, "AppFailed", f"HeadLost: {how}", head_lost=True)
    # Ray will never say so itself, and `RUNNING` would stay there for ever.
    return fields and fields | {"jobStatus": "FAILED"}


def fail(ctx: JobContext, reason: str, message: str, *, head_lost: bool = False) -> Json:
    """The status fields that end this attempt. Empty until its cause is known and recorded, where that matters."""
    plan, policy, attempt = ctx.plan, ctx.retry_policy, ctx.status.failed + 1
    fields = {"failed": attempt, "reason": reason, "message": message or reason}
    record = FailedAttempts.on(ctx.job)
    earlier, recorded = record.up_to(attempt - 1), record.find(attempt, ctx.job)
    # An entry that was written ahead for an attempt which was then suspended must be replaced.
    if not (policy.limits or policy.reuses_cluster or head_lost or earlier != record):
        return fields | _phase(ctx, retried=attempt <= policy.backoff_limit and reason != "DeadlineExceeded")
    same = recorded and (recorded.reason, recorded.head_lost) == (reason, head_lost)
    if (failure := recorded if same else _with_cause(ctx, fields, head_lost=head_lost)) is None:
        return {}
    left = policy.retries_left(failure.cause, attempt - 1, earlier.counts) if reason != "DeadlineExceeded" else 0
    outlook = {"retried": left > 0, "retries_left": max(0, left - 1), "own_limit": failure.cause in policy.limits}
    if (failure := failure.model_copy(update=outlook)) != recorded:
        annotations = {FAILED_ATTEMPTS: earlier.plus(failure).model_dump_json()}
        plan.do(annotate(ctx.job, annotations, lane="failure", because=failure.summary, if_unchanged=True))
        return {}
    plan.record_event("AttemptFailed", failure.summary, key=attempt, type="Normal" if failure.retried else "Warning")
    if policy.limits or policy.reuses_cluster:
        fields["message"] = failure.before(message or reason)
    return fields | _phase(ctx, retried=failure.retried)


def _phase(ctx: JobContext, *, retried: bool) -> Json:
    if retried:
        return {"jobDeploymentStatus": "Retrying"}
    return {"jobDeploymentStatus": "Failed", "endTime": format_time(ctx.plan.now)}


def _with_cause(ctx: JobContext, fields: Json, *, head_lost: bool) -> CountedFailure | None:
    """None while evidence that would change the cause may still arrive. It is not retried until `fail` says so."""
    plan, status = ctx.plan, JobStatus(ctx.status | fields)
    entry = CountedFailure(
        attempt=status.failed,
        at=plan.now,
        job_id=status.job_id,
        cluster=status.cluster_name,
        reason=status.reason,
        head_lost=head_lost,
        cause="unknown",
        why="",
        retried=False,
        retries_left=0,
    )
    now = Timestamped(at=plan.now, position=plan.view.position)
    failure = job_failures.describe(plan.view.history, plan.view, ctx.job, status, now, entry)
    attempt = FailedAttempt.of(plan.view, ctx.job, failure)
    cause = attribute_failure(attempt)
    from_ray = status.reason == "AppFailed" and not head_lost
    if from_ray and ctx.retry_policy.limits and not _evidence_is_in(ctx, attempt, cause):
        return None
    return entry.model_copy(update={"cause": cause.counts_as, "why": cause.why})


def _evidence_is_in(ctx: JobContext, attempt: FailedAttempt, cause: Cause) -> bool:
    """Only a failure that a lost node would explain waits for news of the nodes."""
    if cause.counts_as == "platform" or ctx.last_probe is None or ctx.cluster is None:
        return True
    if_node_lost = replace(attempt, failure=attempt.failure.model_copy(update={"node_fault": NodeFault.UNREACHABLE}))
    has_workers = any(pod.is_worker for pod in ctx.plan.objects.pods(ctx.cluster))
    may_change = has_workers and attribute_failure(if_node_lost).counts_as != cause.counts_as
    # Ray's own time for the end keeps a restart from beginning the wait again. Its clock may be ahead of ours.
    since = min(ctx.last_probe.at, attempt.ended)
    return ctx.plan.is_due(since + (NODE_EVIDENCE_DELAY if may_change else POD_EVIDENCE_DELAY))
