"""Deleting a fault-tolerant cluster: its data is cleared from Redis, and nothing can hold the deletion for long."""

from contextlib import suppress
from datetime import timedelta

from rayledger_core import durations, labels, names, specs
from rayledger_core.planners import status
from rayledger_core.planners.cluster.wanted import wanted_of
from rayledger_core.planners.draft import Draft
from rayledger_core.view.view import usable
from rayledger_proto.actions import Create

LANE = "redis-cleanup"
TIMEOUT = timedelta(seconds=300)


def plan(draft: Draft) -> None:
    """Everything else is left to Kubernetes' garbage collection."""
    if labels.REDIS_CLEANUP_FINALIZER not in draft.owner.finalizers:
        return
    job = draft.view.objects.named("Job", draft.owner.ref.namespace, names.redis_cleanup_job(draft.owner.name))
    if job and job.owner_uid == draft.owner.uid and job.holds("Complete"):
        draft.set_finalizer(labels.REDIS_CLEANUP_FINALIZER, present=False, because="its data is gone from Redis")
    elif obstacle := _obstacle(draft):
        draft.announce("ForceDeletedStuckCluster", f"the cluster's data may remain in Redis: {obstacle}")
        draft.set_finalizer(labels.REDIS_CLEANUP_FINALIZER, present=False, because=obstacle)
    else:
        _clean_up(draft, started=job is not None)
        status.write(draft, {}, status.progress(draft))


def _obstacle(draft: Draft) -> str | None:
    cluster = draft.owner
    assert cluster.deleted_at
    wanted = wanted_of(draft, valid=usable(cluster))
    setback = draft.memory.setbacks.get(LANE)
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


def _clean_up(draft: Draft, *, started: bool) -> None:
    pods = draft.view.objects.pods(draft.owner)
    draft.delete("teardown", "Pod", "the cluster is being deleted", list(pods))
    draft.wait(
        "CleaningUpRedis", "the cluster goes once its head has stopped and a Job has cleared its data from Redis"
    )
    wanted = wanted_of(draft, valid=usable(draft.owner))
    # A head that still runs would write its state again.
    if wanted and not started and not any(pod.is_head for pod in pods):
        recipe, job = draft.recipe(LANE, body=wanted.body)
        because = "the head is gone, so its data can be cleared from Redis"
        draft.do(Create(lane=LANE, noun="RedisCleanupJob", because=because, target=draft.ref(job), recipe=recipe))
