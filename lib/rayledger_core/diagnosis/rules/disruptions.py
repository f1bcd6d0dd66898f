"""Pods that were taken away."""

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.termination_impact import (
    EFFECT_WINDOW,
    REORDER_SECONDS,
    causal_role,
    caused_outage,
    independent_terminations,
    is_ongoing,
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
from rayledger_core.state.serve import ACCESS_DENIED
from rayledger_proto.base import Ref
from rayledger_proto.incidents import Claim

POD_EVICTED = IncidentKind("PodEvicted")
UNGRACEFUL_DISRUPTION = IncidentKind("UngracefulDisruption")


@POD_EVICTED.cluster_rule(priority=120)
def evicted_by_the_kubelet(cluster: ClusterContext) -> Findings:
    evicted = (each for each in independent_terminations(cluster) if each.how == "evicted")
    if not (terminations := [each for each in evicted if is_ongoing(cluster, each, POD_EVICTED)]):
        return
    termination = terminations[-1]
    own_limit = "exceeds" in termination.message and "node was low" not in termination.message
    yield Finding(
        kind=POD_EVICTED,
        role=causal_role(cluster, terminations),
        since=series_of(cluster, termination)[0].at,
        summary=sentence(f"The kubelet evicted {name_terminated(termination)}: {brief(termination.message, 160)}"),
        impact=impact_of_terminations(cluster, terminations),
        cause=termination_claims(cluster, termination),
        effects=effects_of_head_loss(cluster, termination) if termination.head else (),
        ruled_out=("its memory limit", "a drain"),
        remedy="Raise the limit that the message names."
        if own_limit
        else f"See what node {termination.node} is short of.",
        command=kubectl("edit", cluster.owner.ref)
        if own_limit
        else kubectl("describe", Ref(kind="Node", name=termination.node)),
        prevention="Request the memory and ephemeral storage that pods use. Ray's logs and spills fill /tmp/ray.",
        affected=(cluster.ref, *(each.pod for each in terminations)),
    )


@UNGRACEFUL_DISRUPTION.cluster_rule(priority=130)
def removed_while_busy(cluster: ClusterContext) -> Findings:
    deleted = (each for each in independent_terminations(cluster) if each.how == "deleted")
    deleted = (each for each in deleted if cluster.timer.observed_for(each.at, REORDER_SECONDS))
    if not (
        terminations := [each for each in deleted if caused_outage(cluster, each) or _left_a_shortfall(cluster, each)]
    ):
        return
    termination = terminations[0]
    held = (
        f"replicas of {name_apps(termination.held)}"
        if termination.held
        else "the cluster's GCS"
        if termination.head
        else "Serve replicas"
    )
    yield Finding(
        kind=UNGRACEFUL_DISRUPTION,
        role=causal_role(cluster, terminations),
        since=termination.at,
        summary=sentence(f"{name_terminated(termination)} {how_it_ended(cluster, termination)} while it held {held}"),
        impact=(seen(sentence(f"{name_apps(termination.held)} ran short of replicas"), cluster.probe),)
        if termination.held
        else impact_of_terminations(cluster, terminations),
        cause=(
            *termination_claims(cluster, termination),
            (seen if termination.held or termination.head else inferred)(
                f"It held {held}, and nothing had taken over.", termination
            ),
            *_no_budget(termination),
        ),
        ruled_out=("a crash", "pressure on the node"),
        unknown=("Who asked for that. The API server's audit log has it.",),
        remedy="Wait for the replacement pod, and hold off further evictions until it serves.",
        command=f"kubectl -n {termination.pod.namespace} get pods -l ray.io/cluster={cluster.name} --watch",
        prevention="Run two replicas on different pods (max_replicas_per_node: 1), under a PodDisruptionBudget.",
        affected=(cluster.ref, *(each.pod for each in terminations)),
    )


def _left_a_shortfall(cluster: ClusterContext, termination: TerminationRecord) -> bool:
    if termination.head:
        durable = cluster.active and termination.was_ready and cluster.obj.keeps_gcs_state
        return durable and is_ongoing(cluster, termination, UNGRACEFUL_DISRUPTION)
    # Where Ray will not say what ran in a pod, that a service's worker was ready shows that something did.
    if (
        cluster.owner.is_service
        and termination.was_ready
        and termination.reason
        and cluster.probe
        and cluster.probe.answer.failure in ACCESS_DENIED
    ):
        return cluster.active and is_ongoing(cluster, termination, UNGRACEFUL_DISRUPTION)
    records = (cluster.history.apps[name].short for name in termination.held if name in cluster.history.apps)
    return cluster.active and any(record and abs(record.at - termination.at) < EFFECT_WINDOW for record in records)


def _no_budget(termination: TerminationRecord) -> tuple[Claim, ...]:
    if termination.reason != "EvictionByEvictionAPI":
        return ()
    return (inferred("No PodDisruptionBudget held the eviction back.", termination),)
