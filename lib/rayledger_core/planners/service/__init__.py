"""The RayService planner."""

from rayledger_core.builders.metadata import origin_labels
from rayledger_core.planners import adoption, gangs, status_writer
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.planners.service import (
    admission,
    canary,
    clusters,
    retirement,
    revisions,
    serve,
    status,
    suspension,
    traffic,
)
from rayledger_core.planners.service.canary.upgrade import Progress
from rayledger_core.planners.service.releases import Release
from rayledger_core.ray import labels
from rayledger_core.state import RayCluster, RayService
from rayledger_core.state.rollout import BuiltFrom, Rollout


def reconcile(plan: PlanBuilder[RayService]) -> None:
    service = plan.owner
    rollout = Rollout.of(plan.objects, service)
    if adoption.unobserved(service):
        plan.hold_observed_generation = any(BuiltFrom.recorded_on(each) is None for each in rollout.in_use)
    if plan.check_paused():
        status.write(plan, rollout)
    elif service.deleted_at:
        _finalize(plan)
    elif labels.SERVICE_FINALIZER not in service.finalizers:
        plan.add_finalizer(labels.SERVICE_FINALIZER, "its clusters must not outlive it")
        status_writer.write(plan, {}, {})
    elif suspension.should_suspend(service):
        suspension.reconcile(plan)
    else:
        _keep_serving(plan, rollout)


def _keep_serving(plan: PlanBuilder[RayService], rollout: Rollout) -> None:
    service, summary = plan.owner, plan.owner.serve
    assert summary is not None or service.omitted
    valid = plan.check_valid(summary.error if summary else "")
    if admission.give_up_clusters(plan):
        status.write(plan, rollout.abandon(), Progress(), invalid=not valid)
        return
    timed_out = status.initializing_timed_out(plan, rollout)

    release = Release(plan, rollout, valid=valid and not timed_out and not admission.is_suspended(plan))
    desired, target = release.desired, None
    if timed_out:
        rollout = rollout.abandon()
    elif desired:
        rollout, target = clusters.reconcile(plan, rollout, desired)
    gangs.report_mismatch(plan, target)
    release.observe(rollout, target)
    if release.has_just_failed:
        release.record(first_on=rollout.active)
        # Sending the failed config once more would hold up the good one.
        if plan.has_planned(revisions.LANE):
            return
    progress = canary.reconcile(plan, rollout, desired, target)
    # Only the target gets the desired config. Any other cluster keeps its own unless that is bad, and is still healed.
    for cluster in rollout.in_use:
        config = desired.config if desired and cluster is target else release.config_of_outgoing(cluster)
        serve.reconcile(plan, cluster, config)
        traffic.label_head(plan, cluster)
    for cluster in rollout.in_use:
        plan.restore_labels(cluster, origin_labels(service.body))
    traffic.reconcile(plan, rollout, progress.promotes)
    clusters.mark_active(plan, rollout)
    release.record()
    retirement.retire(plan, rollout)
    status.write(plan, rollout, progress, invalid=not valid, timed_out=timed_out)
    revisions.copy_to(plan, rollout.active)


def _finalize(plan: PlanBuilder[RayService]) -> None:
    service = plan.owner
    if labels.SERVICE_FINALIZER not in service.finalizers:
        return
    remaining = plan.objects.children(service, RayCluster)
    if remaining and "orphan" not in service.finalizers:
        plan.delete(remaining, lane="teardown", noun="RayCluster", because="the service is being deleted")
    else:
        plan.remove_finalizer(labels.SERVICE_FINALIZER, "it has no clusters left")
