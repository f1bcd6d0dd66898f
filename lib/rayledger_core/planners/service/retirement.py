"""Deletes the clusters that a service no longer needs."""

from datetime import timedelta

from rayledger_core.kube.timestamps import format_time, parse_time
from rayledger_core.planners.plan_builder import PlanBuilder, annotate, duration_annotation
from rayledger_core.ray import labels
from rayledger_core.state import RayCluster, RayService, Service
from rayledger_core.state.rollout import Rollout

DRAIN_DEADLINE = timedelta(minutes=10)


def drain_deadline(service: RayService) -> timedelta:
    deadline = duration_annotation(service, labels.DRAIN_DEADLINE)
    return DRAIN_DEADLINE if deadline is None else deadline


def retire(plan: PlanBuilder[RayService], rollout: Rollout) -> None:
    """The deadline is kept on the cluster, so a restart neither resets nor shortens it."""
    service = plan.owner
    selected_by = {each.selected_cluster: each for each in plan.objects.children(service, Service)}
    for cluster in rollout.retiring:
        lane, deadline = f"retire/{cluster.name}", parse_time(cluster.annotations.get(labels.RETIRE_AT))
        if cluster.name not in selected_by and not _may_have_served(service, cluster, rollout):
            plan.delete([cluster], lane=lane, noun="RayCluster", because="it is no longer wanted, and has never served")
        elif deadline is None:
            # Rounded up, since the annotation holds whole seconds.
            delay = timedelta(seconds=max(0, service.spec.deletion_delay_seconds) + 1)
            annotations = {labels.RETIRE_AT: format_time(plan.now + delay)}
            plan.do(annotate(cluster, annotations, lane=lane, because="another cluster has taken its place"))
        elif not plan.is_due(deadline):
            continue
        elif cluster.name in selected_by:
            plan.wait("RetirementHeld", f"{cluster.name} is kept while {selected_by[cluster.name].ref} selects it")
        elif rollout.active and not rollout.ready_endpoints:
            plan.wait("RetirementHeld", f"{cluster.name} is kept until {rollout.active.name} has an endpoint")
        else:
            because = "it was replaced, and its deletion delay has run"
            plan.delete([cluster], lane=lane, noun="RayCluster", because=because)


def _may_have_served(service: RayService, cluster: RayCluster, rollout: Rollout) -> bool:
    """The traffic may have come and gone while we were away. One that was given up is newer than the active one."""
    marked = any(key in cluster.annotations for key in (labels.PROMOTED_AT, labels.RETIRE_AT, labels.TRAFFIC))
    reported = service.status.reported_active.cluster_name == cluster.name
    superseded = rollout.active is not None and cluster.created < rollout.active.created
    return marked or reported or superseded or labels.BUILT_FROM not in cluster.annotations
