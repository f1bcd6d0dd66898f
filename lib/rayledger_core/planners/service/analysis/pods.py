"""Fails a new cluster whose pods can never run. Pods that wait for a node, a volume or a registry may yet."""

import re
from collections.abc import Iterator
from datetime import timedelta

from rayledger_core.kube import nested
from rayledger_core.kube.text import brief
from rayledger_core.planners.service.analysis.candidate import Candidate
from rayledger_core.planners.service.analysis.past import WITH_ITS_POD, distinct, ran_out_of_memory
from rayledger_core.state import Container, Pod
from rayledger_core.state.history.records import History, TerminationRecord
from rayledger_core.state.release_failures import IMAGE_MISSING, PODS_CRASH, Failure

CRASHES = 3
CRASHES_AFTER_READY = 5
"""A pod that gets ready each time may have been killed, so it is given more tries."""
STAYS_UP = timedelta(seconds=60)
IMAGE_WAIT = timedelta(seconds=30)
"""The kubelet has tried twice more by then, in case the image was still being pushed."""
_NEVER_PULLED = ("InvalidImageName", "ErrImageNeverPull")
_NOT_PULLED = ("ErrImagePull", "ImagePullBackOff")
_NO_SUCH_IMAGE = re.compile(r"code = NotFound|: not found|manifest unknown|name unknown|repository does not exist")


def failure(candidate: Candidate) -> Failure | None:
    if not candidate.is_new_cluster:
        return None
    groups: dict[str, list[Pod]] = {}
    for pod in sorted(candidate.pods, key=lambda pod: (not pod.is_head, pod.name)):
        groups.setdefault("" if pod.is_head else pod.group, []).append(pod)
    for group, pods in groups.items():
        # If one pod of a group works, the others' trouble is their nodes'.
        if not any(_works(candidate, pod) for pod in pods):
            for found in (*_missing_images(candidate, group, pods), *_crashes(candidate, group, pods)):
                return found
    return None


def _containers(pod: Pod) -> tuple[Container, ...]:
    return (*pod.init_containers, *pod.containers)


def _works(candidate: Candidate, pod: Pod) -> bool:
    """A worker without a replica is never ready."""
    starts = [each.running_since for each in pod.containers]
    return pod.ready or all(start and candidate.plan.now - start >= STAYS_UP for start in starts)


def _missing_images(candidate: Candidate, group: str, pods: list[Pod]) -> Iterator[Failure]:
    plan, old = candidate.plan, candidate.rollout.active
    old_pods = plan.objects.pods(old) if old and old is not candidate.cluster else []
    known = {each.image for pod in old_pods for each in _containers(pod)}
    for pod in pods:
        since = pod.condition("PodScheduled").last_transition_time or pod.created
        for container in _containers(pod):
            error = container.image not in known and _why_missing(candidate, pod, container)
            if error and plan.is_due(since + IMAGE_WAIT):
                yield candidate.failure(IMAGE_MISSING, group=group, since=since, error=brief(error))


def _why_missing(candidate: Candidate, pod: Pod, container: Container) -> str:
    if container.waiting in _NEVER_PULLED:
        return container.waiting_message or container.waiting
    if container.waiting not in _NOT_PULLED:
        return ""
    # The pod's own message alternates between the error and the back-off, while the Event keeps the error.
    events = (nested.string(each.body, "message") for each in candidate.plan.objects.children(pod, "Event"))
    messages = (container.waiting_message, *sorted(each for each in events if container.image in each))
    return next(filter(_NO_SUCH_IMAGE.search, messages), "")


def _crashes(candidate: Candidate, group: str, pods: list[Pod]) -> Iterator[Failure]:
    ends = _crashes_of(candidate.history, group)
    down = [(each, end) for pod in pods for each in _containers(pod) if (end := _failed_run(each))]
    started = candidate.revision.started_at
    # What the two clusters share, such as Redis, may be at fault.
    shared = sum(end.at > started - STAYS_UP for end in _crashes_of(candidate.old_history, group)) > 1
    if not (ends and down) or shared:
        return
    early = [end for end in ends if not end.was_ready or ran_out_of_memory(end)]
    # The history keeps few ends, so a large group's show only one round of them.
    lost_head = group and any(end.head and end.main for end in candidate.history.terminations)
    restarts = max(each.restarts for each, _ in down) if len(early) == len(ends) and not lost_head else 0
    rounds = max(len(distinct([end.at for end in early])), restarts)
    if rounds >= CRASHES or len(distinct([end.at for end in ends])) >= CRASHES_AFTER_READY:
        yield candidate.failure(PODS_CRASH, group=group, since=ends[0].at, error=down[0][1])


def _failed_run(container: Container) -> str:
    """How it ended, if it is down after a failure."""
    end = container.terminated or (container.last_terminated if container.waiting else None)
    return (
        f"container {container.name} exited with exit code {end.exit_code} ({end.reason})"
        if end and end.exit_code
        else ""
    )


def _crashes_of(history: History, group: str) -> list[TerminationRecord]:
    """A worker that exits because its head did has not crashed."""
    heads = [end.at for end in history.terminations if end.head and end.main]
    ends = (end for end in history.terminations if end.how == "exited" and end.exit_code)
    if not group:
        return [end for end in ends if end.head]
    own = (end for end in ends if not end.head and end.group == group)
    return [end for end in own if not any(-WITH_ITS_POD < end.at - at < 2 * WITH_ITS_POD for at in heads)]
