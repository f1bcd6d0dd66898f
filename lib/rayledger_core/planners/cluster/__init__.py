"""The RayCluster planner."""

from rayledger_core.builders.metadata import head_labels
from rayledger_core.planners import gangs, status_writer
from rayledger_core.planners.cluster import (
    children,
    finalize,
    gcs_volume,
    head,
    idle_termination,
    network_policies,
    status,
    tls,
    workers,
)
from rayledger_core.planners.cluster.desired_spec import DesiredSpec
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.ray import labels
from rayledger_core.state import RayCluster


def reconcile(plan: PlanBuilder[RayCluster]) -> None:
    cluster = plan.owner
    paused = plan.check_paused()
    if cluster.deleted_at and not paused:
        if not idle_termination.release_deleted(plan):
            finalize.reconcile(plan)
        return
    plan.check_valid()
    desired = DesiredSpec.of(plan)
    if not paused:
        _reconcile_objects(plan, desired)
    status.write(plan, desired)


def _reconcile_objects(plan: PlanBuilder[RayCluster], desired: DesiredSpec | None) -> None:
    """With no valid spec, a cluster can still be suspended."""
    cluster = plan.owner
    needs_finalizer = desired and desired.manifest.uses_redis and plan.policy.redis_cleanup
    if needs_finalizer and labels.REDIS_CLEANUP_FINALIZER not in cluster.finalizers:
        plan.add_finalizer(labels.REDIS_CLEANUP_FINALIZER, "its data in Redis must not outlive it")
        return
    if idle_termination.reconcile(plan):
        return
    if desired:
        children.reconcile(plan, desired)
        gcs_volume.reconcile(plan, desired)
        network_policies.reconcile(plan, desired)
        tls.reconcile(plan, desired)
        gangs.reconcile_cluster(plan, restarts=desired.restarts_cluster(plan.objects.head(cluster)))
    if status.should_suspend(plan):
        # The condition is stored first, which makes a suspension finish even if the flag is flipped back.
        begun = cluster.holds(status.SUSPENDING) or cluster.holds(status.SUSPENDED)
        if begun or status_writer.conditions_are_pruned(plan):
            plan.delete(plan.objects.pods(cluster), lane="suspend", noun="Pod", because="the cluster is suspended")
    elif desired:
        head.reconcile(plan, desired)
        workers.reconcile(plan, desired)
        if pod := plan.objects.head(cluster):
            plan.restore_labels(pod, head_labels(desired.body, plan.policy))
