"""Pods that cannot be scheduled."""

from datetime import datetime

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import ClusterContext, changed_at
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.gcs_volumes import is_kept_from_volume
from rayledger_core.diagnosis.kube_events import events_about
from rayledger_core.diagnosis.pod_settings import after_editing, group_of
from rayledger_core.diagnosis.queue_waits import wait_of
from rayledger_core.diagnosis.termination_text import impact_of_missing_pods, unready_workers
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.kube import nested
from rayledger_core.kube.text import brief, counted, sentence, some
from rayledger_core.state import Pod
from rayledger_proto.incidents import Claim

POD_UNSCHEDULABLE = IncidentKind("PodUnschedulable")


SCHEDULE_SECONDS = 20
NEW_NODE_SECONDS = 600
QUEUE_SECONDS = 60
_SCALING_UP = ("TriggeredScaleUp", "Nominated", "ProvisionNode")
"""The reasons of the Events of Cluster Autoscaler, Karpenter and Alibaba Cloud's GOATScaler."""
_NOT_SCALING_UP = ("NotTriggerScaleUp", "FailedScaleUp", "ProvisionNodeFailed")
_STEPS = {
    "persistentvolumeclaim": "create the PersistentVolumeClaim, or give it a volume or storage class that exists",
    "insufficient": "add a node with that much free, or relax the pod's requests",
    "anti-affinity": "add a node, or relax the pod's anti-affinity",
    "affinity/selector": "add a node with those labels, or relax the pod's node selector or affinity",
    "free ports": "add a node, or take hostPort and hostNetwork out of the pod",
    "taint": "add a node without that taint, or give the pod a toleration for it",
    "no scheduler has": "run the scheduler that the pod names, or take schedulerName out",
}
"""By a phrase of the scheduler's message."""
_NODE_FOR_EACH_POD = "fargate-scheduler"


@POD_UNSCHEDULABLE.cluster_rule(priority=230)
def unschedulable(cluster: ClusterContext) -> Findings:
    if not (unplaced := [pod for pod in cluster.pods if not pod.node and not is_kept_from_volume(cluster, pod)]):
        return
    if wait := wait_of(cluster):
        queued = set(wait.pods)
        unplaced = [pod for pod in unplaced if pod not in queued]
    scaled_up = _last_scale_ups(cluster)
    if not (pods := [pod for pod in unplaced if _overdue(cluster, pod, scaled_up.get(pod.group))]):
        return
    pod = pods[0]
    reason = _reason(pod)
    cause = [seen(sentence(f"{pod.name} has no node: {reason}"), pod)]
    if pod.ray and pod.ray.requests and not pod.gates:
        asked = ", ".join(f"{name} {amount}" for name, amount in sorted(pod.ray.requests.items()))
        cause.append(seen(f"Its Ray container requests {asked}.", pod))
    cause += _constraints(cluster, pod, reason)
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
        remedy="Ask the queue that set the gate why it holds the pod." if pod.gates else _remedy(cluster, pod, reason),
        command=kubectl("describe", pod.ref),
        prevention="Keep room for a second cluster, or set upgradeStrategy.type: None." if crowded else "",
        affected=(cluster.ref, *(each.ref for each in pods)),
    )


def _constraints(cluster: ClusterContext, pod: Pod, reason: str) -> list[Claim]:
    """The parts of the template that the scheduler's message is about."""
    group = group_of(cluster, pod)
    spec, found = group.spec.pod_spec, []
    if "affinity" in reason and (selector := nested.strings(spec, "nodeSelector")):
        found.append(f"nodeSelector asks for {some(f'{key}={label}' for key, label in sorted(selector.items()))}")
    if "affinity" in reason and spec.get("affinity"):
        found.append(f"affinity has {some(sorted(nested.mapping(spec, 'affinity')))}")
    if not pod.condition("PodScheduled") and pod.scheduler not in ("", "default-scheduler"):
        found.append(f"schedulerName is {pod.scheduler}")
    return [seen(f"{group.pod_field}.{each}.", cluster.obj) for each in found]


def _remedy(cluster: ClusterContext, pod: Pod, reason: str) -> str:
    steps = [step for phrase, step in _STEPS.items() if phrase in reason.lower()]
    steps = steps or ["add a node that fits the pod, or relax its requests, node selector or tolerations"]
    field, after = group_of(cluster, pod).pod_field, after_editing(cluster.owner.obj, head=pod.is_head)
    return f"{sentence('; or '.join(steps[:2]))} Its template is {field}. {after}"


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
