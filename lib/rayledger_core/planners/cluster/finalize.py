"""Deleting a fault-tolerant cluster: its data is cleared from Redis, unless another cluster uses it.

Nothing can hold the deletion for long.
"""

from contextlib import suppress
from datetime import timedelta

from rayledger_core.kube import durations
from rayledger_core.planners import status_writer
from rayledger_core.planners.cluster import redis_storage
from rayledger_core.planners.cluster.desired_spec import wanted_of
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.ray import labels, names, specs
from rayledger_core.state import KubeObject
from rayledger_core.state.view import usable
from rayledger_proto.actions import Create

LANE = "redis-cleanup"
TIMEOUT = timedelta(seconds=300)
LOOK_AGAIN = timedelta(seconds=2)


def plan(draft: PlanBuilder) -> None:
    """Everything else is left to Kubernetes' garbage collection."""
    if labels.REDIS_CLEANUP_FINALIZER not in draft.owner.finalizers:
        return
    job = _job(draft)
    if job and job.owner_uid == draft.owner.uid and job.holds("Complete"):
        draft.set_finalizer(labels.REDIS_CLEANUP_FINALIZER, present=False, because="its data is gone from Redis")
    elif obstacle := _obstacle(draft):
        draft.announce("ForceDeletedStuckCluster", f"the cluster's data may remain in Redis: {obstacle}")
        draft.set_finalizer(labels.REDIS_CLEANUP_FINALIZER, present=False, because=obstacle)
    else:
        _clean_up_unless_shared(draft)
        status_writer.write(draft, {}, status_writer.progress(draft))


def _clean_up_unless_shared(draft: PlanBuilder) -> None:
    wanted = wanted_of(draft, valid=usable(draft.owner))
    own = redis_storage.storage_of(wanted.body) if wanted else None
    sharers = redis_storage.sharers(draft.view, draft.owner, own) if own else []
    named = own is not None and not own.private
    if sharers or named:
        # A change to another cluster does not bring this one up for a look.
        draft.due(draft.now + LOOK_AGAIN)
    if users := [each for each in sharers if not each.deleted_at]:
        # Whoever reads this namespace's Events may have no right to know what is in another.
        near = (str(each.ref) for each in users if each.ref.namespace == draft.owner.ref.namespace)
        _leave_to(draft, next(near, "a cluster in another namespace"))
    elif named and draft.view.lost_namespaces:
        _leave_to(draft, "a cluster in a namespace that is out of sight")
    else:
        # Those that go too are cleaned up after as well, which does no harm once all their heads have stopped.
        _clean_up(draft, ready=_job(draft) is None and not any(_has_head(draft, each) for each in sharers))


def _job(draft: PlanBuilder) -> KubeObject | None:
    return draft.view.objects.named("Job", draft.owner.ref.namespace, names.redis_cleanup_job(draft.owner.name))


def _has_head(draft: PlanBuilder, cluster: KubeObject) -> bool:
    return any(pod.is_head for pod in draft.view.objects.pods(cluster))


def _leave_to(draft: PlanBuilder, user: str) -> None:
    """A Job that was made before that user came goes with the cluster."""
    because = f"{user} may use the same Redis and storage namespace"
    draft.announce("RedisCleanupSkipped", f"the cluster's data stays in Redis: {because}")
    draft.set_finalizer(labels.REDIS_CLEANUP_FINALIZER, present=False, because=because)


def _obstacle(draft: PlanBuilder) -> str | None:
    cluster = draft.owner
    assert cluster.deleted_at
    wanted = wanted_of(draft, valid=usable(cluster))
    setback = draft.memory.failures.get(LANE)
    if "orphan" in cluster.finalizers:
        return "its pods were asked to stay"
    if wanted is None:
        return "its spec is invalid"
    if not draft.policy.redis_cleanup or not specs.fault_tolerant(wanted.body):
        return "clean-up has been switched off"
    if any(job.holds("Failed") or job.holds("FailureTarget") for job in draft.view.objects.children(cluster, "Job")):
        return "the clean-up Job failed"
    if setback and "is being terminated" in setback.error:
        return "its namespace is being deleted, so no clean-up Job can be made"
    timeout = TIMEOUT
    with suppress(ValueError):
        asked = durations.parse_duration(cluster.annotations.get(labels.FT_DELETION_TIMEOUT, ""))
        timeout = asked if asked > timedelta() else TIMEOUT
    return (
        f"clean-up did not end in {timeout.total_seconds():.0f} s" if draft.due(cluster.deleted_at + timeout) else None
    )


def _clean_up(draft: PlanBuilder, *, ready: bool) -> None:
    pods = draft.view.objects.pods(draft.owner)
    draft.delete("teardown", "Pod", "the cluster is being deleted", list(pods))
    draft.wait(
        "CleaningUpRedis", "the cluster goes once its head has stopped and a Job has cleared its data from Redis"
    )
    wanted = wanted_of(draft, valid=usable(draft.owner))
    # A head that still runs would write its state again.
    if wanted and ready and not _has_head(draft, draft.owner):
        recipe, job = draft.recipe(LANE, body=wanted.body)
        because = "the head is gone, so its data can be cleared from Redis"
        draft.do(Create(lane=LANE, noun="RedisCleanupJob", because=because, target=draft.ref(job), recipe=recipe))
