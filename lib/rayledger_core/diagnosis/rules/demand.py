"""Work that waits in Ray for pods that do not come."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from rayledger_core.diagnosis import termination_impact, termination_text
from rayledger_core.diagnosis.context import ClusterContext, running_since
from rayledger_core.diagnosis.findings import CausalRole, Finding, Findings, Inconclusive, inferred, seen
from rayledger_core.diagnosis.rules.drift import orphans
from rayledger_core.diagnosis.text import amounts, clock, kubectl, sentence
from rayledger_core.ray import specs
from rayledger_core.ray.capacity import FROM_THE_NODE, Offer, declared_by, offer_of

PLACED = 15
SCALES = 120
# Ray finds these on a node for itself, or makes them up for placement groups.
_UNDECLARED = (*FROM_THE_NODE, "bundle")


@dataclass(frozen=True)
class ResourceDemand:
    who: str
    resources: dict[str, float]
    since: datetime
    app: str = ""
    """If it is a Serve replica."""


def infeasible(site: ClusterContext) -> Findings:
    if _blind(site):
        yield Inconclusive("InfeasibleDemand")
        return
    offers = [offer_of(specs.head(site.cluster.spec))]
    offers += [offer_of(group.spec) for group in specs.groups(site.cluster.spec) if group.max_replicas]
    for want in _wants(site):
        if not any(offer.fits(want.resources) for offer in offers):
            if site.timer.watched(want.since, PLACED):
                yield _no_pod_fits(site, want, _shortfall(want, offers))
        elif want.app and _full(site, want) and site.timer.passed(want.since, SCALES):
            yield _no_pod_fits(site, want, "every pod that could hold it is full, and no more may be added")


def autoscaler_crashed(site: ClusterContext) -> Findings:
    own = (
        each
        for each in termination_impact.own_deaths(site)
        if each.container == "autoscaler" and each.reason != "OOMKilled"
    )
    deaths = [each for each in own if termination_impact.unsettled(site, each, "AutoscalerStalled")]
    if not (deaths and site.head and site.head_up_since) or orphans(site):
        return
    death = deaths[-1]
    for_good = site.head.restart_policy == "Never"
    if not for_good and len(termination_impact.run_of(site, death)) < 2 and not site.timer.glance:
        return
    yield Finding(
        kind="AutoscalerStalled",
        since=termination_impact.run_of(site, death)[0].at,
        summary=f"The autoscaler {'has exited' if for_good else 'keeps exiting'} with code {death.exit_code}.",
        impact=(inferred(f"Cluster {site.cluster.name} neither grows nor shrinks.", death),),
        cause=termination_text.account(site, death),
        stuck=(inferred("The head's restartPolicy is Never, so it stays down.", site.head),) if for_good else (),
        ruled_out=("the head's Ray container, which runs",),
        not_allowed=termination_text.missing_log(site.case.policy, site.last_words(death)),
        remedy="Read the autoscaler's log. Until it is back, set the groups' replicas by hand.",
        command=kubectl("logs", death.pod, "-c autoscaler", *([] if for_good else ["--previous"])),
        prevention="Let the head reach the API server, and give every group a CPU limit or num-cpus.",
        affected=(site.cluster.ref, death.pod),
    )


def autoscaler_idle(site: ClusterContext) -> Findings:
    if not specs.autoscaling(site.cluster.spec) or site.head is None or orphans(site):
        return
    if _blind(site):
        yield Inconclusive("AutoscalerStalled", "idle")
        return
    if _growing(site) or any(each.name == "autoscaler" and not each.running_since for each in site.head.containers):
        return
    moves = [each.at for each in site.history.scalings] + list(filter(None, map(running_since, site.pods)))
    for want in _wants(site):
        fitting = [each for each in _with_room(site) if offer_of(each.spec).fits(want.resources)]
        declared = [each for each in fitting if declared_by(each.spec).fits(want.resources)]
        group = next(iter(declared or fitting), None)
        if group and site.timer.passed(since := max([want.since, *moves]), SCALES):
            size = f"group {group.name} stays at {group.replicas} of at most {group.max_replicas}"
            yield Finding(
                kind="AutoscalerStalled",
                detail="idle",
                part=site.part_of([want.app]) if want.app else CausalRole.ASIDE,
                since=since,
                summary=f"Work waits for {amounts(want.resources)}, yet {size}.",
                impact=(seen(sentence(f"{want.who} has waited since {clock(want.since)}"), site.probe),),
                cause=(
                    seen(f"The work fits, yet {size}.", site.probe, site.cluster),
                    inferred("The autoscaler is stuck."),
                )
                if declared
                else (
                    seen(f"The spec of group {group.name} does not declare all that the work needs.", site.cluster),
                    inferred("Ray may detect the rest in a running pod, but its autoscaler goes by the spec."),
                ),
                unknown=("What holds it up. Its log says.",) if declared else (),
                remedy="Read the autoscaler's log. Until it moves again, raise the group's replicas by hand."
                if declared
                else "Declare the accelerators in the group's rayStartParams, as num-gpus or resources.",
                command=kubectl("logs", site.head.ref, "-c autoscaler --tail=50"),
                affected=(site.cluster.ref,),
            )


def _no_pod_fits(site: ClusterContext, want: ResourceDemand, shortfall: str) -> Finding:
    return Finding(
        kind="InfeasibleDemand",
        part=site.part_of([want.app]) if want.app else CausalRole.ASIDE,
        since=want.since,
        summary=sentence(f"{want.who} needs {amounts(want.resources)}, but {shortfall}"),
        impact=(seen(sentence(f"{want.who} has waited since {clock(want.since)}"), site.probe),),
        cause=(
            seen(sentence(f"It asks Ray for {amounts(want.resources)}"), site.probe),
            inferred(sentence(f"By the cluster's spec, {shortfall}"), site.cluster),
        ),
        stuck=(inferred("No pod is Pending, so more nodes would not help, and Ray waits for ever."),),
        remedy="Ask for less, or give the cluster a worker group whose pods have that much.",
        command=kubectl("edit", site.case.owner.ref),
        prevention="Run `rayledger check -f` on the manifest before applying it.",
        affected=(site.cluster.ref,),
    )


def _blind(site: ClusterContext) -> bool:
    return site.probe is None or (site.probe.answer.demands is None and site.probe.answer.serve is None)


def _wants(site: ClusterContext) -> Iterator[ResourceDemand]:
    for name, app in sorted(site.serve.apps.items()) if site.serve else ():
        short = site.history.apps[name].short if name in site.history.apps else None
        for deployment, each in sorted(app.deployments.items()):
            if short and each.running_replicas < each.target_replicas and _waits_for_room(site, each.resources):
                yield ResourceDemand(
                    f'a replica of {deployment} in app "{name}"', _stated(each.resources), short.at, name
                )
    if site.probe and (demanding := site.history.demanding):
        for demand in site.probe.answer.demands or ():
            if resources := _stated(demand.resources):
                yield ResourceDemand("a task or actor", resources, demanding.at)


def _waits_for_room(site: ClusterContext, resources: dict[str, float]) -> bool:
    """A replica that is loading its model has been placed, and is no longer among Ray's demands."""
    demands = site.probe.answer.demands if site.probe else None
    if demands and any(_stated(each.resources) == _stated(resources) for each in demands):
        return bool(_stated(resources))
    want = ResourceDemand("", _stated(resources), site.cluster.created)
    groups = (specs.head(site.cluster.spec), *(group.spec for group in specs.groups(site.cluster.spec)))
    return not any(offer_of(group).fits(want.resources) for group in groups)


def _stated(resources: dict[str, float]) -> dict[str, float]:
    kept = (name for name in resources if not name.startswith(_UNDECLARED) and "_group_" not in name)
    return {name: resources[name] for name in kept if resources[name] > 0}


def _shortfall(want: ResourceDemand, offers: list[Offer]) -> str:
    for name, amount in sorted(want.resources.items()):
        if (most := max(offer.has(name) for offer in offers)) < amount:
            return f"the largest pod has {amounts({name: most})}" if most else f"no pod has any {name}"
    return "no one pod has all of that"


def _with_room(site: ClusterContext) -> list[specs.Group]:
    groups = specs.groups(site.cluster.spec) if specs.autoscaling(site.cluster.spec) else []
    return [group for group in groups if group.replicas < group.max_replicas and not group.suspended]


def _growing(site: ClusterContext) -> bool:
    wanted = sum(group.wanted_replicas * group.hosts for group in specs.groups(site.cluster.spec))
    return sum(bool(running_since(pod)) for pod in site.workers) < wanted


def _full(site: ClusterContext, want: ResourceDemand) -> bool:
    return not _growing(site) and not any(offer_of(group.spec).fits(want.resources) for group in _with_room(site))
