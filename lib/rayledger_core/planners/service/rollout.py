"""Gives the service a cluster that matches its spec, and retires the others."""

from datetime import timedelta

from rayledger_core.builders.recipes import BUILT_FROM
from rayledger_core.planners import adoption
from rayledger_core.planners.plan_builder import PlanBuilder, annotate
from rayledger_core.planners.service.roles import PROMOTED_AT, RETIRE_AT, Revision, Rollout, named_pending, selected_by
from rayledger_core.planners.service.traffic import endpoints
from rayledger_core.ray import labels, specs
from rayledger_core.ray.keyed_digests import same_key
from rayledger_core.state import KubeObject
from rayledger_core.state.objects import format_time, parse_time
from rayledger_proto.actions import Create, Update

DELETION_DELAY_SECONDS = 60


def plan(draft: PlanBuilder, roles: Rollout) -> tuple[Rollout, KubeObject | None]:
    """Returns the roles as they will be, and the cluster that the spec describes, if it exists."""
    wanted = Revision.of(draft.owner)
    if not all(same_key(draft.owner.fingerprints, cluster.fingerprints) for cluster in roles.in_use):
        draft.wait("MaskingKeyChanged", "the service and its cluster were observed under different masking keys")
        return roles, None
    if unmarked := [cluster for cluster in roles.in_use if Revision.recorded_on(cluster) is None]:
        for cluster in unmarked:
            _adopt(draft, cluster, roles)
        return roles, None
    for cluster in roles.in_use:
        built_from = Revision.recorded_on(cluster)
        if built_from and built_from.can_become(wanted):
            _update_in_place(draft, cluster, built_from, wanted)
            if labels.UNCONFIRMED in cluster.annotations:
                draft.stall(
                    "SpecUnconfirmed",
                    f"an edit was made while no operator ran, and {cluster.name} has more than spec.rayClusterConfig "
                    f"asks for. If a webhook added that, remove the annotation {labels.UNCONFIRMED} from the "
                    "RayCluster. If the edit removed it, roll out by changing an annotation of the head's template.",
                )
            return roles.without_pending() if cluster is roles.active else roles, cluster
    if roles.active and not _upgrades(draft):
        draft.stall(
            "SpecNotApplied",
            "spec.rayClusterConfig has changed in a way that needs a new cluster, and the upgrade strategy is None; "
            "set spec.upgradeStrategy.type to NewCluster, or delete the RayCluster",
        )
        return roles.without_pending(), roles.active
    _create(draft, wanted, "its cluster config changed" if roles.in_use else "it has no cluster")
    return roles.without_pending(), None


def _upgrades(draft: PlanBuilder) -> bool:
    strategy = specs.string(draft.owner.spec, "upgradeStrategy", "type")
    return strategy != "None" if strategy else draft.policy.zero_downtime


def _adopt(draft: PlanBuilder, cluster: KubeObject, roles: Rollout) -> None:
    """Records which spec the cluster stands for. Whatever the service's differs in is then applied as any edit is."""
    own, wanted = Revision.of(cluster), Revision.of(draft.owner)
    annotations, overtaken = {}, _has_unapplied_generation(draft.owner, roles)
    if cluster is not roles.in_use[-1]:
        built_from = own
    elif own.can_become(wanted):
        built_from = own if overtaken or own.groups != wanted.groups else wanted
    elif (pending := _pending_edit(draft, cluster, overtaken=overtaken)) == "yes":
        built_from = own
    else:
        rest = own if overtaken else wanted
        groups = wanted.groups[: len(own.groups)] if overtaken else wanted.groups
        built_from = rest.model_copy(update={"base": wanted.base, "groups": groups})
        if pending == "maybe":
            annotations[labels.UNCONFIRMED] = "true"
        else:
            message = (
                f"{cluster.name} differs from spec.rayClusterConfig. It is adopted as it is; the next edit rolls out."
            )
            draft.announce("AdoptedWithDifferences", message, key=cluster.uid)
    annotations[BUILT_FROM] = built_from.model_dump_json()
    if cluster is roles.active:
        annotations[PROMOTED_AT] = format_time(draft.now)
    draft.do(annotate(cluster, annotations, lane=f"adopt/{cluster.name}", because="it was made by another operator"))


