"""Deletions that do not finish, and clusters that outlive their job."""

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.kube_events import events_about
from rayledger_core.diagnosis.rules.operator import OPERATOR_DEGRADED
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.kube.text import brief, clock, some
from rayledger_core.planners.cron_job import REQUEST_TIMEOUT
from rayledger_core.ray import labels
from rayledger_core.state import KubeObject, RayCronJob, RayJob
from rayledger_core.state.cron_runs import is_only_record
from rayledger_proto.incidents import Claim

CLEANUP_STUCK = IncidentKind("CleanupStuck", ends_with_its_signs=True, may_quote_logs=False)


FINALIZE_SECONDS = 30
JOB_CLEANUP_SECONDS = 30
REDIS_CLEANUP_SECONDS = 330
"""The clean-up Job has a deadline of 300 seconds."""


@CLEANUP_STUCK.owner_rule(priority=410)
def deletion_stuck(owner: OwnerContext) -> Findings:
    # A service waits for its clusters, so a stuck cluster is the earlier cause.
    held = [each for each in (*owner.all_clusters, owner.obj) if each.deleted_at and each.finalizers]
    if not held or (since := (obj := held[0]).deleted_at) is None:
        return
    redis, obstacles = labels.REDIS_CLEANUP_FINALIZER in obj.finalizers, _obstacles(owner, obj)
    if isinstance(obj, RayJob) and owner.managed and (cron_job := owner.view.objects.parent(obj, RayCronJob)):
        if not owner.timer.passed(obj.created + REQUEST_TIMEOUT, FINALIZE_SECONDS):
            return
        if is_only_record(owner.view.objects, obj):
            text = f"The status of {cron_job.ref} does not have this run yet, so it would run again."
            obstacles += (seen(text, cron_job),)
    if not owner.timer.passed(
        since, REDIS_CLEANUP_SECONDS if redis and not obstacles else FINALIZE_SECONDS + _grace(owner, obj)
    ):
        return
    left = " Removing it by hand leaves the cluster's keys in Redis." if redis else ""
    yield Finding(
        kind=CLEANUP_STUCK,
        since=since,
        summary=f"The deletion of {obj.ref} is held by the finalizer {some(obj.finalizers)}.",
        impact=(seen(f"{obj.ref} stays Terminating, and keeps its name and whatever it owns.", obj),),
        cause=(
            seen(f"It was deleted at {clock(since)}, and {some(obj.finalizers)} remains.", obj, at=since),
            *obstacles,
        ),
        unknown=() if obstacles else ("Whether the controller that owns the finalizer is running.",),
        remedy=f"Let the finalizer's controller finish. Remove the finalizer only if that cannot happen.{left}",
        command=kubectl("describe", obj.ref),
        prevention="Delete Ray objects before their namespace, their Redis and their operator.",
        affected=(obj.ref,),
    )


@CLEANUP_STUCK.owner_rule(priority=440)
def job_cluster_kept(owner: OwnerContext) -> Findings:
    """Keeping the cluster is the default, so this concerns only a job that asks for clean-up."""
    if not (job := owner.job):
        return
    spec = job.spec
    kept = [cluster for cluster in owner.all_clusters if not cluster.deleted_at]
    ended = job.status.end_time
    if not job.status.finished or not (kept and ended and (spec.rules or spec.shutdown)):
        return
    matching = spec.rules_for(job.status)
    ttls = [rule.ttl for rule in matching if rule.policy in ("DeleteCluster", "DeleteSelf")]
    if (
        (matching and not ttls)
        or job.deleted_at
        or not owner.timer.passed(ended, min(ttls, default=0) + JOB_CLEANUP_SECONDS)
    ):
        return
    ending = f"{owner.job_stage}, with jobStatus {job.status.job_status or 'empty'}"
    why = "Its clean-up is overdue." if ttls else "No deletion rule matches that ending."
    yield Finding(
        kind=CLEANUP_STUCK,
        detail="cluster kept",
        since=ended,
        summary=f"The job is over, and its cluster {kept[0].name} is still running.",
        impact=(seen(f"{kept[0].name} has held its resources since {clock(ended)}.", kept[0]),),
        cause=(seen(f"The job ended as {ending}. {why}", job, at=ended),),
        remedy="Delete the cluster once its logs and files are not needed: they go with it.",
        command=kubectl("delete", kept[0].ref),
        prevention="Add a deletion rule with `jobDeploymentStatus: Failed`, which also covers deadlines.",
        affected=(kept[0].ref,),
    )


def _grace(owner: OwnerContext, obj: KubeObject) -> int:
    return max((pod.grace_seconds for pod in owner.view.objects.pods(obj)), default=0)


def _obstacles(owner: OwnerContext, obj: KubeObject) -> tuple[Claim, ...]:
    found = [
        seen(f"The clean-up Job cannot be created: {brief(each.message)}", each)
        for each in events_about(owner.view, obj, "FailedToCreateRedisCleanupJob")[:1]
    ]
    namespace = owner.view.objects.named("Namespace", "", obj.ref.namespace)
    if namespace and namespace.deleted_at and labels.REDIS_CLEANUP_FINALIZER in obj.finalizers:
        found.append(
            inferred("The namespace is being deleted, which forbids the Job that the finalizer needs.", namespace)
        )
    if owner.blocker and owner.blocker.kind == OPERATOR_DEGRADED.name:
        found.append(inferred(f"The operator is down: see incident {owner.blocker.id}."))
    return tuple(found)
