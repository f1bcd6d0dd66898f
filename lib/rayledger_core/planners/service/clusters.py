"""Gives the service a cluster that matches its spec."""

from rayledger_core.kube.timestamps import format_time
from rayledger_core.planners import adoption
from rayledger_core.planners.plan_builder import PlanBuilder, annotate
from rayledger_core.ray import labels
from rayledger_core.ray.keyed_digests import same_key
from rayledger_core.state import RayCluster, RayService
from rayledger_core.state.rollout import BuiltFrom, Rollout


def reconcile(plan: PlanBuilder[RayService], rollout: Rollout) -> tuple[Rollout, RayCluster | None]:
    """Returns the rollout as it is to be, and the cluster that the spec describes, if that exists."""
    if not all(same_key(plan.owner.fingerprints, cluster.fingerprints) for cluster in rollout.in_use):
        plan.wait("MaskingKeyChanged", "the service and its cluster were observed under different masking keys")
        return rollout, None
    revisions = {cluster: BuiltFrom.recorded_on(cluster) for cluster in rollout.in_use}
    if unadopted := [cluster for cluster, revision in revisions.items() if revision is None]:
        for cluster in unadopted:
            _adopt(plan, cluster, rollout)
        return rollout, None
    desired = BuiltFrom.of(plan.owner)
    for cluster, revision in revisions.items():
        if revision and revision.can_become(desired):
            _update_in_place(plan, cluster, revision, desired)
            _report_unconfirmed(plan, cluster)
            return rollout.without_pending() if cluster is rollout.active else rollout, cluster
    if rollout.active and not _upgrades_enabled(plan):
        plan.stall(
            "SpecNotApplied",
            "spec.rayClusterConfig has changed in a way that needs a new cluster, and the upgrade strategy is None; "
            "set spec.upgradeStrategy.type to NewCluster, or delete the RayCluster",
        )
        return rollout.without_pending(), rollout.active
    _create(plan, desired, "its cluster config changed" if rollout.in_use else "it has no cluster")
    return rollout.without_pending(), None


def _upgrades_enabled(plan: PlanBuilder[RayService]) -> bool:
    strategy = plan.owner.spec.upgrade_strategy
    return strategy != "None" if strategy else plan.policy.zero_downtime


def _create(plan: PlanBuilder[RayService], desired: BuiltFrom, because: str) -> None:
    params = {"name": f"{plan.owner.name}-{plan.name_suffix('cluster')}", "built_from": desired.model_dump_json()}
    plan.do(plan.build("service-cluster", params).create(lane="cluster", noun="RayCluster", because=because))


def _update_in_place(
    plan: PlanBuilder[RayService], cluster: RayCluster, current: BuiltFrom, desired: BuiltFrom
) -> None:
    if current == desired:
        return
    resize = [name for name, replicas in desired.replicas.items() if current.replicas.get(name) != replicas]
    params = {"name": cluster.name, "built_from": desired.model_dump_json(), "resize": resize}
    because = "the change needs no new cluster"
    plan.do(plan.build("service-cluster", params).update(cluster, lane="cluster", because=because))


def _adopt(plan: PlanBuilder[RayService], cluster: RayCluster, rollout: Rollout) -> None:
    """Records which revision the cluster stands for. Where the spec differs from that, it is applied like any edit."""
    service = plan.owner
    actual, desired = BuiltFrom.of(cluster), BuiltFrom.of(service)
    never_created = service.status.reported_pending.cluster_name not in ("", *(each.name for each in rollout.in_use))
    behind = bool(adoption.unobserved(service)) or never_created
    annotations = {}
    if cluster is not rollout.in_use[-1]:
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
    ignored = service.generation > 1 and not _upgrades_enabled(plan) and adoption.lacks_part_of_spec(cluster, service)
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
    if labels.PROMOTED_AT not in cluster.annotations or labels.RETIRE_AT in cluster.annotations:
        annotations = {labels.PROMOTED_AT: format_time(plan.now), labels.RETIRE_AT: None}
        plan.do(annotate(cluster, annotations, lane=f"active/{cluster.name}", because="it has the traffic"))
