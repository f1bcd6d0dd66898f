"""Work that waits in Ray for resources that the cluster cannot have."""

import math
from dataclasses import replace

from rayledger_core.causes.pod_settings import groups_of
from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import CausalRole, ClusterContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.resource_demands import (
    ResourceDemand,
    bundles_of,
    demands_of,
    demands_unknown,
    groups_that_can_grow,
    is_scaling_up,
    last_resize,
    offers_of,
)
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.kube.text import clock, counted, sentence, some
from rayledger_core.ray.capacity import PodCapacity, capacity_of
from rayledger_core.ray.model.cluster import MAX_REPLICAS
from rayledger_core.ray.placement import Bundle, Offer, amounts, shortfall, total_of
from rayledger_core.ray.resources import driver_resources
from rayledger_proto.incidents import Claim

INFEASIBLE_DEMAND = IncidentKind("InfeasibleDemand", explains=("JobNotStarting",), may_quote_logs=False)


PLACEMENT_SECONDS = 15
FULL_SECONDS = 90
GROUPS_SHOWN = 4
_PARAMS = {"CPU": "num-cpus", "GPU": "num-gpus", "memory": "memory"}
_WHERE_ASKED = {
    "replica": "in the deployment's ray_actor_options",
    "placement group": "with fewer or smaller bundles",
    "actor": "in the code",
    "task": "in the code",
}


@INFEASIBLE_DEMAND.cluster_rule(priority=270)
def infeasible_demand(cluster: ClusterContext) -> Findings:
    if demands_unknown(cluster):
        yield Inconclusive(INFEASIBLE_DEMAND)
        return
    demands = demands_of(cluster)
    found = [finding for check in (_never_fits, _full) for each in demands if (finding := check(cluster, each))]
    yield from sorted(found, key=lambda each: (each.severity == "info", each.role == CausalRole.UNRELATED))[:1]


def _never_fits(cluster: ClusterContext, demand: ResourceDemand) -> Finding | None:
    lacking = shortfall(demand.bundles, demand.strategy, offers_of(cluster))
    if not (lacking and cluster.timer.observed_for(demand.since, PLACEMENT_SECONDS)):
        return None
    clues = [inferred(sentence(f"By the cluster's spec, {lacking}"), cluster.obj), *_what_groups_offer(cluster, demand)]
    more, spec = _how_to_get_more(cluster, demand), cluster.obj.spec
    fixed_size = spec.groups and not spec.autoscaling
    if fixed_size and not shortfall(demand.bundles, demand.strategy, offers_of(cluster, at_maximum=True)):
        clues.append(seen("enableInTreeAutoscaling is off, so no group grows beyond its replicas.", cluster.obj))
        more += ", or set enableInTreeAutoscaling: true"
    finding = _finding(cluster, demand, lacking, clues, f"{_ask_for_less(demand)}, or {more}.")
    checkable = demand.of == "replica" or demand.who == "the job's driver"
    return replace(
        finding,
        stuck=(inferred("More Kubernetes nodes would not help, and Ray waits for ever."),),
        prevention="Run `rayledger check -f` on the manifest before applying it." if checkable else "",
    )


def _full(cluster: ClusterContext, demand: ResourceDemand) -> Finding | None:
    growing = [capacity_of(group) for group in groups_that_can_grow(cluster)]
    if is_scaling_up(cluster) or any(pod.fits(each.resources) for pod in growing for each in demand.bundles):
        return None
    if not cluster.timer.passed(max(demand.since, last_resize(cluster)), FULL_SECONDS):
        return None
    if limit := _replicas_per_pod(cluster, demand):
        return _finding(cluster, demand, limit, [], "Raise max_replicas_per_node, run fewer replicas, or add workers.")
    if _has_room(cluster, demand) and demand.pinned_to:
        but = f"it also asks for {some(demand.pinned_to)}, which no pod with room has"
        return _finding(cluster, demand, but, [], "Take that out of the code, or add a worker group that has it.")
    if _has_room(cluster, demand):
        clue = inferred("A label selector, accelerator type or node affinity may rule those pods out.")
        remedy = "Check the scheduling constraints of that work against the pods' labels."
        finding = _finding(cluster, demand, "Ray does not place it, though a pod has that much free", [clue], remedy)
        return replace(finding, severity="info") if demand.of == "task" else finding
    finding = _finding(
        cluster,
        demand,
        "the cluster is too full for it, and no more pods may be added",
        _holders(cluster, demand),
        f"{_ask_for_less(demand)}, free what other work holds, or {_how_to_get_more(cluster, demand)}.",
    )
    return replace(finding, severity="info") if _is_queue(cluster, demand) else finding


def _how_to_get_more(cluster: ClusterContext, demand: ResourceDemand) -> str:
    spec = cluster.obj.spec
    for group in spec.groups:
        if not shortfall(demand.bundles, demand.strategy, [Offer(capacity_of(group), MAX_REPLICAS)]):
            size = "maxReplicas" if spec.autoscaling else "replicas, within its maxReplicas"
            return (
                f"resume worker group {group.name}"
                if group.suspended
                else f"add workers: raise group {group.name}'s {size}"
            )
    return "give the cluster a worker group whose pods have that much"


def _ask_for_less(demand: ResourceDemand) -> str:
    if demand.who == "the job's driver":
        return "Ask for less in spec.entrypointNumCpus, entrypointNumGpus or entrypointResources"
    return f"Ask for less {_WHERE_ASKED[demand.of]}"


