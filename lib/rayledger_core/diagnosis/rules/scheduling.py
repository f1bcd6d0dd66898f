"""Pods that get no node."""

from datetime import datetime

from rayledger_core.diagnosis import termination_text
from rayledger_core.diagnosis.context import ClusterContext, changed_at
from rayledger_core.diagnosis.findings import Finding, Findings, inferred, seen
from rayledger_core.diagnosis.kube_events import notices
from rayledger_core.diagnosis.rules.starting import lacking
from rayledger_core.diagnosis.text import brief, counted, kubectl, sentence, some
from rayledger_core.ray import specs
from rayledger_core.state import Pod

ROOM_IS_FOUND = 20
NODE_IS_ADDED = 600
QUEUE_MOVES = 60
_SCALING_UP = ("TriggeredScaleUp", "Nominated", "ProvisionNode")
"""The reasons of the Events of Cluster Autoscaler, Karpenter and Alibaba Cloud's GOATScaler."""
_NOT_SCALING_UP = ("NotTriggerScaleUp", "FailedScaleUp", "ProvisionNodeFailed")
_NODE_FOR_EACH_POD = "fargate-scheduler"


def unschedulable(site: ClusterContext) -> Findings:
    if not (unplaced := [pod for pod in site.pods if not pod.node]):
        return
    scaled_up = _last_scale_ups(site)
    if not (pods := [pod for pod in unplaced if _overdue(site, pod, scaled_up.get(pod.group))]):
        return
    pod = pods[0]
    reason = _reason(pod)
    cause = [seen(sentence(f"{pod.name} has no node: {reason}"), pod)]
    if pod.ray and pod.ray.requests and not pod.gates:
        asked = ", ".join(f"{name} {amount}" for name, amount in sorted(pod.ray.requests.items()))
        cause.append(seen(f"Its Ray container requests {asked}.", pod))
    crowded = "Insufficient" in reason and not site.active and site.case.rolling_out
    if crowded:
        old = site.case.sites[0].cluster
        cause.append(inferred(f"A rollout needs room for two clusters, and {old.name} still holds its share.", old))
    waiting = [each for each in site.workers if each.node and not each.ready] if pod.is_head else []
    yield Finding(
        kind="PodUnschedulable",
        part=site.part,
        since=min(each.created for each in pods),
        summary=sentence(
            f"{'The head' if pod.is_head else counted(len(pods), 'worker')} cannot be scheduled: {reason}"
        ),
        impact=lacking(site, pods),
        cause=tuple(cause),
        effects=termination_text.unready(waiting, "for want of a working head"),
        remedy="Ask the queue that set the gate why it holds the pod."
        if pod.gates
        else "Add a node that fits the pod, or relax its requests, node selector or tolerations.",
        command=kubectl("describe", pod.ref),
        prevention="Keep room for a second cluster, or set upgradeStrategy.type: None." if crowded else "",
        affected=(site.cluster.ref, *(each.ref for each in pods)),
    )


def _overdue(site: ClusterContext, pod: Pod, group_scaled_up: datetime | None) -> bool:
    if pod.gates:
        return site.timer.passed(pod.created, QUEUE_MOVES)
    coming = not site.outage and _node_is_coming(site, pod, group_scaled_up)
    if not pod.condition("PodScheduled"):
        return site.timer.passed(pod.created, NODE_IS_ADDED if coming else QUEUE_MOVES)
    return site.timer.passed(changed_at(pod, "PodScheduled"), NODE_IS_ADDED if coming else ROOM_IS_FOUND)


def _node_is_coming(site: ClusterContext, pod: Pod, group_scaled_up: datetime | None) -> bool:
    if pod.nominated_node or pod.scheduler == _NODE_FOR_EACH_POD or _said(site, pod, _SCALING_UP):
        return True
    # Karpenter limits the rate of its Events, so most pods of a large scale-up get none.
    return bool(group_scaled_up and group_scaled_up >= pod.created and not _said(site, pod, _NOT_SCALING_UP))


def _last_scale_ups(site: ClusterContext) -> dict[str, datetime]:
    """By group."""
    times = sorted((at, pod.group) for pod in site.pods for at in _said(site, pod, _SCALING_UP))
    return {group: at for at, group in times}


def _said(site: ClusterContext, pod: Pod, reasons: tuple[str, ...]) -> list[datetime]:
    return [each.at for each in notices(site.view, pod, *reasons) if each.reason in reasons]


def _reason(pod: Pod) -> str:
    if pod.gates:
        return f"the scheduling gate {some(pod.gates)} holds it"
    message = specs.string(pod.condition("PodScheduled"), "message")
    # What follows is the scheduler's account of steps that would not help either.
    return brief(message.split(" preemption:")[0].split(" no new claims")[0], 240) or "no scheduler has looked at it"
