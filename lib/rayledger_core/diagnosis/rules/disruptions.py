"""Pods that were evicted or deleted."""

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.pod_settings import after_editing
from rayledger_core.diagnosis.termination_impact import (
    REORDER_SECONDS,
    causal_role,
    caused_outage,
    independent_terminations,
    is_ongoing,
    ongoing_terminations,
    series_of,
)
from rayledger_core.diagnosis.termination_text import (
    effects_of_head_loss,
    how_it_ended,
    impact_of_terminations,
    name_terminated,
    termination_claims,
)
from rayledger_core.diagnosis.text import kubectl, name_apps
from rayledger_core.kube.text import brief, sentence
from rayledger_core.state.history.records import TerminationRecord
from rayledger_core.state.history.terminations import EFFECT_WINDOW
from rayledger_core.state.serve import ACCESS_DENIED
from rayledger_proto.base import Ref
from rayledger_proto.incidents import Claim

POD_EVICTED = IncidentKind("PodEvicted")
UNGRACEFUL_DISRUPTION = IncidentKind("UngracefulDisruption")


@POD_EVICTED.cluster_rule(priority=120)
def evicted_by_the_kubelet(cluster: ClusterContext) -> Findings:
    # YuniKorn fails the pods that it rejects, which never had a node.
    if not (ends := ongoing_terminations(cluster, POD_EVICTED, lambda end: end.how == "evicted" and bool(end.node))):
        return
    end = ends[-1]
    own_limit = "exceeds" in end.message and "node was low" not in end.message
    yield Finding(
        kind=POD_EVICTED,
        role=causal_role(cluster, ends),
        since=series_of(cluster, end)[0].at,
        summary=sentence(f"The kubelet evicted {name_terminated(end)}: {brief(end.message, 160)}"),
        impact=impact_of_terminations(cluster, ends),
        cause=termination_claims(cluster, end),
        effects=effects_of_head_loss(cluster, end) if end.head else (),
        ruled_out=("its memory limit", "a drain"),
        remedy=f"Raise the limit that the message names. {after_editing(cluster.owner.obj, head=end.head)}"
        if own_limit
        else f"See what node {end.node} is short of.",
        command=kubectl("edit", cluster.owner.ref)
        if own_limit
        else kubectl("describe", Ref(kind="Node", name=end.node)),
        prevention="Request the memory and ephemeral storage that pods use. Ray's logs and spills fill /tmp/ray.",
        affected=(cluster.ref, *(each.pod for each in ends)),
    )


@UNGRACEFUL_DISRUPTION.cluster_rule(priority=130)
def removed_while_busy(cluster: ClusterContext) -> Findings:
    deleted = (each for each in independent_terminations(cluster) if each.how == "deleted")
    deleted = (each for each in deleted if cluster.timer.observed_for(each.at, REORDER_SECONDS))
    if not (ends := [each for each in deleted if caused_outage(cluster, each) or _left_a_shortfall(cluster, each)]):
        return
    end = ends[0]
    held = (
        f"replicas of {name_apps(end.serve_apps)}"
        if end.serve_apps
        else "the cluster's GCS"
        if end.head
        else "Serve replicas"
    )
    yield Finding(
        kind=UNGRACEFUL_DISRUPTION,
        role=causal_role(cluster, ends),
        since=end.at,
        summary=sentence(f"{name_terminated(end)} {how_it_ended(cluster, end)} while it held {held}"),
        impact=(seen(sentence(f"{name_apps(end.serve_apps)} ran short of replicas"), cluster.probe),)
        if end.serve_apps
        else impact_of_terminations(cluster, ends),
        cause=(
            *termination_claims(cluster, end),
            (seen if end.serve_apps or end.head else inferred)(f"It held {held}, and nothing had taken over.", end),
            *_no_budget(end),
        ),
        ruled_out=("a crash", "pressure on the node"),
        unknown=("Who asked for that. The API server's audit log has it.",),
        remedy="Wait for the replacement pod, and hold off further evictions until it serves.",
        command=f"kubectl -n {end.pod.namespace} get pods -l ray.io/cluster={cluster.name} --watch",
        prevention="Run two replicas on different pods (max_replicas_per_node: 1), under a PodDisruptionBudget.",
        affected=(cluster.ref, *(each.pod for each in ends)),
    )


def _left_a_shortfall(cluster: ClusterContext, end: TerminationRecord) -> bool:
    if end.drained and not end.reason:
        return False
    if end.head:
        durable = cluster.active and end.was_ready and cluster.obj.keeps_gcs_state
        return durable and is_ongoing(cluster, end, UNGRACEFUL_DISRUPTION)
    # If Ray may not be asked what ran in a pod, a worker's readiness shows that it held a replica.
    if (
        cluster.owner.is_service
        and end.was_ready
        and end.reason
        and cluster.probe
        and cluster.probe.answer.failure in ACCESS_DENIED
    ):
        return cluster.active and is_ongoing(cluster, end, UNGRACEFUL_DISRUPTION)
    records = (
        cluster.history.apps[name].under_replicated_since for name in end.serve_apps if name in cluster.history.apps
    )
    return cluster.active and any(record and abs(record.at - end.at) < EFFECT_WINDOW for record in records)


def _no_budget(end: TerminationRecord) -> tuple[Claim, ...]:
    if end.reason != "EvictionByEvictionAPI":
        return ()
    return (inferred("No PodDisruptionBudget held the eviction back.", end),)
