"""Gives the service a cluster that matches its spec."""

from rayledger_core.kube.timestamps import format_time
from rayledger_core.planners import adoption
from rayledger_core.planners.plan_builder import DesiredObject, PlanBuilder, annotate
from rayledger_core.planners.service import canary
from rayledger_core.planners.service.canary.replicas import is_down
from rayledger_core.planners.service.desired import Desired
from rayledger_core.planners.service.serve_record import ConfigRef, ServeRecord
from rayledger_core.planners.service.traffic import is_ready_for_traffic
from rayledger_core.ray import labels
from rayledger_core.ray.target_capacity import Capacity
from rayledger_core.state import RayCluster, RayService
from rayledger_core.state.rollout import BuiltFrom, Rollout


def reconcile(plan: PlanBuilder[RayService], rollout: Rollout, desired: Desired) -> tuple[Rollout, RayCluster | None]:
    """Returns the rollout as it is to be, and the cluster that is to run what is desired, if that exists."""
    if unadopted := [cluster for cluster in rollout.in_use if BuiltFrom.recorded_on(cluster) is None]:
        for cluster in unadopted:
            _adopt(plan, cluster, rollout)
        return rollout, None
    # A replaced cluster that still runs it can take the traffic back at once.
    standing_by = (each for each in rollout.retiring if _still_runs(plan, each, desired.required))
    for cluster in filter(None, (rollout.active, *standing_by, rollout.pending)):
        built_from = BuiltFrom.recorded_on(cluster)
        if not (built_from and built_from.can_become(desired.cluster)):
            continue
        if canary.needs_other_cluster(plan, rollout, cluster, desired.config):
            continue
        if cluster not in rollout.in_use and canary.keeps_pending(plan, rollout):
            break
        _update_in_place(plan, cluster, built_from, desired)
        _report_unconfirmed(plan, cluster)
        return _give_up_pending(plan, rollout) if cluster is rollout.active else rollout.with_pending(cluster), cluster
    if rollout.active and not upgrades_enabled(plan):
        plan.stall(
            "SpecNotApplied",
            "spec.rayClusterConfig has changed in a way that needs a new cluster, and the upgrade strategy is None; "
            "set spec.upgradeStrategy.type to NewCluster, or delete the RayCluster",
        )
        return _give_up_pending(plan, rollout), rollout.active
    if canary.keeps_pending(plan, rollout):
        return rollout, None
    in_steps = plan.owner.spec.incremental and rollout.active is not None
    because = f"its {'spec' if in_steps else 'cluster config'} changed" if rollout.in_use else "it has no cluster"
    if desired.rolling_back:
        because = f"no cluster runs revision {desired.revision.rollback_to}"
    name = f"{plan.owner.name}-{plan.name_suffix('cluster')}"
    new = _build(plan, desired, name, Capacity(percent=0) if in_steps else None)
    plan.do(new.create(lane="cluster", noun="RayCluster", because=because))
    return rollout.without_pending(), None


def _give_up_pending(plan: PlanBuilder[RayService], rollout: Rollout) -> Rollout:
    return rollout if canary.keeps_pending(plan, rollout) else rollout.without_pending()


def _still_runs(plan: PlanBuilder[RayService], cluster: RayCluster, config: ConfigRef) -> bool:
    """Each snapshot makes Ray's state unknown for a moment, which is no reason to make another cluster."""
    if labels.PROMOTED_AT not in cluster.annotations:
        return False
    accepted, head = ServeRecord.on(cluster).accepted, plan.objects.head(cluster)
    if accepted and accepted.target_capacity is not None:
        # Ray reports its apps as deploying for as long as the replicas that it lost finish their requests.
        return accepted.config_id == config.config_id and not is_down(plan.view, cluster)
    if plan.view.probe(cluster):
        return is_ready_for_traffic(plan.view, cluster, config)
    return bool(accepted and accepted.config_id == config.config_id and head and head.ready)


def upgrades_enabled(plan: PlanBuilder[RayService]) -> bool:
    strategy = plan.owner.spec.upgrade_strategy
    return strategy != "None" if strategy else plan.policy.zero_downtime


