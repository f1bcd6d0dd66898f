"""A node that failed or was drained. It is one incident, however many clusters it affects."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from rayledger_core.diagnosis.claims import seen
from rayledger_core.diagnosis.context import ClusterContext, Outage, OwnerContext, changed_at, node_is_lost, top_owner
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.global_context import GlobalContext
from rayledger_core.diagnosis.rules.serve_recovery import recovery_of
from rayledger_core.diagnosis.termination_impact import (
    LOOP_WINDOW,
    caused_outage,
    is_ongoing,
    lost_serve_state,
)
from rayledger_core.diagnosis.text import kubectl, name_apps
from rayledger_core.kube.text import clock, counted, some
from rayledger_core.state import Pod, View
from rayledger_core.state.history import SHARED
from rayledger_core.state.history.records import NodeFault, TerminationRecord
from rayledger_core.state.history.terminations import EFFECT_WINDOW, node_fault
from rayledger_proto.base import Ref
from rayledger_proto.incidents import Claim
from rayledger_proto.policy import Policy

NODE_LOST = IncidentKind(
    "NodeLost",
    may_quote_logs=False,
    public_summary="A node was lost or drained.",
    summary_naming_node="Node {name} was lost or drained.",
)


CLAIMS_SHOWN = 8


@dataclass(frozen=True)
class AffectedCluster:
    cluster: ClusterContext
    terminations: list[TerminationRecord]
    stranded: list[Pod]
    """Still bound to a node that is down."""
    down: bool
    """Whether that took the service down."""

    @property
    def pods(self) -> list[Ref]:
        return [*(each.pod for each in self.terminations), *(each.ref for each in self.stranded)]


def _nodes_to_check(view: View, _policy: Policy, dirty: set[str]) -> Iterator[str]:
    """The failed nodes whose timer is due, or that held pods of an owner that has changed."""
    for name, uids in view.history.nodes.items():
        owners = (top_owner(view, cluster) for cluster in filter(None, map(view.objects.get, uids)))
        if NODE_LOST.key(detail=name) in dirty or any(owner.uid in dirty for owner in owners):
            yield name


@NODE_LOST.global_rule_for_each(_nodes_to_check, priority=70)
def node_lost(context: GlobalContext, name: str) -> Findings:
    owners = context.top_owners(context.existing(context.view.history.nodes.get(name, ())))
    clusters = (cluster for obj in owners for cluster in context.owner(obj).clusters)
    if not (affected := list(filter(None, (_affected(cluster, name) for cluster in clusters)))):
        return
    node = context.view.objects.named("Node", "", name)
    ends = [end for each in affected for end in each.terminations]
    fault = ends[0].node_fault if ends else node_fault(node) or NodeFault.GONE
    failed = _failed_at(context.view, name)
    if (since := min(filter(None, [*(each.at for each in ends), failed]), default=None)) is None:
        return
    pods, down = [pod for each in affected for pod in each.pods], [each for each in affected if each.down]
    drained, ref = fault == NodeFault.DRAINED, node.ref if node else Ref(kind="Node", name=name)
    routine = drained and not any(each.head for each in ends)
    yield Finding(
        kind=NODE_LOST,
        detail=name,
        owner=ref,
        severity="critical" if down else "info" if routine else "warning",
        since=since,
        summary=f"Node {name} {fault}, with {counted(len(pods), 'Ray pod')}"
        + (f", which took down {some([str(each.cluster.owner.ref) for each in down], 3)}." if down else "."),
        impact=tuple(map(_impact, down))[:CLAIMS_SHOWN] or (seen("No service is down because of it.", node),),
        cause=(seen(f"Node {name} {fault} at {clock(since)}.", node, *ends[:3], at=since),),
        stuck=tuple(
            claim for each in down if lost_serve_state(each.cluster) for claim in recovery_of(each.cluster).stuck
        )[:1],
        effects=tuple(map(_effect, affected))[:CLAIMS_SHOWN],
        unknown=("Who drained it.",) if drained else ("What happened to the node. See its provider's events.",),
        remedy="Wait for the pods to be replaced. If the node is gone for good, deleting it releases its pods.",
        command=kubectl("describe", ref) if node else "kubectl get nodes",
        prevention="Keep heads off spot nodes, and spread replicas over nodes under a PodDisruptionBudget.",
        affected=(*dict.fromkeys(each.cluster.owner.ref for each in affected), *pods),
    )


def node_behind_outage(owner: OwnerContext) -> str:
    """The node whose loss took this service down."""
    cluster = owner.active
    if cluster is None or not owner.outage:
        return ""
    names = (name for name, clusters in sorted(owner.view.history.nodes.items()) if cluster.obj.uid in clusters)
    return next((name for name in names if (each := _affected(cluster, name)) and each.down), "")


def _failed_at(view: View, name: str) -> datetime | None:
    """None unless the node is lost. Once it has been deleted, only its open incident has the time."""
    if not node_is_lost(view, name):
        return None
    if node := view.objects.named("Node", "", name):
        return changed_at(node, "Ready")
    incident = view.history.incidents.get(SHARED, {}).get(NODE_LOST.key(detail=name))
    return incident.since if incident else None


def _affected(cluster: ClusterContext, name: str) -> AffectedCluster | None:
    failed, outage = _failed_at(cluster.view, name), cluster.outage
    on_node = [each for each in cluster.history.terminations if each.node == name and each.node_fault]
    ongoing = [each for each in on_node if is_ongoing(cluster, each, NODE_LOST)]
    stranded = [pod for pod in cluster.pods if pod.node == name] if failed else []
    down = outage is not None and (
        any(caused_outage(cluster, each) for each in ongoing)
        or bool(failed and stranded and outage.since > failed - EFFECT_WINDOW)
        or any(_removed_during(outage, each) for each in on_node)
    )
    ends = on_node if down else ongoing
    return AffectedCluster(cluster, ends, stranded, down) if ends or stranded else None


def _removed_during(outage: Outage, end: TerminationRecord) -> bool:
    """Pods are deleted minutes after their node stops reporting, which is long after the outage began."""
    served = end.head or bool(end.serve_apps)
    return served and end.node_fault != NodeFault.DRAINED and outage.since <= end.at <= outage.since + LOOP_WINDOW


def _impact(affected: AffectedCluster) -> Claim:
    outage, owner = affected.cluster.outage, affected.cluster.owner
    assert outage
    what = f"{name_apps(outage.apps)} stopped serving" if outage.apps else "no endpoint is left"
    return outage.impact[0].model_copy(
        update={"text": f"{owner.ref.namespace}/{owner.ref}: {what} at {clock(outage.since)}.", "about": owner.ref}
    )


def _effect(affected: AffectedCluster) -> Claim:
    owner = affected.cluster.owner
    text = f"{owner.ref.namespace}/{owner.ref} lost {some([pod.name for pod in affected.pods], 3)}"
    state = ", and with its head, Serve's state" if lost_serve_state(affected.cluster) else ""
    return seen(f"{text}{state}.", *affected.terminations[:2], *affected.stranded[:2]).model_copy(
        update={"about": owner.ref}
    )
