"""Deletions that do not finish."""

from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.findings import Finding, Findings, inferred, seen
from rayledger_core.diagnosis.kube_events import notices
from rayledger_core.diagnosis.text import brief, clock, kubectl, some
from rayledger_core.ray import labels
from rayledger_core.state import KubeObject
from rayledger_proto.incidents import Claim

FINALIZES = 30
REDIS_IS_CLEANED = 330
"""Seconds. The clean-up Job has a deadline of 300."""


def stuck(case: OwnerContext) -> Findings:
    # A service waits for its clusters, so theirs is the earlier cause.
    held = [each for each in (*case.clusters, case.owner) if each.deleted_at and each.finalizers]
    if not held or (since := (obj := held[0]).deleted_at) is None:
        return
    redis, obstacles = labels.REDIS_CLEANUP_FINALIZER in obj.finalizers, _obstacles(case, obj)
    if not case.timer.passed(since, REDIS_IS_CLEANED if redis and not obstacles else FINALIZES + _grace(case, obj)):
        return
    left = " Removing it by hand leaves the cluster's keys in Redis." if redis else ""
    yield Finding(
        kind="CleanupStuck",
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


def _grace(case: OwnerContext, obj: KubeObject) -> int:
    return max((pod.grace_seconds for pod in case.view.objects.pods(obj)), default=0)


def _obstacles(case: OwnerContext, obj: KubeObject) -> tuple[Claim, ...]:
    found = [
        seen(f"The clean-up Job cannot be created: {brief(each.message)}", each)
        for each in notices(case.view, obj, "FailedToCreateRedisCleanupJob")[:1]
    ]
    namespace = case.view.objects.named("Namespace", "", obj.ref.namespace)
    if namespace and namespace.deleted_at and labels.REDIS_CLEANUP_FINALIZER in obj.finalizers:
        found.append(
            inferred("The namespace is being deleted, which forbids the Job that the finalizer needs.", namespace)
        )
    if case.blocker and case.blocker.kind == "OperatorDegraded":
        found.append(inferred(f"The operator is down: see incident {case.blocker.id}."))
    return tuple(found)