def _is_queue(cluster: ClusterContext, demand: ResourceDemand) -> bool:
    """Whether it only waits its turn behind work of its own kind, as tasks and the trials of a search do."""
    placed = [each.item for each in cluster.inspection.placement_groups if each.item.state == "CREATED"]
    if demand.of == "placement group":
        return not demand.app and any(bundles_of(each) == demand.bundles and not each.detached for each in placed)
    if demand.of != "task":
        return False
    reserved = total_of([bundle for each in placed for bundle in bundles_of(each)] or _running_replicas(cluster))
    for name, amount in driver_resources(cluster.owner.obj.job_spec).items():
        reserved[name] = reserved.get(name, 0) + amount
    offers = offers_of(cluster)
    return all(
        sum(offer.pod.has(name) * offer.pods for offer in offers) - reserved.get(name, 0) >= amount
        for name, amount in total_of(demand.bundles).items()
    )


def _has_room(cluster: ClusterContext, demand: ResourceDemand) -> bool:
    """What a placement group reserves may be shown as unused."""
    capacity = cluster.inspection.capacity
    if not (capacity and capacity.item.nodes) or cluster.inspection.placement_groups:
        return False
    free = ({name: most - node.used.get(name, 0) for name, most in node.total.items()} for node in capacity.item.nodes)
    return not shortfall(demand.bundles, demand.strategy, [Offer(PodCapacity(each), 1) for each in free])


def _replicas_per_pod(cluster: ClusterContext, demand: ResourceDemand) -> str:
    serve, app = cluster.inspection.serve, cluster.serve.apps.get(demand.app) if cluster.serve else None
    pods = sum(offer.pods for offer in offers_of(cluster) if offer.pod.fits(total_of(demand.bundles)))
    for each in serve.item.deployments if serve and app else ():
        state = app.deployments.get(each.name) if app and each.app == demand.app else None
        if state and each.max_replicas_per_node and each.max_replicas_per_node * pods < state.target_replicas:
            return (
                f"max_replicas_per_node is {each.max_replicas_per_node}, and the cluster can have only "
                f"{counted(pods, 'pod')} for {counted(state.target_replicas, 'replica')}"
            )
    return ""


def _holders(cluster: ClusterContext, demand: ResourceDemand) -> list[Claim]:
    inside, wanted, job = cluster.inspection, total_of(demand.bundles), cluster.owner.job
    claims = []

    def of_interest(resources: dict[str, float]) -> str:
        return amounts({name: amount for name, amount in resources.items() if name in wanted})

    if inside.capacity and (total := of_interest(inside.capacity.item.total)):
        claims.append(seen(f"The cluster has {total} in all.", inside.capacity))
    placed = [each for each in inside.placement_groups if each.item.state == "CREATED"]
    if reserved := of_interest(total_of([bundle for each in placed for bundle in bundles_of(each.item)])):
        detached = " Some are detached, and outlive their job." * any(each.item.detached for each in placed)
        claims.append(seen(f"Placement groups reserve {reserved}, which no other work may use.{detached}", *placed[:3]))
    if job and job.status.job_status == "RUNNING" and (held := of_interest(driver_resources(job.spec))):
        claims.append(seen(f"The job's driver holds {held} for as long as it runs (spec.entrypointNumCpus).", job))
    if held := of_interest(total_of(_running_replicas(cluster))):
        claims.append(seen(f"Serve's running replicas hold {held}.", cluster.probe))
    return [*claims, inferred("Tasks give their resources back when they end, but actors keep theirs while they live.")]


def _running_replicas(cluster: ClusterContext) -> list[Bundle]:
    apps = cluster.serve.apps.values() if cluster.serve else ()
    deployments = (each for app in apps for each in app.deployments.values())
    return [Bundle(each.resources, each.running_replicas) for each in deployments if each.running_replicas]


def _what_groups_offer(cluster: ClusterContext, demand: ResourceDemand) -> list[Claim]:
    spec, wanted, parts = cluster.obj.spec, total_of(demand.bundles), []
    for group in groups_of(spec, cluster.owner.ref.kind):
        has = {name: amount for name in wanted if math.isfinite(amount := capacity_of(group.spec).has(name))}
        given = sorted({_PARAMS.get(name, "resources") for name in has} & group.spec.start_params.keys())
        part = f"{group.name} has {amounts(has)}" + (f" ({some(given)} in rayStartParams)" if given else "")
        if worker := spec.groups_by_name.get(group.worker_group):
            size = f"maxReplicas {worker.max_replicas}" if spec.autoscaling else f"replicas {worker.wanted_replicas}"
            part += f" in each pod, {'and is suspended' if worker.suspended else f'with {size}'}"
        parts += [part] if has else []
    alone = "" if spec.groups else ", and there is no worker group"
    return [seen(sentence(some(parts, GROUPS_SHOWN, "; ") + alone), cluster.obj)] if parts else []


def _finding(cluster: ClusterContext, demand: ResourceDemand, but: str, clues: list[Claim], remedy: str) -> Finding:
    return Finding(
        kind=INFEASIBLE_DEMAND,
        role=cluster.role_of_apps([demand.app]) if demand.app else CausalRole.UNRELATED,
        since=demand.since,
        summary=sentence(f"{demand.who} needs {demand.needs}, but {but}"),
        impact=(seen(sentence(f"{demand.who} has waited since {clock(demand.since)}"), cluster.probe),),
        cause=(seen(sentence(f"It asks Ray for {demand.needs}"), cluster.probe, demand.evidence), *clues),
        remedy=remedy,
        # An edit of a RayJob does not reach the cluster that it already has.
        command=kubectl("edit", cluster.ref if cluster.owner.job else cluster.owner.ref),
        affected=(cluster.ref,),
    )
