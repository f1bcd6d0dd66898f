"""Gives the service a cluster that matches its spec, and retires the others."""

from datetime import timedelta

from rayledger_core import specs
from rayledger_core.planners.draft import Draft, annotate
from rayledger_core.planners.service.roles import PROMOTED_AT, RETIRE_AT, BuiltFrom, Roles, selected_by
from rayledger_core.planners.service.traffic import endpoints
from rayledger_core.recipes import BUILT_FROM
from rayledger_core.view import Seen
from rayledger_core.view.objects import format_time, parse_time
from rayledger_proto.actions import Create, Update

DELETION_DELAY_SECONDS = 60


def plan(draft: Draft, roles: Roles) -> tuple[Roles, Seen | None]:
    """Returns the roles as they will be, and the cluster that the spec describes, if it exists."""
    wanted = BuiltFrom.of(draft.owner)
    if unmarked := [cluster for cluster in roles.in_use if BuiltFrom.recorded_on(cluster) is None]:
        for cluster in unmarked:
            _adopt(draft, cluster, wanted if cluster is roles.in_use[-1] else BuiltFrom.of(cluster), roles)
        return roles, None
    for cluster in roles.in_use:
        built_from = BuiltFrom.recorded_on(cluster)
        if built_from and built_from.can_become(wanted):
            _update_in_place(draft, cluster, built_from, wanted)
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


def _upgrades(draft: Draft) -> bool:
    strategy = specs.string(draft.owner.spec, "upgradeStrategy", "type")
    return strategy != "None" if strategy else draft.policy.zero_downtime


def _adopt(draft: Draft, cluster: Seen, built_from: BuiltFrom, roles: Roles) -> None:
    """A difference starts no rollout, since a webhook may be what made it."""
    if not BuiltFrom.of(cluster).can_become(built_from):
        message = f"{cluster.name} differs from spec.rayClusterConfig. It is adopted as it is; the next edit rolls out."
        draft.announce("AdoptedWithDifferences", message, key=cluster.uid)
    annotations = {BUILT_FROM: built_from.model_dump_json()}
    if cluster is roles.active:
        annotations[PROMOTED_AT] = format_time(draft.now)
    draft.do(annotate(cluster, annotations, lane=f"adopt/{cluster.name}", because="it was made by another operator"))


def _create(draft: Draft, wanted: BuiltFrom, because: str) -> None:
    params = {"name": f"{draft.owner.name}-{draft.suffix('cluster')}", "built_from": wanted.model_dump_json()}
    recipe, cluster = draft.recipe("service-cluster", params)
    draft.do(Create(lane="cluster", noun="RayCluster", because=because, target=draft.ref(cluster), recipe=recipe))


def _update_in_place(draft: Draft, cluster: Seen, built_from: BuiltFrom, wanted: BuiltFrom) -> None:
    if built_from == wanted:
        return
    resize = [name for name, replicas in wanted.replicas.items() if built_from.replicas.get(name) != replicas]
    params = {"name": cluster.name, "built_from": wanted.model_dump_json(), "resize": resize}
    recipe, _ = draft.recipe("service-cluster", params)
    because = "the change needs no new cluster"
    draft.do(Update(lane="cluster", noun="RayCluster", because=because, target=cluster.ref, recipe=recipe))


def retire(draft: Draft, roles: Roles) -> None:
    """The deadline is kept on the cluster, so a restart neither resets nor shortens it."""
    service = draft.owner
    selected = {selected_by(each): each for each in draft.view.objects.children(service, "Service")}
    for cluster in roles.others:
        lane, deadline = f"retire/{cluster.name}", parse_time(cluster.annotations.get(RETIRE_AT))
        if BUILT_FROM in cluster.annotations and PROMOTED_AT not in cluster.annotations:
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
