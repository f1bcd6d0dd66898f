"""Remembers the containers and pods that ended, which Kubernetes soon forgets."""

from collections.abc import Iterator
from datetime import timedelta

from rayledger_core.ray import specs
from rayledger_core.state import Container, KubeObject, Pod, Termination, View
from rayledger_core.state.history.records import History, LogTail, TerminationRecord, Timestamped
from rayledger_core.state.objects import EPOCH
from rayledger_proto.probes import ContainerCaptured

DEATHS_KEPT = 8
"""Of heads, and again of workers, so that a crowd of workers cannot push out their head's."""
CAPTURES_KEPT = 3
LOG_CHARACTERS = 8000
STARTS_WITHIN = timedelta(minutes=5)

_NODE_DISRUPTIONS = {"DeletionByTaintManager": "stopped answering", "DeletionByPodGC": "went away"}


def between(view: View, before: Pod | None, pod: Pod, mark: Timestamped, history: History) -> list[TerminationRecord]:
    """What ended between two sights of a pod."""
    if before and (before.deleted_at or _evicted(before)):
        return []
    if _evicted(pod):
        return [_whole(view, before, pod, mark, history)]
    if pod.deleted_at:
        return [] if before and before.dead else [_whole(view, before, pod, mark, history)]
    known = {(container.name, end.started, end.finished) for container, end in _ends(before)} if before else set()
    return [
        _death(before, pod, history, mark, **_exit(pod, container, end, mark))
        for container, end in _ends(pod)
        if (container.name, end.started, end.finished) not in known
    ]


def of_vanished(view: View, pod: Pod, mark: Timestamped, history: History) -> list[TerminationRecord]:
    return [] if pod.deleted_at or pod.dead else [_whole(view, pod, pod, mark, history)]


def remember(history: History, death: TerminationRecord) -> None:
    # A routine scale-down of idle workers says nothing about any incident.
    if death.how == "deleted" and not (death.head or death.held or death.was_ready or death.reason):
        return
    deaths = sorted(
        [*(each for each in history.terminations if not _same(each, death)), death], key=lambda each: each.at
    )
    heads, workers = ([each for each in deaths if each.head == head][-DEATHS_KEPT:] for head in (True, False))
    history.terminations = sorted([*heads, *workers], key=lambda each: each.at)


def remember_words(history: History, captured: ContainerCaptured, mark: Timestamped, *, head: bool) -> None:
    words = LogTail(
        at=mark.at,
        position=mark.position,
        pod_uid=captured.pod.uid,
        container=captured.container,
        head=head,
        finished=captured.finished_at,
        log=_telling_part(captured.log or ""),
        withheld=captured.withheld,
    )
    run = words.pod_uid, words.container, words.finished
    same = [each for each in history.log_tails if (each.pod_uid, each.container, each.finished) == run]
    if same and not words.log:
        return
    kept = [*(each for each in history.log_tails if each not in same), words]
    history.log_tails = [
        each for side in (True, False) for each in [one for one in kept if one.head == side][-CAPTURES_KEPT:]
    ]


def node_fault(node: KubeObject | None) -> str:
    if node is None:
        return ""
    if node.condition("Ready") and not node.holds("Ready"):
        return "stopped answering" if node.condition("Ready").get("status") == "Unknown" else "is not ready"
    return "was drained" if node.spec.get("unschedulable") else ""


def is_down(node: KubeObject | None) -> bool:
    return node_fault(node) not in ("", "was drained")


def _same(one: TerminationRecord, other: TerminationRecord) -> bool:
    if one.pod.uid != other.pod.uid:
        return False
    # The kubelet may report the containers that it killed before it says that it evicted their pod.
    if other.how == "evicted" and one.reason != "OOMKilled" and abs(other.at - one.at) < timedelta(seconds=30):
        return True
    return (one.how, one.container, one.started) == (other.how, other.container, other.started)


def _evicted(pod: Pod) -> bool:
    return pod.phase == "Failed" and bool(pod.status.get("reason"))


def _ends(pod: Pod) -> Iterator[tuple[Container, Termination]]:
    for container in (*pod.init_containers, *pod.containers):
        for end in (container.last_terminated, container.terminated):
            if end and not (container.init and end.exit_code == 0):
                yield container, end


def _exit(pod: Pod, container: Container, end: Termination, mark: Timestamped) -> dict[str, object]:
    return {
        "how": "exited",
        "at": end.finished or mark.at,
        "noticed": mark.noticed and not end.finished,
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


def _whole(view: View, before: Pod | None, pod: Pod, mark: Timestamped, history: History) -> TerminationRecord:
    disruption = pod.condition("DisruptionTarget")
    evicted = _evicted(pod)
    source = pod.status if evicted else disruption
    reason, message = specs.string(source, "reason"), specs.string(source, "message")[:500]
    fault = _NODE_DISRUPTIONS.get(specs.string(disruption, "reason"), "")
    if "node shutdown" in message.lower():
        fault = "was shut down"
    elif not evicted:
        fault = node_fault(view.objects.named("Node", "", pod.node)) or fault
    # On a cordoned node, only an eviction is the drain's doing.
    if fault == "was drained" and not reason:
        fault = ""
    at = min(mark.at, pod.deleted_at - timedelta(seconds=pod.grace_seconds)) if pod.deleted_at else mark.at
    how = "evicted" if evicted else "deleted"
    when = {"at": at, "noticed": mark.noticed and at == mark.at}
    return _death(before, pod, history, mark, how=how, reason=reason, message=message, node_fault=fault, **when)


def _death(before: Pod | None, pod: Pod, history: History, mark: Timestamped, **details: object) -> TerminationRecord:
    ip = pod.ip or (before.ip if before else "")
    return TerminationRecord.model_validate(
        {
            "position": mark.position,
            "pod": pod.ref,
            "head": pod.is_head,
            "group": pod.group,
            "node": pod.node,
            "was_ready": bool(before and before.ready),
            "held": sorted(name for name, app in history.apps.items() if ip in app.ips),
            **details,
        }
    )


def _telling_part(log: str) -> str:
    """The end of a log, unless a panic's long stack would push its first line out."""
    panic = log.rfind("panic: ")
    start = max(0, len(log) - LOG_CHARACTERS)
    if 0 <= panic < start + LOG_CHARACTERS // 2:
        start = max(0, panic - LOG_CHARACTERS * 3 // 4)
    return log[start : start + LOG_CHARACTERS]
