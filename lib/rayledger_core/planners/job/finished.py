"""After an attempt: freeing its cluster, stopping what still runs, the deletion rules, and the finalizer."""

from datetime import timedelta

from rayledger_core.planners.cron_job import keeps_run_from_repeating
from rayledger_core.planners.job.context import JobContext
from rayledger_core.planners.plan_builder import backoff, prober_timeout
from rayledger_core.ray import labels
from rayledger_core.ray.model.job import DELETION_POLICIES
from rayledger_proto.actions import StopJob
from rayledger_proto.base import Json
from rayledger_proto.jobs import ENDED

STOP_LANE = "stop"
STOP_TIMEOUT = timedelta(seconds=10)
FIELDS_OF_ONE_RUN = ("jobId", "jobStatus", "reason", "message", "rayJobInfo", "jobStatusCheckFailureStartTime")
_FIELDS_OF_ONE_ATTEMPT = (*FIELDS_OF_ONE_RUN, "rayClusterName", "dashboardURL", "rayClusterStatus")


def release_cluster(ctx: JobContext) -> Json:
    """The next attempt waits until the last one's pods are gone, so that two never run at once."""
    plan, suspending = ctx.plan, ctx.phase == "Suspending"
    because = "the job is suspended" if suspending else "the job is to be retried"
    plan.delete(ctx.own_clusters, lane="release/cluster", noun="RayCluster", because=because)
    if ctx.submitter:
        plan.delete([ctx.submitter], lane="release/submitter", noun="RayJobSubmitter", because=because)
    pods = plan.objects.orphaned_pods(ctx.job.namespace, ctx.status.cluster_name)
    if ctx.own_clusters or ctx.submitter or (pods and not ctx.spec.selected_cluster):
        return {}
    return dict.fromkeys(_FIELDS_OF_ONE_ATTEMPT) | {"jobDeploymentStatus": "Suspended" if suspending else None}


def delete_strays(ctx: JobContext) -> None:
    """A create whose answer was lost can take effect after its attempt has been released."""
    because = "it was made for an earlier attempt"
    if ctx.phase in ("Suspended", "Initializing", "Waiting", "Running"):
        owned = (each for each in ctx.own_clusters if each.owner_uid == ctx.job.uid)
        strays = (each for each in owned if each.name != ctx.status.cluster_name)
        ctx.plan.delete(strays, lane="stray/cluster", noun="RayCluster", because=because)
    if ctx.stray_submitter:
        ctx.plan.delete([ctx.stray_submitter], lane="stray/submitter", noun="RayJobSubmitter", because=because)


def clean_up(ctx: JobContext) -> Json:
    state = ctx.answer.state if ctx.answer else None
    if ctx.submitter and not ctx.status.job_status and not state and not ctx.submitter_end():
        because = "it could still submit a job that is over"
        ctx.plan.delete([ctx.submitter], lane="submitter", noun="RayJobSubmitter", because=because)
    if state and state.status not in ENDED:
        _stop(ctx, "the RayJob is over")
    if ctx.has_valid_spec:
        _apply_deletion_rules(ctx)
    return {"message": ctx.status.message or None} | ({"jobStatus": state.status} if state else {})


def finalize(ctx: JobContext) -> None:
    """Ray is asked once to stop the job, and the finalizer goes whatever it answers."""
    plan, status, last = ctx.plan, ctx.status, ctx.plan.reconcile_state.ray_actions.get(STOP_LANE)
    if labels.JOB_FINALIZER not in ctx.job.finalizers:
        return
    if ctx.phase == "Running" and status.job_id and status.job_status not in ENDED and ctx.head and ctx.head.ip:
        if last is None:
            _stop(ctx, "the RayJob is being deleted")
            return
        if last.outcome is None and not plan.is_due(last.at + STOP_TIMEOUT):
            return
    if keeps_run_from_repeating(plan, ctx.job):
        return
    plan.remove_finalizer(labels.JOB_FINALIZER, "its Ray job is over, or has been asked to stop")


def _stop(ctx: JobContext, because: str) -> None:
    plan, last = ctx.plan, ctx.plan.reconcile_state.ray_actions.get(STOP_LANE)
    if ctx.cluster and ctx.head and (last is None or plan.is_due(last.at + backoff(last.count, 5, 300))):
        stop = StopJob(
            lane=STOP_LANE,
            because=because,
            cluster=ctx.cluster.ref,
            head=ctx.head.ref,
            job_id=ctx.status.job_id,
            expires_at=plan.now + prober_timeout(last),
        )
        plan.do(stop)


def _apply_deletion_rules(ctx: JobContext) -> None:
    """Of the rules that match the ending and are due, the strongest applies."""
    plan, cluster, rules = ctx.plan, ctx.cluster, ctx.spec.rules_for(ctx.status)
    if plan.policy.delete_finished_jobs:
        # The rule with no field is `shutdownAfterJobFinishes`.
        rules = [rule if rule.field else rule._replace(policy="DeleteSelf") for rule in rules]
    if not rules and cluster in ctx.own_clusters:
        _report_kept_cluster(ctx)
    ended_at = ctx.status.end_time or ctx.job.created
    due = {rule.policy for rule in rules if plan.is_due(ended_at + timedelta(seconds=rule.ttl))}
    policy = next((each for each in reversed(DELETION_POLICIES) if each in due), "DeleteNone")
    because = f"the job is {ctx.phase}, and {policy} is due"
    if policy == "DeleteSelf":
        plan.delete([ctx.job], lane="self", noun="", because=because)
    elif policy == "DeleteCluster":
        plan.delete(ctx.own_clusters, lane="cluster", noun="RayCluster", because=because)
    elif policy == "DeleteWorkers" and cluster and not all(group.suspended for group in cluster.spec.groups):
        without_workers = plan.build("without-workers", using=cluster)
        # An old CRD drops a group's `suspend`.
        if not plan.already_updated("workers", without_workers, cluster):
            plan.do(without_workers.update(cluster, lane="workers", because=because))


def _report_kept_cluster(ctx: JobContext) -> None:
    name, has_rules = ctx.status.cluster_name, bool(ctx.spec.rules)
    ending = f"{ctx.phase}, with jobStatus {ctx.status.job_status or 'empty'}"
    why = f"no deletion rule matches this ending ({ending})" if has_rules else "shutdownAfterJobFinishes is not set"
    message = f"{name} keeps running until this RayJob is deleted: {why}"
    ctx.plan.record_event("ClusterKept", message, key=name, type="Warning" if has_rules else "Normal")