def _build(
    plan: PlanBuilder[RayService], desired: Desired, name: str, capacity: Capacity | None, **more: object
) -> DesiredObject:
    params = {"name": name, "built_from": desired.cluster.model_dump_json(), **more}
    if capacity and capacity.percent < 100:
        params["capacity"] = capacity.model_dump(mode="json", exclude={"min_replicas"})
    if desired.cluster_from:
        return plan.build_unseen("service-cluster", "RayCluster", params, revision=desired.cluster_from)
    return plan.build("service-cluster", params)


def _update_in_place(plan: PlanBuilder[RayService], cluster: RayCluster, current: BuiltFrom, desired: Desired) -> None:
    if current == desired.cluster:
        return
    resize = [name for name, replicas in desired.cluster.replicas.items() if current.replicas.get(name) != replicas]
    updated = _build(plan, desired, cluster.name, Capacity.among(cluster.annotations), resize=resize)
    plan.do(updated.update(cluster, lane="cluster", because="the change needs no new cluster"))


def _adopt(plan: PlanBuilder[RayService], cluster: RayCluster, rollout: Rollout) -> None:
    """Records which revision the cluster stands for. Where the spec differs from that, it is applied like any edit."""
    service = plan.owner
    actual, desired = BuiltFrom.of(cluster), BuiltFrom.of(service)
    never_created = service.status.reported_pending.cluster_name not in ("", *(each.name for each in rollout.in_use))
    behind = bool(adoption.unobserved(service)) or never_created
    annotations = {}
    if cluster is not rollout.in_use[-1] or (cluster is rollout.pending and service.holds("RollbackInProgress")):
        revision = actual
    elif actual.can_become(desired):
        revision = actual if behind or actual.groups != desired.groups else desired
    elif (pending := _pending_edit(plan, cluster, behind=behind)) == "yes":
        revision = actual
    else:
        # The differences are taken for a webhook's, so the cluster counts as built from the spec.
        groups = desired.groups[: len(actual.groups)] if behind else desired.groups
        revision = (actual if behind else desired).model_copy(update={"base": desired.base, "groups": groups})
        if pending == "maybe":
            annotations[labels.UNCONFIRMED] = "true"
        else:
            plan.record_event(
                "AdoptedWithDifferences",
                f"{cluster.name} differs from spec.rayClusterConfig. It is adopted as it is; the next edit rolls out.",
                key=cluster.uid,
            )
    annotations[labels.BUILT_FROM] = revision.model_dump_json()
    if cluster is rollout.active:
        annotations[labels.PROMOTED_AT] = format_time(plan.now)
    plan.do(annotate(cluster, annotations, lane=f"adopt/{cluster.name}", because="it was made by another operator"))


def _pending_edit(plan: PlanBuilder[RayService], cluster: RayCluster, *, behind: bool) -> adoption.PendingEdit:
    """`behind` is whether the last operator had yet to act on some generation of the service."""
    service = plan.owner
    if behind:
        return adoption.pending_edit_of_cluster(plan.view, service, cluster)
    # With upgrades off, KubeRay reports the generation of an edit that it does not apply.
    ignored = service.generation > 1 and not upgrades_enabled(plan) and adoption.lacks_part_of_spec(cluster, service)
    return "yes" if ignored else "no"


def _report_unconfirmed(plan: PlanBuilder[RayService], cluster: RayCluster) -> None:
    if labels.UNCONFIRMED in cluster.annotations:
        plan.stall(
            "SpecUnconfirmed",
            f"an edit was made while no operator ran, and {cluster.name} has more than spec.rayClusterConfig "
            f"asks for. If a webhook added that, remove the annotation {labels.UNCONFIRMED} from the "
            "RayCluster. If the edit removed it, roll out by changing an annotation of the head's template.",
        )


def mark_active(plan: PlanBuilder[RayService], rollout: Rollout) -> None:
    """Someone else may have moved the traffic, even back to a cluster that was retiring."""
    if (cluster := rollout.active) is None or BuiltFrom.recorded_on(cluster) is None:
        return
    annotations: dict[str, str | None] = {labels.TRAFFIC: None} if labels.TRAFFIC in cluster.annotations else {}
    if labels.PROMOTED_AT not in cluster.annotations or labels.RETIRE_AT in cluster.annotations:
        annotations |= {labels.PROMOTED_AT: format_time(plan.now), labels.RETIRE_AT: None}
    if annotations:
        plan.do(annotate(cluster, annotations, lane=f"active/{cluster.name}", because="it has the traffic"))
