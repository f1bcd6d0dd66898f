"""Between two attempts: runs the next on the same cluster if the job asks for that and the cluster is healthy."""

from datetime import timedelta

from rayledger_core.kube.timestamps import format_time
from rayledger_core.planners.job import finished
from rayledger_core.planners.job.attempt import Attempt
from rayledger_core.planners.job.context import JobContext
from rayledger_core.state import RayCluster
from rayledger_core.state.failed_attempts import CountedFailure, last_failure
from rayledger_proto.base import Json

RECOVERS_WITHIN = timedelta(minutes=5)
"""How long a cluster may take to replace the workers that it lost, before it is given up."""


def reconcile(ctx: JobContext) -> Json:
    plan, cluster, attempt, failure = ctx.plan, ctx.cluster, ctx.attempt, last_failure(ctx.job)
    if not (ctx.retry_policy.reuses_cluster and cluster and failure) or ctx.spec.suspend:
        return finished.release_cluster(ctx)
    why_not = _why_not_reusable(ctx, failure)
    if attempt and not why_not:
        if not (lack := _what_it_lacks(ctx, cluster)):
            return _reuse(ctx, attempt)
        if not plan.is_due(failure.at + RECOVERS_WITHIN):
            return {"message": f"{failure.summary} The retry waits for {cluster.name}: {lack}."}
        why_not = f"it has not recovered in {RECOVERS_WITHIN.seconds // 60} minutes ({lack})"
    message = f"attempt {failure.attempt + 1} gets a new cluster in place of {cluster.name}: {why_not}"
    plan.record_event("ClusterNotReused", message, key=failure.attempt, type="Normal")
    return finished.release_cluster(ctx)


def _why_not_reusable(ctx: JobContext, failure: CountedFailure) -> str:
    attempt, head = ctx.attempt, ctx.head
    # Only then is it certain that the last attempt is over, and cannot still be submitted.
    if failure.reason != "AppFailed":
        return "the job never ran on it"
    probe = ctx.plan.view.probe(ctx.cluster) if ctx.cluster else None
    incarnation = probe.answer.incarnation if probe else ""
    same_head = attempt and head and (attempt.head_uid, attempt.restarts) == (head.uid, head.restarts)
    if failure.head_lost or not (attempt and same_head) or incarnation not in ("", attempt.incarnation):
        return "its head was lost"
    if attempt.cluster_spec not in ("", ctx.cluster_spec_digest):
        return "spec.rayClusterSpec has changed"
    return ""


def _what_it_lacks(ctx: JobContext, cluster: RayCluster) -> str:
    """Its status may be behind its pods, and its `state` stays `ready` whatever they do."""
    pods, probe = ctx.plan.objects.pods(cluster), ctx.plan.view.probe(cluster)
    # A process of the last attempt may still run in it.
    if leaving := next((pod for pod in pods if pod.deleted_at), None):
        return f"{leaving.name} has not stopped"
    if not (ctx.head and ctx.head.ready and probe and probe.answer.incarnation):
        return "its head does not answer"
    # Ray notices a lost node before Kubernetes does.
    nodes = probe.answer.nodes or ()
    dead = {node.ip for node in nodes if not node.alive} - {node.ip for node in nodes if node.alive}
    ready, wanted = sum(pod.is_worker and pod.ready and pod.ip not in dead for pod in pods), cluster.spec.wanted_workers
    return f"{ready} of {wanted} workers are ready" if ready < wanted else ""


def _reuse(ctx: JobContext, attempt: Attempt) -> Json:
    plan, status = ctx.plan, ctx.status
    if ctx.submitter:
        plan.delete([ctx.submitter], lane="release/submitter", noun="RayJobSubmitter", because="the job is retried")
        return {}
    number = status.failed + 1
    if (wanted := attempt.model_copy(update={"reused_for": number, "has_submitter": False})) != attempt:
        ctx.record_attempt(wanted, f"attempt {number} may be given to the same head")
        return {}
    # Ray refuses an id that it knows.
    job_id = f"{ctx.spec.job_id}-attempt-{number}" if ctx.spec.job_id else f"{ctx.job.name}-{plan.name_suffix('job')}"
    plan.record_event(
        "ClusterReused", f"attempt {number} runs on {status.cluster_name} again", key=number, type="Normal"
    )
    started = {"jobDeploymentStatus": "Initializing", "jobId": job_id, "startTime": format_time(plan.now)}
    return dict.fromkeys(finished.FIELDS_OF_ONE_RUN) | started
