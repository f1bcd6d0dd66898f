"""Suspends or deletes a cluster that has been idle for its timeout, and resumes it.

The prober counts the idle time. Ray's autoscaler may come to its own verdict, for which Serve does not count, so
neither its `idleSuspend` nor its finalizer ends a cluster.
"""

from datetime import timedelta

from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.planners.status_writer import Condition, Conditions
from rayledger_core.ray import labels
from rayledger_core.ray.idle_termination import OPTIONS, SUSPEND, IdleOptions, IdlePeriod
from rayledger_core.state import RayCluster, idleness
from rayledger_proto.actions import Announce, Delete, PatchMetadata
from rayledger_proto.activity import ActivityProbed

IDLE = "Idle"
FRESH_FOR = timedelta(seconds=15)
"""From the first request of the last probe to the delete that rests on it."""
REPUBLISHED_WITHIN = timedelta(seconds=30)
"""After a snapshot, which makes the view forget the probes."""


def reconcile(plan: PlanBuilder[RayCluster]) -> bool:
    """Whether the cluster is being taken or resumed, in which case its pods wait for the next pass."""
    cluster = plan.owner
    if idleness.suspension(plan.objects, cluster):
        return False
    if labels.IDLE_SUSPENDED in cluster.annotations:
        _resume(plan, idleness.why_not_suspended(plan.objects, cluster) or f"{labels.IDLE_SUSPENDED} cannot be read")
        return True
    if cluster.spec.get(SUSPEND) is True and OPTIONS in cluster.spec and _was_resumed(plan):
        _resume(plan, f"{labels.IDLE_SUSPENDED} was removed")
    elif options := idleness.options_of(cluster):
        _take_if_idle(plan, options)
    if cluster.spec.get(SUSPEND) is True and plan.objects.head(cluster):
        message = (
            f"spec.{SUSPEND} was set by someone else, such as Ray's autoscaler, and has no effect: "
            "rayledger judges for itself whether the cluster is idle. Use spec.suspend to suspend it."
        )
        plan.record_event("IdleSuspendIgnored", message)
    return plan.has_planned(idleness.LANE) or plan.has_planned("resume")


def _was_resumed(plan: PlanBuilder[RayCluster]) -> bool:
    """The field is cleared only while there is no autoscaler to set it again."""
    cluster = plan.owner
    return cluster.status.state == "suspended" and not cluster.spec.suspend and not plan.objects.pods(cluster)


def _resume(plan: PlanBuilder[RayCluster], because: str) -> None:
    cluster = plan.owner
    patch = PatchMetadata(
        lane="resume",
        because=because,
        target=cluster.ref,
        metadata={"annotations": {labels.IDLE_SUSPENDED: None}},
        spec={SUSPEND: None} if cluster.spec.get(SUSPEND) else None,
        version=cluster.version,
    )
    plan.do(patch)


def _take_if_idle(plan: PlanBuilder[RayCluster], options: IdleOptions) -> None:
    cluster, probe = plan.owner, idleness.latest(plan.view, plan.owner)
    if probe is None or (since := probe.answer.idle_since) is None or idleness.why_held(plan.objects, cluster, options):
        return
    period = IdlePeriod(since, probe.answer.asked_at)
    if period.until - since < options.timeout:
        message = idleness.describe_deadline(since, options)
        plan.record_event(IDLE, message, key=(since.isoformat(), options.timeout.total_seconds()), type="Normal")
    elif plan.now < period.until + FRESH_FOR:
        _take(plan, options, probe.answer, period)


def _take(plan: PlanBuilder[RayCluster], options: IdleOptions, activity: ActivityProbed, period: IdlePeriod) -> None:
    cluster, lane, because = plan.owner, idleness.LANE, idleness.describe_period(period)
    delete = Delete(lane=lane, because=because, targets=(activity.head,), expires_at=period.until + FRESH_FOR)
    if options.deletes:
        whole = {"targets": (cluster.ref,), "version": cluster.version, "noun": "IdleRayCluster"}
        plan.do(delete.model_copy(update=whole))
        return
    # Deleting the head is what suspends it. Until then the annotation counts for nothing.
    mark = PatchMetadata(
        lane=lane,
        because=because,
        target=cluster.ref,
        metadata={"annotations": {labels.IDLE_SUSPENDED: str(period)}},
        spec={SUSPEND: True} if OPTIONS in cluster.spec else None,
        version=cluster.version,
    )
    message, key = _suspended_message(cluster, period), f"IdleSuspended/{period}"
    plan.do(mark, delete, Announce(lane=lane, type="Normal", reason="IdleSuspended", because=message, key=key))


def _suspended_message(cluster: RayCluster, period: IdlePeriod) -> str:
    return f"{idleness.describe_period(period)}. To resume it: {idleness.resume_command(cluster)}"


def conditions(plan: PlanBuilder[RayCluster]) -> Conditions:
    cluster = plan.owner
    if period := idleness.suspension(plan.objects, cluster):
        return {IDLE: Condition(True, "IdleSuspended", _suspended_message(cluster, period))}
    if (options := idleness.options_of(cluster)) is None:
        return {IDLE: None}
    if held := idleness.why_held(plan.objects, cluster, options):
        return {IDLE: Condition(False, "Held", held)}
    probe = idleness.latest(plan.view, cluster)
    if probe is None and not plan.is_due(plan.view.complete_since + REPUBLISHED_WITHIN):
        return {}
    if probe is None or probe.answer.held:
        return {IDLE: Condition(None, "NotProbed", "Ray has not been asked yet, or the prober is silent")}
    if since := probe.answer.idle_since:
        return {IDLE: Condition(True, "NoWork", idleness.describe_deadline(since, options))}
    status, reason = (None, "NoAnswer") if probe.answer.unknown else (False, "InUse")
    return {IDLE: Condition(status, reason, idleness.describe(probe.answer))}


def release_deleted(plan: PlanBuilder[RayCluster]) -> bool:
    """Whether a deleted cluster has the autoscaler's finalizer. Removed any sooner, it would be put back for ever."""
    if held := labels.IDLE_CLEANUP_FINALIZER in plan.owner.finalizers:
        plan.remove_finalizer(labels.IDLE_CLEANUP_FINALIZER, "Ray's autoscaler added it, and it waits for nothing")
    return held
