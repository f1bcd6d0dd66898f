"""Deleting a cluster that uses Redis: its data is cleared from there, unless another cluster uses it.

Nothing can hold the deletion for long. Everything but Redis is left to Kubernetes' garbage collection.
"""

from datetime import timedelta

from rayledger_core.planners import status_writer
from rayledger_core.planners.cluster import redis_storage
from rayledger_core.planners.cluster.desired_spec import DesiredSpec
from rayledger_core.planners.plan_builder import PlanBuilder, duration_annotation
from rayledger_core.ray import labels, names
from rayledger_core.state import KubeObject, RayCluster

FINALIZER = labels.REDIS_CLEANUP_FINALIZER
LANE = "redis-cleanup"
TIMEOUT = timedelta(seconds=300)
RECHECK_INTERVAL = timedelta(seconds=2)


def reconcile(plan: PlanBuilder[RayCluster]) -> None:
    cluster = plan.owner
    if FINALIZER not in cluster.finalizers:
        return
    job = plan.objects.named("Job", cluster.namespace, names.redis_cleanup_job(cluster.name))
    desired = DesiredSpec.of(plan)
    if job and job.owner_uid == cluster.uid and job.holds("Complete"):
        plan.remove_finalizer(FINALIZER, "its data is gone from Redis")
    elif because := _reason_to_give_up(plan, desired):
        plan.record_event("ForceDeletedStuckCluster", f"the cluster's data may remain in Redis: {because}")
        plan.remove_finalizer(FINALIZER, because)
    elif desired:
        _clean_up_unless_shared(plan, desired, job)
        status_writer.write(plan, {}, {})


def _reason_to_give_up(plan: PlanBuilder[RayCluster], desired: DesiredSpec | None) -> str | None:
    cluster, failure = plan.owner, plan.reconcile_state.failures.get(LANE)
    assert cluster.deleted_at
    if "orphan" in cluster.finalizers:
        return "its pods were asked to stay"
    if desired is None:
        return "its spec is invalid"
    if not plan.policy.redis_cleanup or not desired.manifest.uses_redis:
        return "clean-up has been switched off"
    if any(job.holds("Failed") or job.holds("FailureTarget") for job in plan.objects.children(cluster, "Job")):
        return "the clean-up Job failed"
    # These are the API server's words.
    if failure and "is being terminated" in failure.error:
        return "its namespace is being deleted, so no clean-up Job can be made"
    asked = duration_annotation(cluster, labels.FT_DELETION_TIMEOUT)
    timeout = asked if asked and asked > timedelta() else TIMEOUT
    if plan.is_due(cluster.deleted_at + timeout):
        return f"clean-up did not end in {timeout.total_seconds():.0f} s"
    return None


def _clean_up_unless_shared(plan: PlanBuilder[RayCluster], desired: DesiredSpec, job: KubeObject | None) -> None:
    cluster, storage = plan.owner, redis_storage.storage_of(desired.manifest)
    sharers = redis_storage.sharers(plan.view, cluster, storage) if storage else []
    shareable = storage is not None and not storage.private
    if sharers or shareable:
        # A change to another cluster does not cause this one to be planned again.
        plan.is_due(plan.now + RECHECK_INTERVAL)
    if users := [each for each in sharers if not each.deleted_at]:
        # Whoever reads this namespace's Events may have no right to know what is in another.
        visible = (str(each.ref) for each in users if each.namespace == cluster.namespace)
        _leave_data_to(plan, next(visible, "a cluster in another namespace"))
    elif shareable and plan.view.lost_namespaces:
        _leave_data_to(plan, "a cluster in a namespace that is out of sight")
    else:
        plan.delete(plan.objects.pods(cluster), lane="teardown", noun="Pod", because="the cluster is being deleted")
        message = "the cluster goes once its head has stopped and a Job has cleared its data from Redis"
        plan.wait("CleaningUpRedis", message)
        # A head that still runs would write its state again. That includes those of sharers that are going too.
        if job is None and not any(pod.is_head for each in (cluster, *sharers) for pod in plan.objects.pods(each)):
            because = "the head is gone, so its data can be cleared from Redis"
            plan.do(plan.build(LANE, source=desired.body).create(lane=LANE, noun="RedisCleanupJob", because=because))


def _leave_data_to(plan: PlanBuilder[RayCluster], user: str) -> None:
    """A clean-up Job that was made before that user came is deleted with the cluster."""
    because = f"{user} may use the same Redis and storage namespace"
    plan.record_event("RedisCleanupSkipped", f"the cluster's data stays in Redis: {because}")
    plan.remove_finalizer(FINALIZER, because)
