"""Pods that cannot be scheduled."""

from datetime import datetime

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import ClusterContext, changed_at
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.kube_events import events_about
from rayledger_core.diagnosis.termination_text import impact_of_missing_pods, unready_workers
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.kube.text import brief, counted, sentence, some
from rayledger_core.state import Pod

POD_UNSCHEDULABLE = IncidentKind("PodUnschedulable")


SCHEDULE_SECONDS = 20
NEW_NODE_SECONDS = 600
QUEUE_SECONDS = 60
_SCALING_UP = ("TriggeredScaleUp", "Nominated", "ProvisionNode")
"""The reasons of the Events of Cluster Autoscaler, Karpenter and Alibaba Cloud's GOATScaler."""
_NOT_SCALING_UP = ("NotTriggerScaleUp", "FailedScaleUp", "ProvisionNodeFailed")
_NODE_FOR_EACH_POD = "fargate-scheduler"


@POD_UNSCHEDULABLE.cluster_rule(priority=230)
def unschedulable(cluster: ClusterContext) -> Findings:
    if not (unplaced := [pod for pod in cluster.pods if not pod.node]):
        return
    scaled_up = _last_scale_ups(cluster)
    if not (pods := [pod for pod in unplaced if _overdue(cluster, pod, scaled_up.get(pod.group))]):
        return
    pod = pods[0]
    reason = _reason(pod)
    cause = [seen(sentence(f"{pod.name} has no node: {reason}"), pod)]
    if pod.ray and pod.ray.requests and not pod.gates:
        asked = ", ".join(f"{name} {amount}" for name, amount in sorted(pod.ray.requests.items()))
        cause.append(seen(f"Its Ray container requests {asked}.", pod))
    crowded = "Insufficient" in reason and not cluster.active and cluster.owner.rolling_out
    if crowded:
        old = cluster.owner.clusters[0].obj
        cause.append(inferred(f"A rollout needs room for two clusters, and {old.name} still holds its share.", old))
    waiting = [each for each in cluster.workers if each.node and not each.ready] if pod.is_head else []
    yield Finding(
        kind=POD_UNSCHEDULABLE,
        role=cluster.role,
        since=min(each.created for each in pods),
        summary=sentence(
            f"{'The head' if pod.is_head else counted(len(pods), 'worker')} cannot be scheduled: {reason}"
        ),
        impact=impact_of_missing_pods(cluster, pods),
        cause=tuple(cause),
        effects=unready_workers(waiting, "because there is no working head"),
        remedy="Ask the queue that set the gate why it holds the pod."
        if pod.gates
        else "Add a node that fits the pod, or relax its requests, node selector or tolerations.",
        command=kubectl("describe", pod.ref),
        prevention="Keep room for a second cluster, or set upgradeStrategy.type: None." if crowded else "",
        affected=(cluster.ref, *(each.ref for each in pods)),
    )


def _overdue(cluster: ClusterContext, pod: Pod, group_scaled_up: datetime | None) -> bool:
    if pod.gates:
        return cluster.timer.passed(pod.created, QUEUE_SECONDS)
    coming = not cluster.outage and _node_is_coming(cluster, pod, group_scaled_up)
    if not pod.condition("PodScheduled"):
        return cluster.timer.passed(pod.created, NEW_NODE_SECONDS if coming else QUEUE_SECONDS)
    return cluster.timer.passed(changed_at(pod, "PodScheduled"), NEW_NODE_SECONDS if coming else SCHEDULE_SECONDS)


def _node_is_coming(cluster: ClusterContext, pod: Pod, group_scaled_up: datetime | None) -> bool:
    if pod.nominated_node or pod.scheduler == _NODE_FOR_EACH_POD or _event_times(cluster, pod, _SCALING_UP):
        return True
    # Karpenter limits the rate of its Events, so most pods of a large scale-up get none.
    return bool(group_scaled_up and group_scaled_up >= pod.created and not _event_times(cluster, pod, _NOT_SCALING_UP))


def _last_scale_ups(cluster: ClusterContext) -> dict[str, datetime]:
    """When a node was last requested for a pod of each group."""
    times = sorted((at, pod.group) for pod in cluster.pods for at in _event_times(cluster, pod, _SCALING_UP))
    return {group: at for at, group in times}


def _event_times(cluster: ClusterContext, pod: Pod, reasons: tuple[str, ...]) -> list[datetime]:
    return [each.at for each in events_about(cluster.view, pod, *reasons) if each.reason in reasons]


def _reason(pod: Pod) -> str:
    if pod.gates:
        return f"the scheduling gate {some(pod.gates)} holds it"
    message = pod.condition("PodScheduled").message
    # What follows is the scheduler's account of steps that would not help either.
    return brief(message.split(" preemption:")[0].split(" no new claims")[0], 240) or "no scheduler has looked at it"