def _has_unapplied_generation(service: KubeObject, roles: Rollout) -> bool:
    never_made = named_pending(service) not in ("", *(cluster.name for cluster in roles.in_use))
    return bool(adoption.unobserved(service)) or never_made


def _pending_edit(draft: PlanBuilder, cluster: KubeObject, *, overtaken: bool) -> adoption.Pending:
    if overtaken:
        return adoption.for_cluster(draft.view, draft.owner, cluster)
    # With upgrades off, KubeRay reports the generation of an edit that it does not apply.
    ignored = draft.owner.generation > 1 and not _upgrades(draft) and adoption.contradicts(draft.owner, cluster)
    return "yes" if ignored else "no"


def mark_active(draft: PlanBuilder, roles: Rollout) -> None:
    """Someone else may have moved the traffic, even back to a cluster that was retiring."""
    if (cluster := roles.active) is None or Revision.recorded_on(cluster) is None:
        return
    if PROMOTED_AT not in cluster.annotations or RETIRE_AT in cluster.annotations:
        marks = {PROMOTED_AT: format_time(draft.now), RETIRE_AT: None}
        draft.do(annotate(cluster, marks, lane=f"active/{cluster.name}", because="it has the traffic"))


def _may_have_served(draft: PlanBuilder, cluster: KubeObject, roles: Rollout) -> bool:
    """The traffic may have come and gone while we were away. A new cluster that is given up is the newest."""
    marked = PROMOTED_AT in cluster.annotations or RETIRE_AT in cluster.annotations
    reported = specs.string(draft.owner.status, "activeServiceStatus", "rayClusterName") == cluster.name
    succeeded = roles.active is not None and cluster.created < roles.active.created
    return marked or reported or succeeded or BUILT_FROM not in cluster.annotations


def _create(draft: PlanBuilder, wanted: Revision, because: str) -> None:
    params = {"name": f"{draft.owner.name}-{draft.suffix('cluster')}", "built_from": wanted.model_dump_json()}
    recipe, cluster = draft.recipe("service-cluster", params)
    draft.do(Create(lane="cluster", noun="RayCluster", because=because, target=draft.ref(cluster), recipe=recipe))


def _update_in_place(draft: PlanBuilder, cluster: KubeObject, built_from: Revision, wanted: Revision) -> None:
    if built_from == wanted:
        return
    resize = [name for name, replicas in wanted.replicas.items() if built_from.replicas.get(name) != replicas]
    params = {"name": cluster.name, "built_from": wanted.model_dump_json(), "resize": resize}
    recipe, _ = draft.recipe("service-cluster", params)
    because = "the change needs no new cluster"
    draft.do(Update(lane="cluster", noun="RayCluster", because=because, target=cluster.ref, recipe=recipe))


def retire(draft: PlanBuilder, roles: Rollout) -> None:
    """The deadline is kept on the cluster, so a restart neither resets nor shortens it."""
    service = draft.owner
    selected = {selected_by(each): each for each in draft.view.objects.children(service, "Service")}
    for cluster in roles.others:
        lane, deadline = f"retire/{cluster.name}", parse_time(cluster.annotations.get(RETIRE_AT))
        if cluster.name not in selected and not _may_have_served(draft, cluster, roles):
            draft.delete(lane, "RayCluster", "it is no longer wanted, and has never served", [cluster])
        elif deadline is None:
            delay = specs.integer(service.spec, "rayClusterDeletionDelaySeconds", default=DELETION_DELAY_SECONDS)
            # Rounded up, since the annotation holds whole seconds.
            annotations = {RETIRE_AT: format_time(draft.now + timedelta(seconds=max(0, delay) + 1))}
            draft.do(annotate(cluster, annotations, lane=lane, because="another cluster has taken its place"))
        elif not draft.due(deadline):
            continue
        elif cluster.name in selected:
            draft.wait("RetirementHeld", f"{cluster.name} is kept while {selected[cluster.name].ref} selects it")
        elif roles.active and not endpoints(draft.view, service):
            draft.wait("RetirementHeld", f"{cluster.name} is kept until {roles.active.name} has an endpoint")
        else:
            draft.delete(lane, "RayCluster", "it was replaced, and its deletion delay has run", [cluster])
