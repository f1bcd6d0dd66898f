"""A node that went away or was drained, with everything that it hit."""

from collections.abc import Iterator
from dataclasses import dataclass

from rayledger_core.diagnosis.claims import seen
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext, changed_at, top_owner
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.global_context import GlobalContext
from rayledger_core.diagnosis.serve_recovery import recovery_of
from rayledger_core.diagnosis.termination_impact import (
    EFFECT_WINDOW,
    LOOP_WINDOW,
    caused_outage,
    is_ongoing,
    lost_serve_state,
)
from rayledger_core.diagnosis.text import kubectl, name_apps
from rayledger_core.kube.text import clock, counted, some
from rayledger_core.state import Pod, View
from rayledger_core.state.history import SHARED
from rayledger_core.state.history.records import TerminationRecord
from rayledger_core.state.history.terminations import is_down, node_fault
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
        if NODE_LOST.key(SHARED, name) in dirty or any(owner.uid in dirty for owner in owners):
            yield name


@NODE_LOST.global_rule_for_each(_nodes_to_check, priority=70)
def node_lost(context: GlobalContext, name: str) -> Findings:
    owners = context.top_owners(context.existing(context.view.history.nodes.get(name, ())))
    if not (
        affected := [
            each for obj in owners for cluster in context.owner(obj).clusters if (each := _affected(cluster, name))
        ]
    ):
        return
    node, terminations = (
        context.view.objects.named("Node", "", name),
        [termination for each in affected for termination in each.terminations],
    )
    fault = terminations[0].node_fault if terminations else node_fault(node)
    since = min([each.at for each in terminations] + ([changed_at(node, "Ready")] if node and is_down(node) else []))
    pods, down = [pod for each in affected for pod in each.pods], [each for each in affected if each.down]
    drained, ref = fault == "was drained", node.ref if node else Ref(kind="Node", name=name)
    yield Finding(
        kind=NODE_LOST,
        detail=name,
        owner=ref,
        severity="critical"
        if down
        else "info"
        if drained and not any(each.head for each in terminations)
        else "warning",
        since=since,
        summary=f"Node {name} {fault}, with {counted(len(pods), 'Ray pod')}"
        + (f", which took down {some([str(each.cluster.owner.ref) for each in down], 3)}." if down else "."),
        impact=tuple(map(_impact, down))[:CLAIMS_SHOWN] or (seen("No service is down because of it.", node),),
        cause=(seen(f"Node {name} {fault} at {clock(since)}.", node, *terminations[:3], at=since),),
        stuck=tuple(
            claim for each in down if lost_serve_state(each.cluster) for claim in recovery_of(each.cluster).stuck
        )[:1],
        effects=tuple(map(_effect, affected))[:CLAIMS_SHOWN],
        unknown=("Who drained it.",) if drained else ("What happened to the node. Its provider's events say.",),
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


def _affected(cluster: ClusterContext, name: str) -> AffectedCluster | None:
    node, outage = cluster.view.objects.named("Node", "", name), cluster.outage
    own = (each for each in cluster.history.terminations if each.node == name and each.node_fault)
    terminations = [each for each in own if is_ongoing(cluster, each, NODE_LOST)]
    stranded = [pod for pod in cluster.pods if pod.node == name] if node and is_down(node) else []
    down = any(caused_outage(cluster, each) for each in terminations)
    if node and outage and stranded:
        down = down or outage.since > changed_at(node, "Ready") - EFFECT_WINDOW
    # Pods are deleted minutes after their node falls silent, long after the outage began.
    down = down or bool(
        outage
        and any(each.node == name and _removed_during_outage(each, cluster) for each in cluster.history.terminations)
    )
    if down:
        terminations = [each for each in cluster.history.terminations if each.node == name and each.node_fault]
    return AffectedCluster(cluster, terminations, stranded, down) if terminations or stranded else None


def _removed_during_outage(termination: TerminationRecord, cluster: ClusterContext) -> bool:
    silent = termination.node_fault not in ("", "was drained") and bool(termination.head or termination.held)
    return (
        silent
        and cluster.outage is not None
        and cluster.outage.since <= termination.at <= cluster.outage.since + LOOP_WINDOW
    )


def _impact(each: AffectedCluster) -> Claim:
    outage, owner = each.cluster.outage, each.cluster.owner
    assert outage
    what = f"{name_apps(outage.apps)} stopped serving" if outage.apps else "no endpoint is left"
    return outage.impact[0].model_copy(
        update={"text": f"{owner.ref.namespace}/{owner.ref}: {what} at {clock(outage.since)}.", "about": owner.ref}
    )


def _effect(each: AffectedCluster) -> Claim:
    owner = each.cluster.owner
    text = f"{owner.ref.namespace}/{owner.ref} lost {some([pod.name for pod in each.pods], 3)}"
    state = ", and with its head, Serve's state" if lost_serve_state(each.cluster) else ""
    return seen(f"{text}{state}.", *each.terminations[:2], *each.stranded[:2]).model_copy(update={"about": owner.ref})
