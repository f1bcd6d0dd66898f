"""Pods that were taken away."""

from rayledger_core.diagnosis import termination_impact, termination_text
from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.diagnosis.findings import Finding, Findings, inferred, seen
from rayledger_core.diagnosis.text import apps, brief, kubectl, sentence
from rayledger_core.state.history import roles
from rayledger_core.state.history.records import TerminationRecord
from rayledger_proto.base import Ref
from rayledger_proto.incidents import Claim


def evicted_by_the_kubelet(site: ClusterContext) -> Findings:
    evicted = (each for each in termination_impact.own_deaths(site) if each.how == "evicted")
    if not (deaths := [each for each in evicted if termination_impact.unsettled(site, each, "PodEvicted")]):
        return
    death = deaths[-1]
    own_limit = "exceeds" in death.message and "node was low" not in death.message
    yield Finding(
        kind="PodEvicted",
        part=termination_impact.part(site, deaths),
        since=termination_impact.run_of(site, death)[0].at,
        summary=sentence(f"The kubelet evicted {termination_text.who(death)}: {brief(death.message, 160)}"),
        impact=termination_text.toll(site, deaths),
        cause=termination_text.account(site, death),
        effects=termination_text.effects_of_head(site, death) if death.head else (),
        ruled_out=("its memory limit", "a drain"),
        remedy="Raise the limit that the message names." if own_limit else f"See what node {death.node} is short of.",
        command=kubectl("edit", site.case.owner.ref)
        if own_limit
        else kubectl("describe", Ref(kind="Node", name=death.node)),
        prevention="Request the memory and ephemeral storage that pods use. Ray's logs and spills fill /tmp/ray.",
        affected=(site.cluster.ref, *(each.pod for each in deaths)),
    )


def removed_while_busy(site: ClusterContext) -> Findings:
    deleted = (each for each in termination_impact.own_deaths(site) if each.how == "deleted")
    deleted = (each for each in deleted if site.timer.watched(each.at, termination_impact.OVERTAKEN))
    if not (
        deaths := [each for each in deleted if termination_impact.cost_traffic(site, each) or _left_a_hole(site, each)]
    ):
        return
    death = deaths[0]
    held = f"replicas of {apps(death.held)}" if death.held else "the cluster's GCS" if death.head else "Serve replicas"
    yield Finding(
        kind="UngracefulDisruption",
        part=termination_impact.part(site, deaths),
        since=death.at,
        summary=sentence(f"{termination_text.who(death)} {termination_text.fate(site, death)} while it held {held}"),
        impact=(seen(sentence(f"{apps(death.held)} ran short of replicas"), site.probe),)
        if death.held
        else termination_text.toll(site, deaths),
        cause=(
            *termination_text.account(site, death),
            (seen if death.held or death.head else inferred)(f"It held {held}, and nothing had taken over.", death),
            *_no_budget(death),
        ),
        ruled_out=("a crash", "pressure on the node"),
        unknown=("Who asked for that. The API server's audit log has it.",),
        remedy="Wait for the replacement pod, and hold off further evictions until it serves.",
        command=f"kubectl -n {death.pod.namespace} get pods -l ray.io/cluster={site.cluster.name} --watch",
        prevention="Run two replicas on different pods (max_replicas_per_node: 1), under a PodDisruptionBudget.",
        affected=(site.cluster.ref, *(each.pod for each in deaths)),
    )


def _left_a_hole(site: ClusterContext, death: TerminationRecord) -> bool:
    if death.head:
        durable = site.active and death.was_ready and roles.keeps_state(site.cluster)
        return durable and termination_impact.unsettled(site, death, "UngracefulDisruption")
    # Where Ray will not say what ran in a pod, that a service's worker was ready shows that something did.
    if (
        site.case.is_service
        and death.was_ready
        and death.reason
        and site.probe
        and site.probe.answer.failure in roles.REFUSALS
    ):
        return site.active and termination_impact.unsettled(site, death, "UngracefulDisruption")
    marks = (site.history.apps[name].short for name in death.held if name in site.history.apps)
    return site.active and any(mark and abs(mark.at - death.at) < termination_impact.NOTICED_WITHIN for mark in marks)


def _no_budget(death: TerminationRecord) -> tuple[Claim, ...]:
    if death.reason != "EvictionByEvictionAPI":
        return ()
    return (inferred("No PodDisruptionBudget held the eviction back.", death),)
