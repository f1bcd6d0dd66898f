"""A node that went away or was drained, with everything that it hit."""

from dataclasses import dataclass

from rayledger_core.diagnosis import serve_recovery, termination_impact
from rayledger_core.diagnosis.cluster_wide.context import GlobalContext
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext, changed_at
from rayledger_core.diagnosis.findings import Finding, Findings, seen
from rayledger_core.diagnosis.text import apps, clock, counted, kubectl, some
from rayledger_core.state import Pod
from rayledger_core.state.history.records import TerminationRecord
from rayledger_core.state.history.terminations import is_down, node_fault
from rayledger_proto.base import Ref
from rayledger_proto.incidents import Claim

KIND = "NodeLost"
CLAIMS_SHOWN = 8


@dataclass(frozen=True)
class AffectedCluster:
    site: ClusterContext
    deaths: list[TerminationRecord]
    stranded: list[Pod]
    """Still bound to a node that is down."""
    down: bool
    """Whether that took the service down."""

    @property
    def pods(self) -> list[Ref]:
        return [*(each.pod for each in self.deaths), *(each.ref for each in self.stranded)]


def lost(fleet: GlobalContext, name: str) -> Findings:
    owners = fleet.tops(fleet.existing(fleet.view.history.nodes.get(name, ())))
    if not (hits := [hit for owner in owners for site in fleet.case(owner).sites if (hit := _hit(site, name))]):
        return
    node, deaths = fleet.view.objects.named("Node", "", name), [death for hit in hits for death in hit.deaths]
    fault = deaths[0].node_fault if deaths else node_fault(node)
    since = min([each.at for each in deaths] + ([changed_at(node, "Ready")] if node and is_down(node) else []))
    pods, down = [pod for hit in hits for pod in hit.pods], [hit for hit in hits if hit.down]
    drained, ref = fault == "was drained", node.ref if node else Ref(kind="Node", name=name)
    yield Finding(
        kind=KIND,
        detail=name,
        owner=ref,
        severity="critical" if down else "info" if drained and not any(each.head for each in deaths) else "warning",
        since=since,
        summary=f"Node {name} {fault}, with {counted(len(pods), 'Ray pod')}"
        + (f", which took down {some([str(hit.site.case.owner.ref) for hit in down], 3)}." if down else "."),
        impact=tuple(map(_impact, down))[:CLAIMS_SHOWN] or (seen("No service is down because of it.", node),),
        cause=(seen(f"Node {name} {fault} at {clock(since)}.", node, *deaths[:3], at=since),),
        stuck=tuple(
            claim
            for hit in down
            if termination_impact.lost_state(hit.site)
            for claim in serve_recovery.outlook(hit.site).stuck
        )[:1],
        effects=tuple(map(_effect, hits))[:CLAIMS_SHOWN],
        unknown=("Who drained it.",) if drained else ("What happened to the node. Its provider's events say.",),
        remedy="Wait for the pods to be replaced. If the node is gone for good, deleting it releases its pods.",
        command=kubectl("describe", ref) if node else "kubectl get nodes",
        prevention="Keep heads off spot nodes, and spread replicas over nodes under a PodDisruptionBudget.",
        affected=(*dict.fromkeys(hit.site.case.owner.ref for hit in hits), *pods),
    )


def blamed(case: OwnerContext) -> str:
    """The node whose loss took this service down."""
    site = case.active
    if site is None or not case.outage:
        return ""
    names = (name for name, clusters in sorted(case.view.history.nodes.items()) if site.cluster.uid in clusters)
    return next((name for name in names if (hit := _hit(site, name)) and hit.down), "")


def _hit(site: ClusterContext, name: str) -> AffectedCluster | None:
    node, outage = site.view.objects.named("Node", "", name), site.outage
    own = (each for each in site.history.terminations if each.node == name and each.node_fault)
    deaths = [each for each in own if termination_impact.unsettled(site, each, KIND)]
    stranded = [pod for pod in site.pods if pod.node == name] if node and is_down(node) else []
    down = any(termination_impact.cost_traffic(site, each) for each in deaths)
    if node and outage and stranded:
        down = down or outage.since > changed_at(node, "Ready") - termination_impact.NOTICED_WITHIN
    # Pods are deleted minutes after their node falls silent, long after the outage began.
    down = down or bool(
        outage and any(each.node == name and _outlasted(each, site) for each in site.history.terminations)
    )
    if down:
        deaths = [each for each in site.history.terminations if each.node == name and each.node_fault]
    return AffectedCluster(site, deaths, stranded, down) if deaths or stranded else None


def _outlasted(death: TerminationRecord, site: ClusterContext) -> bool:
    silent = death.node_fault not in ("", "was drained") and bool(death.head or death.held)
    return (
        silent
        and site.outage is not None
        and site.outage.since <= death.at <= site.outage.since + termination_impact.LOOP_WINDOW
    )


def _impact(hit: AffectedCluster) -> Claim:
    outage, owner = hit.site.outage, hit.site.case.owner
    assert outage
    what = f"{apps(outage.apps)} stopped serving" if outage.apps else "no endpoint is left"
    return outage.impact[0].model_copy(
        update={"text": f"{owner.ref.namespace}/{owner.ref}: {what} at {clock(outage.since)}.", "about": owner.ref}
    )


def _effect(hit: AffectedCluster) -> Claim:
    owner = hit.site.case.owner
    text = f"{owner.ref.namespace}/{owner.ref} lost {some([pod.name for pod in hit.pods], 3)}"
    state = ", and with its head, Serve's state" if termination_impact.lost_state(hit.site) else ""
    return seen(f"{text}{state}.", *hit.deaths[:2], *hit.stranded[:2]).model_copy(update={"about": owner.ref})
