"""Work that waits in Ray for pods that do not come."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import CausalRole, ClusterContext, running_since
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.rules.drift import orphaned_pods
from rayledger_core.diagnosis.termination_impact import ongoing_terminations, series_of
from rayledger_core.diagnosis.termination_text import termination_claims, why_no_log
from rayledger_core.diagnosis.text import amounts, kubectl
from rayledger_core.kube.text import clock, sentence
from rayledger_core.ray.capacity import FROM_THE_NODE, PodCapacity, capacity_of, declared_capacity
from rayledger_core.ray.model import WorkerGroup
from rayledger_core.state.history.records import TerminationRecord

INFEASIBLE_DEMAND = IncidentKind("InfeasibleDemand", may_quote_logs=False)
AUTOSCALER_STALLED = IncidentKind("AutoscalerStalled")


PLACEMENT_SECONDS = 15
SCALE_UP_SECONDS = 120
# Ray finds these on a node for itself, or makes them up for placement groups.
_UNDECLARED = (*FROM_THE_NODE, "bundle")


@dataclass(frozen=True)
class ResourceDemand:
    who: str
    resources: dict[str, float]
    since: datetime
    app: str = ""
    """The Serve app, if the demand is for one of its replicas."""


@INFEASIBLE_DEMAND.cluster_rule(priority=270)
def infeasible_demand(cluster: ClusterContext) -> Findings:
    if _demands_unknown(cluster):
        yield Inconclusive(INFEASIBLE_DEMAND)
        return
    offers = [capacity_of(cluster.obj.spec.head)]
    offers += [capacity_of(group) for group in cluster.obj.spec.groups if group.max_replicas]
    for demand in _demands(cluster):
        if not any(offer.fits(demand.resources) for offer in offers):
            if cluster.timer.observed_for(demand.since, PLACEMENT_SECONDS):
                yield _no_pod_fits(cluster, demand, _shortfall(demand, offers))
        elif demand.app and _is_at_capacity(cluster, demand) and cluster.timer.passed(demand.since, SCALE_UP_SECONDS):
            yield _no_pod_fits(cluster, demand, "every pod that could hold it is full, and no more may be added")


@AUTOSCALER_STALLED.cluster_rule(priority=280)
def autoscaler_crashed(cluster: ClusterContext) -> Findings:
    ends = ongoing_terminations(cluster, AUTOSCALER_STALLED, _is_autoscaler_crash)
    if not (ends and cluster.head and cluster.head_up_since) or orphaned_pods(cluster):
        return
    end = ends[-1]
    stays_down = cluster.head.restart_policy == "Never"
    if not stays_down and len(series_of(cluster, end)) < 2 and not cluster.timer.one_shot:
        return
    yield Finding(
        kind=AUTOSCALER_STALLED,
        since=series_of(cluster, end)[0].at,
        summary=f"The autoscaler {'has exited' if stays_down else 'keeps exiting'} with code {end.exit_code}.",
        impact=(inferred(f"Cluster {cluster.name} neither grows nor shrinks.", end),),
        cause=termination_claims(cluster, end),
        stuck=(inferred("The head's restartPolicy is Never, so it stays down.", cluster.head),) if stays_down else (),
        ruled_out=("the head's Ray container, which runs",),
        not_allowed=why_no_log(cluster.owner.policy, cluster.log_tail(end)),
        remedy="Read the autoscaler's log. Until it is back, set the groups' replicas by hand.",
        command=kubectl("logs", end.pod, "-c autoscaler", *([] if stays_down else ["--previous"])),
        prevention="Let the head reach the API server, and give every group a CPU limit or num-cpus.",
        affected=(cluster.ref, end.pod),
    )


@AUTOSCALER_STALLED.cluster_rule(priority=290)
def autoscaler_idle(cluster: ClusterContext) -> Findings:
    if not cluster.obj.spec.autoscaling or cluster.head is None or orphaned_pods(cluster):
        return
    if _demands_unknown(cluster):
        yield Inconclusive(AUTOSCALER_STALLED, "idle")
        return
    if _is_scaling_up(cluster) or any(
        each.name == "autoscaler" and not each.running_since for each in cluster.head.containers
    ):
        return
    changes = [each.at for each in cluster.history.scalings] + list(filter(None, map(running_since, cluster.pods)))
    for demand in _demands(cluster):
        fitting = [each for each in _groups_that_can_grow(cluster) if capacity_of(each).fits(demand.resources)]
        declared = [each for each in fitting if declared_capacity(each).fits(demand.resources)]
        group = next(iter(declared or fitting), None)
        if group and cluster.timer.passed(since := max([demand.since, *changes]), SCALE_UP_SECONDS):
            size = f"group {group.name} stays at {group.replicas} of at most {group.max_replicas}"
            yield Finding(
                kind=AUTOSCALER_STALLED,
                detail="idle",
                role=cluster.role_of_apps([demand.app]) if demand.app else CausalRole.UNRELATED,
                since=since,
                summary=f"Work waits for {amounts(demand.resources)}, yet {size}.",
                impact=(seen(sentence(f"{demand.who} has waited since {clock(demand.since)}"), cluster.probe),),
                cause=(
                    seen(f"The work fits, yet {size}.", cluster.probe, cluster.obj),
                    inferred("The autoscaler is stuck."),
                )
                if declared
                else (
                    seen(f"The spec of group {group.name} does not declare all that the work needs.", cluster.obj),
                    inferred("Ray may detect the rest in a running pod, but its autoscaler goes by the spec."),
                ),
                unknown=("What blocks the autoscaler. See its log.",) if declared else (),
                remedy="Read the autoscaler's log. Until it moves again, raise the group's replicas by hand."
                if declared
                else "Declare the accelerators in the group's rayStartParams, as num-gpus or resources.",
                command=kubectl("logs", cluster.head.ref, "-c autoscaler --tail=50"),
                affected=(cluster.ref,),
            )


def _is_autoscaler_crash(end: TerminationRecord) -> bool:
    return end.container == "autoscaler" and end.reason != "OOMKilled"


def _no_pod_fits(cluster: ClusterContext, demand: ResourceDemand, shortfall: str) -> Finding:
    return Finding(
        kind=INFEASIBLE_DEMAND,
        role=cluster.role_of_apps([demand.app]) if demand.app else CausalRole.UNRELATED,
        since=demand.since,
        summary=sentence(f"{demand.who} needs {amounts(demand.resources)}, but {shortfall}"),
        impact=(seen(sentence(f"{demand.who} has waited since {clock(demand.since)}"), cluster.probe),),
        cause=(
            seen(sentence(f"It asks Ray for {amounts(demand.resources)}"), cluster.probe),
            inferred(sentence(f"By the cluster's spec, {shortfall}"), cluster.obj),
        ),
        stuck=(inferred("No pod is Pending, so more nodes would not help, and Ray waits for ever."),),
        remedy="Ask for less, or give the cluster a worker group whose pods have that much.",
        command=kubectl("edit", cluster.owner.ref),
        prevention="Run `rayledger check -f` on the manifest before applying it.",
        affected=(cluster.ref,),
    )


def _demands_unknown(cluster: ClusterContext) -> bool:
    return cluster.probe is None or (cluster.probe.answer.demands is None and cluster.probe.answer.serve is None)


def _demands(cluster: ClusterContext) -> Iterator[ResourceDemand]:
    for name, app in sorted(cluster.serve.apps.items()) if cluster.serve else ():
        short = cluster.history.apps[name].under_replicated_since if name in cluster.history.apps else None
        for deployment, each in sorted(app.deployments.items()):
            if short and each.running_replicas < each.target_replicas and _waits_for_room(cluster, each.resources):
                yield ResourceDemand(
                    f'a replica of {deployment} in app "{name}"', _declarable(each.resources), short.at, name
                )
    if cluster.probe and (demanding := cluster.history.demand_since):
        for demand in cluster.probe.answer.demands or ():
            if resources := _declarable(demand.resources):
                yield ResourceDemand("a task or actor", resources, demanding.at)


def _waits_for_room(cluster: ClusterContext, resources: dict[str, float]) -> bool:
    """A replica that is loading its model has been placed, and is no longer among Ray's demands."""
    demands = cluster.probe.answer.demands if cluster.probe else None
    if demands and any(_declarable(each.resources) == _declarable(resources) for each in demands):
        return bool(_declarable(resources))
    groups = (cluster.obj.spec.head, *cluster.obj.spec.groups)
    return not any(capacity_of(group).fits(_declarable(resources)) for group in groups)


def _declarable(resources: dict[str, float]) -> dict[str, float]:
    kept = (name for name in resources if not name.startswith(_UNDECLARED) and "_group_" not in name)
    return {name: resources[name] for name in kept if resources[name] > 0}


def _shortfall(demand: ResourceDemand, offers: list[PodCapacity]) -> str:
    for name, amount in sorted(demand.resources.items()):
        if (most := max(offer.has(name) for offer in offers)) < amount:
            return f"the largest pod has {amounts({name: most})}" if most else f"no pod has any {name}"
    return "no one pod has all of that"


def _groups_that_can_grow(cluster: ClusterContext) -> list[WorkerGroup]:
    groups = cluster.obj.spec.groups if cluster.obj.spec.autoscaling else []
    return [group for group in groups if group.replicas < group.max_replicas and not group.suspended]


def _is_scaling_up(cluster: ClusterContext) -> bool:
    return sum(bool(running_since(pod)) for pod in cluster.workers) < cluster.obj.spec.wanted_workers


def _is_at_capacity(cluster: ClusterContext, demand: ResourceDemand) -> bool:
    return not _is_scaling_up(cluster) and not any(
        capacity_of(group).fits(demand.resources) for group in _groups_that_can_grow(cluster)
    )
