"""Records the containers and pods that ended, which Kubernetes soon forgets."""

from collections.abc import Iterator
from datetime import timedelta

from rayledger_core.kube import nested
from rayledger_core.kube.timestamps import EPOCH
from rayledger_core.ray import labels
from rayledger_core.state.cache import Cache
from rayledger_core.state.history.records import History, NodeFault, TerminationRecord, Timestamped
from rayledger_core.state.objects import Container, KubeObject, Pod, Termination

TERMINATIONS_KEPT = 8
"""Of heads, and again of workers, so that a crowd of workers cannot push out their head's."""
EFFECT_WINDOW = timedelta(minutes=3)
"""How far apart a termination and its effect may be. Ray can take that long to give up on an unreachable node."""
EVICTED_WITHIN = timedelta(seconds=60)
STARTS_WITHIN = timedelta(minutes=5)

_NODE_DISRUPTIONS: dict[str, str] = {"DeletionByTaintManager": NodeFault.UNREACHABLE, "DeletionByPodGC": NodeFault.GONE}


def between(
    objects: Cache, before: Pod | None, pod: Pod, when: Timestamped, history: History
) -> list[TerminationRecord]:
    """What ended between two versions of a pod."""
    if before and (before.deleted_at or _evicted(before)):
        return []
    if _evicted(pod):
        return [_of_pod(objects, before, pod, when, history)]
    if pod.deleted_at:
        return [] if before and before.dead else [_of_pod(objects, before, pod, when, history)]
    known = {(container.name, end.started, end.finished) for container, end in _ended_runs(before)} if before else set()
    return [
        _build_record(before, pod, history, when, **_exit_details(pod, container, end, when))
        for container, end in _ended_runs(pod)
        if (container.name, end.started, end.finished) not in known
    ]


def as_evicted(objects: Cache, end: TerminationRecord, event: KubeObject | None = None) -> TerminationRecord:
    """A pod whose containers exit with 0 when the kubelet evicts it has Succeeded, so only an Event tells.

    `event` is one that the cache does not hold yet.
    """
    pod = objects.get(end.pod.uid)
    if end.how != "exited" or end.reason == "OOMKilled" or pod is None:
        return end
    for each in filter(None, [event, *objects.children(pod, "Event")]):
        if is_eviction(each) and abs(each.created - end.at) < EVICTED_WITHIN:
            whole_pod = {"how": "evicted", "container": "", "main": True, "exit_code": None, "started": None}
            return end.model_copy(
                update=whole_pod | {"reason": "Evicted", "message": nested.string(each.body, "message")[:500]}
            )
    return end


def is_eviction(event: KubeObject) -> bool:
    return nested.string(event.body, "reason") == "Evicted"


def of_vanished(objects: Cache, pod: Pod, when: Timestamped, history: History) -> list[TerminationRecord]:
    return [] if pod.deleted_at or pod.dead else [_of_pod(objects, pod, pod, when, history)]


def record(history: History, ended: TerminationRecord) -> None:
    # A routine scale-down of idle workers says nothing about any incident.
    if ended.how == "deleted" and not (ended.head or ended.serve_apps or ended.was_ready or ended.reason):
        return
    records = sorted(
        [*(each for each in history.terminations if not _same(each, ended)), ended], key=lambda each: each.at
    )
    heads, workers = ([each for each in records if each.head == head][-TERMINATIONS_KEPT:] for head in (True, False))
    history.terminations = sorted([*heads, *workers], key=lambda each: each.at)


def node_fault(node: KubeObject | None) -> str:
    """A `NodeFault`, or empty."""
    if node is None:
        return ""
    if (ready := node.condition("Ready")) and ready.status != "True":
        return NodeFault.UNREACHABLE if ready.status == "Unknown" else NodeFault.NOT_READY
    return NodeFault.DRAINED if nested.boolean(node.spec, "unschedulable") else ""


def is_down(node: KubeObject | None) -> bool:
    return node_fault(node) in (NodeFault.UNREACHABLE, NodeFault.NOT_READY)


def _same(one: TerminationRecord, other: TerminationRecord) -> bool:
    if one.pod.uid != other.pod.uid:
        return False
    # The kubelet may report the containers that it killed before it says that it evicted their pod.
    if other.how == "evicted" and one.reason != "OOMKilled" and abs(other.at - one.at) < timedelta(seconds=30):
        return True
    return (one.how, one.container, one.started) == (other.how, other.container, other.started)


def _evicted(pod: Pod) -> bool:
    return pod.phase == "Failed" and bool(pod.reason)


def _ended_runs(pod: Pod) -> Iterator[tuple[Container, Termination]]:
    for container in (*pod.init_containers, *pod.containers):
        for end in (container.last_terminated, container.terminated):
            if end and not (container.init and end.exit_code == 0):
                yield container, end


def _exit_details(pod: Pod, container: Container, end: Termination, when: Timestamped) -> dict[str, object]:
    return {
        "how": "exited",
        "at": end.finished or when.at,
        "noticed": when.noticed and not end.finished,
        "container": container.name,
        "main": container is pod.ray,
        "exit_code": end.exit_code,
        "reason": end.reason,
        "message": end.message[-500:],
        "started": end.started,
        # A container that hangs turns unready before it ends.
        **({"was_ready": True} if _ran_long(end) else {}),
        "memory_limit": str(container.limits.get("memory", "")),
    }


def _ran_long(end: Termination) -> bool:
    return bool(end.started and end.finished and end.started > EPOCH and end.finished - end.started > STARTS_WITHIN)


def _of_pod(objects: Cache, before: Pod | None, pod: Pod, when: Timestamped, history: History) -> TerminationRecord:
    disruption = pod.condition("DisruptionTarget")
    evicted = _evicted(pod)
    source = pod if evicted else disruption
    reason, message = source.reason, source.message[:500]
    fault = _NODE_DISRUPTIONS.get(disruption.reason, "")
    if "node shutdown" in message.lower():
        fault = NodeFault.SHUT_DOWN
    elif not evicted:
        fault = node_fault(objects.named("Node", "", pod.node)) or fault
    # On a cordoned node, only an eviction is the drain's doing.
    if fault == NodeFault.DRAINED and not reason:
        fault = ""
    at = min(when.at, pod.deleted_at - timedelta(seconds=pod.grace_seconds)) if pod.deleted_at else when.at
    how = "evicted" if evicted else "deleted"
    timing = {"at": at, "noticed": when.noticed and at == when.at}
    return _build_record(
        before, pod, history, when, how=how, reason=reason, message=message, node_fault=fault, **timing
    )


def _build_record(
    before: Pod | None, pod: Pod, history: History, when: Timestamped, **details: object
) -> TerminationRecord:
    ip = pod.ip or (before.ip if before else "")
    return TerminationRecord.model_validate(
        {
            "position": when.position,
            "pod": pod.ref,
            "head": pod.is_head,
            "group": pod.group,
            "node": pod.node,
            "was_ready": bool(before and before.ready),
            "drained": labels.DRAINING_SINCE in pod.annotations,
            "serve_apps": sorted(name for name, app in history.apps.items() if ip in app.ips),
            **details,
        }
    )
