"""`NewClusterWithIncrementalUpgrade`: moves capacity and traffic to the pending cluster in steps."""

from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.planners.service import capacity, gateway
from rayledger_core.planners.service.canary.replicas import is_down
from rayledger_core.planners.service.canary.share import Share
from rayledger_core.planners.service.canary.upgrade import ROLLBACK_IN_PROGRESS, Progress, Upgrade
from rayledger_core.planners.service.desired import Desired
from rayledger_core.planners.service.serve_record import ConfigRef, ServeRecord
from rayledger_core.ray import labels
from rayledger_core.state import RayCluster, RayService
from rayledger_core.state.rollout import BuiltFrom, Rollout


def needs_other_cluster(
    plan: PlanBuilder[RayService], rollout: Rollout, cluster: RayCluster, config: ConfigRef
) -> bool:
    """Whether this config must not simply be sent to that cluster, because it would reach callers with no steps."""
    sent = ServeRecord.on(cluster).last_sent
    if not (rollout.active and sent and sent.config_id != config.config_id):
        return False
    if cluster is rollout.pending:
        return labels.TRAFFIC in cluster.annotations or rollout.share(cluster) > 0
    if plan.owner.spec.upgrade_strategy == "None":
        return False
    return plan.owner.spec.incremental or (rollout.pending is not None and _is_incremental(plan.owner, rollout))


def keeps_pending(plan: PlanBuilder[RayService], rollout: Rollout) -> bool:
    """Whether a pending cluster that is no longer wanted must stay, because the active one cannot take over yet."""
    active, pending = rollout.active, rollout.pending
    if not (active and pending):
        return False
    share = Share.of(pending, rollout)
    return share.percent > 0 or capacity.of(plan.owner, active).percent < 100 or not share.is_settled(plan, rollout)


def reconcile(
    plan: PlanBuilder[RayService], rollout: Rollout, desired: Desired | None, target: RayCluster | None
) -> Progress:
    """It runs under every strategy, since a service may leave this one with a route or an upgrade left over."""
    active, pending = rollout.active, rollout.pending
    if active and pending and _is_incremental(plan.owner, rollout):
        upgrade = Upgrade(plan, rollout, active, pending)
        gateway.reconcile(plan, rollout, upgrade.shares, f"{pending.name} is to have {upgrade.share.percent}%")
        adopted = all(BuiltFrom.recorded_on(cluster) for cluster in rollout.in_use)
        return upgrade.reconcile(desired if adopted else None, target)
    if active is None and plan.owner.holds(ROLLBACK_IN_PROGRESS):
        plan.record_event("RollbackImpossible", f"{rollout.active_name} is gone", key=rollout.active_name)
    # If the active cluster is lost mid-way, only the pending one can take its part of the route.
    serving = active or (pending if pending and rollout.route and not is_down(plan.view, pending) else None)
    gateway.reconcile(plan, rollout, {serving: 100} if serving else {})
    if serving := active or pending:
        capacity.resize(plan, serving, 100, "as no other cluster shares the traffic")
    return Progress(promotes=desired if target is pending else None)


def _is_incremental(service: RayService, rollout: Rollout) -> bool:
    """The strategy says how an upgrade begins. One that has begun in steps must also end in them."""
    begun = (labels.TRAFFIC in each.annotations or rollout.share(each) for each in filter(None, [rollout.pending]))
    resized = (capacity.of(service, each).percent < 100 for each in rollout.in_use)
    return service.spec.incremental or any(begun) or any(resized)
