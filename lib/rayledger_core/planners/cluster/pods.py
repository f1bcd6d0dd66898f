"""What heads and workers have in common: dying, and being stuck."""

from datetime import timedelta

from rayledger_core.builders import submitter
from rayledger_core.planners import adoption
from rayledger_core.planners.cluster.desired_spec import EARLIER, DesiredSpec
from rayledger_core.planners.plan_builder import PlanBuilder, Reason, annotate, backoff
from rayledger_core.ray import labels
from rayledger_core.state import Container, Pod
from rayledger_core.state.reconcile_state import STREAK_ENDS

TIME_TO_CAPTURE = timedelta(seconds=3)
_STARTING = ("", "ContainerCreating", "PodInitializing")


def remove_dead(draft: PlanBuilder, group: str, pods: list[Pod]) -> None:
    """Deletes dead pods, so that they are replaced. Those that keep dying wait longer each time."""
    if not pods:
        return
    lane, because = f"dead/{group}", f"{pods[0].name} {death(pods[0])}"
    streak = draft.memory.deletions.get(lane)
    count = streak.count if streak and draft.now < streak.at + STREAK_ENDS else 0
    if streak and count > 1 and not draft.due(streak.at + backoff(count - 1, 10, 300)):
        draft.wait("ReplacementBackOff", f"{because}; after {count} replacements in a row, the next one waits")
        return
    ends = [pod.ray.terminated.finished for pod in pods if pod.ray and pod.ray.terminated]
    last_end = max(filter(None, ends), default=None)
    # The pod's log goes with it. A node's clock may be ahead, which must not hold the pod.
    if draft.policy.capture_logs and last_end and last_end <= draft.now and not draft.due(last_end + TIME_TO_CAPTURE):
        return
    draft.delete(lane, "HeadPod" if group == labels.HEAD_GROUP else "WorkerPod", because, list(pods))


def death(pod: Pod) -> str:
    if reason := pod.status.get("reason"):
        return f"ended: {reason}"
    ended = [(each.name, each.terminated) for each in (*pod.init_containers, *pod.containers) if each.terminated]
    for name, end in sorted(ended, key=lambda pair: pair[1].exit_code == 0):
        return f"ended: {name} exited with {end.exit_code} ({end.reason})"
    return f"ended in phase {pod.phase}"


def adopt(draft: PlanBuilder, wanted: DesiredSpec, pods: list[Pod]) -> None:
    """Marks another operator's pods with their template, so that a pending edit or the next one does roll them."""
    for pod in _unmarked(pods)[:100]:
        pending = adoption.for_pod(draft.view, draft.owner, pod)
        marks = {labels.TEMPLATE: EARLIER if pending == "yes" else wanted.template(pod.group)}
        if pending == "maybe":
            marks[labels.UNCONFIRMED] = "true"
        draft.do(annotate(pod, marks, lane=f"adopt/{pod.group}", because="the pod was made by another operator"))


def _unmarked(pods: list[Pod]) -> list[Pod]:
    return [pod for pod in pods if labels.TEMPLATE not in pod.annotations and not pod.deleted_at]


def report_pending_edit(draft: PlanBuilder, wanted: DesiredSpec, everyone: list[Pod]) -> None:
    pods = [pod for pod in everyone if wanted.replaces(pod) and not pod.deleted_at]
    draft.edit_unsettled = any(adoption.for_pod(draft.view, draft.owner, pod) != "no" for pod in _unmarked(pods))
    if any(labels.UNCONFIRMED in pod.annotations for pod in pods):
        draft.stall(
            "SpecUnconfirmed",
            "an edit was made while no operator ran, and the pods do not show whether it changed their template. "
            f"If it did, delete the pods that have the annotation {labels.UNCONFIRMED}. If not, remove it from them.",
        )


def trouble(pod: Pod) -> Reason | None:
    """Why a pod is not getting anywhere, in the words of the scheduler or the kubelet."""
    scheduled = pod.condition("PodScheduled")
    if scheduled.get("status") == "False":
        return Reason(scheduled.get("reason") or "Unschedulable", f"{pod.name}: {scheduled.get('message', '')}")
    for container in (*pod.init_containers, *pod.containers):
        if found := _container_trouble(container):
            return Reason(found.reason, f"{pod.name}: container {container.name} {found.message}")
    return None


def _container_trouble(container: Container) -> Reason | None:
    end = container.terminated or (container.last_terminated if container.waiting == "CrashLoopBackOff" else None)
    if end and (end.exit_code or not (container.init or container.name == submitter.NAME)):
        reason = "CrashLoopBackOff" if container.restarts else end.reason or "Error"
        return Reason(reason, f"exited with {end.exit_code} ({end.reason})")
    if container.waiting in ("ErrImagePull", "ImagePullBackOff"):
        # The kubelet alternates between the two, and each swap would cost a status write.
        return Reason("ImagePullBackOff", f"cannot pull the image {container.image}")
    if container.waiting not in _STARTING:
        return Reason(container.waiting, f"cannot start: {container.waiting_message}")
    return None
