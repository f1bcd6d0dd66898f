"""Waits for Kueue's admission or in a batch scheduler's queue, for the planners and the rules alike."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from rayledger_core.kube import nested
from rayledger_core.ray import batch_schedulers as batch
from rayledger_core.ray import kueue
from rayledger_core.ray.batch_schedulers import Members, Scheduler
from rayledger_core.ray.kinds import KUEUE_WORKLOAD
from rayledger_core.state import scheduling
from rayledger_core.state.objects import KubeObject, Pod, RayCluster, RayJob, RayObject, RayService
from rayledger_core.state.view import View

KUEUE = "Kueue"
QUEUED = "Queued"
"""The reason of a condition during such a wait."""
MADE_TOGETHER = timedelta(minutes=1)
_NO_QUEUE = re.compile(r"Queue \S+ (doesn't|does not) exist|ApplicationRejected")
"""As Kueue, KAI and YuniKorn put it. Volcano refuses the PodGroup, or ignores it."""
_CONSTRAINT = re.compile(r"affinity|selector|taint", re.IGNORECASE)
_SCARCITY = re.compile(r"insufficient|enough|quota", re.IGNORECASE)
_POD_EVENTS = ("FailedScheduling", "Unschedulable", "PodUnschedulable", "GangScheduling", "Scheduling", "Pipelined")
_KUEUE_EVENTS = ("CreatedWorkload", "DeletedWorkload", "Started", "Stopped")
_GATE_OF_SINGLE_PODS = "kueue.x-k8s.io/admission"


class Report(NamedTuple):
    """A scheduler's own words, and the object that has them."""

    text: str
    source: KubeObject


@dataclass(frozen=True)
class Wait:
    scheduler: str
    queue: str
    since: datetime
    needs: list[Members]
    pods: tuple[Pod, ...]
    """Those that wait. There are none before Kueue's admission."""
    reports: tuple[Report, ...]
    noticed: bool
    """False if there should be a sign that the scheduler has looked at it, and there is none."""

    @property
    def lacks_queue(self) -> bool:
        return any(_NO_QUEUE.search(each.text) for each in self.reports)

    @property
    def exceeds_queue(self) -> bool:
        """Whether Kueue could not admit it even if nothing else ran."""
        texts = [each.text for each in self.reports]
        return any("> maximum capacity" in text and "unused quota" not in text for text in texts)

    @property
    def ordinary(self) -> bool:
        """Whether its turn will come."""
        return self.noticed and not (self.lacks_queue or self.exceeds_queue)

    @property
    def place(self) -> str:
        return f"{self.scheduler}'s queue {self.queue}" if self.queue else f"the queue of {self.scheduler}"


def workload_of(view: View, obj: RayObject) -> KubeObject | None:
    """The newest that is not over. An elastic job has a second while it grows."""
    found = view.objects.children(obj, KUEUE_WORKLOAD)
    live = (each for each in found if not each.deleted_at and not each.holds("Finished"))
    return max(live, key=lambda each: (each.created, not each.holds("Admitted")), default=None)


def is_under_kueue(view: View, obj: RayObject) -> bool:
    """Kueue can be set to manage objects that name no queue."""
    if kueue.QUEUE in obj.labels or workload_of(view, obj):
        return not obj.job_spec.selected_cluster
    return any(kueue.is_admitted(each.cluster_spec) for each in (obj, *view.objects.children(obj, RayCluster)))


def awaits_admission(obj: RayObject) -> bool:
    """Whether the field that Kueue sets is set. For a RayService that is not `spec.suspend`."""
    if isinstance(obj, RayService):
        return obj.cluster_spec.suspend and not obj.spec.suspend
    if isinstance(obj, RayJob):
        return obj.spec.suspend and not obj.status.finished
    return isinstance(obj, RayCluster) and nested.boolean(obj.spec, "suspend")


def admission_wait(view: View, obj: RayObject) -> Wait | None:
    if obj.deleted_at or obj.spec.managed_elsewhere or not (awaits_admission(obj) and is_under_kueue(view, obj)):
        return None
    workload, events = workload_of(view, obj), _events(view, obj, _KUEUE_EVENTS)
    reports = _workload_reports(workload) if workload else []
    stops = [each for each in events[-1:] if each.source.body["reason"] == "Stopped"]
    changes = [each.last_transition_time for each in obj.conditions] + [each.source.created for each in events]
    if workload:
        changes = [workload.created, workload.condition("QuotaReserved").last_transition_time]
    # Kueue makes a Workload only once the pods are gone.
    has_pods = any(view.objects.pods(each) for each in (obj, *view.objects.children(obj, RayCluster)))
    spec = obj.cluster_spec
    needs = [Members("head", 1, spec.head.pod_spec), *(Members(g.name, g.wanted_pods, g.pod_spec) for g in spec.groups)]
    return Wait(
        scheduler=KUEUE,
        queue=obj.labels.get(kueue.QUEUE, ""),
        since=max(filter(None, (obj.created, *changes))),
        needs=needs,
        pods=(),
        reports=tuple(reports or stops),
        noticed=bool(workload) or has_pods or not view.covers(KUEUE_WORKLOAD, obj.namespace),
    )


def cluster_wait(view: View, cluster: RayCluster) -> Wait | None:
    """None also if no node could take a pod whatever is free, which is no matter of queueing."""
    if cluster.spec.suspend:
        # Kueue can manage a RayService's cluster by itself.
        owner = view.objects.parent(cluster, RayObject)
        through_owner = owner and (awaits_admission(owner) or kueue.is_admitted(owner.cluster_spec))
        return None if through_owner else admission_wait(view, cluster)
    unplaced = [pod for pod in view.objects.pods(cluster) if not pod.node and not pod.deleted_at]
    if gated := [pod for pod in unplaced if pod.gates and all(gate.startswith(kueue.PREFIX) for gate in pod.gates)]:
        return _gated(view, cluster, gated)
    queued = [pod for pod in unplaced if not pod.gates and _is_for_a_queue(pod, cluster)]
    if not queued or any(_fits_no_node(pod.condition("PodScheduled").message) for pod in queued):
        return None
    return _in_batch_queue(view, cluster, batch.BY_SCHEDULER_NAME[queued[0].scheduler], queued)


def waits_its_turn(view: View, cluster: RayCluster) -> bool:
    wait = cluster_wait(view, cluster)
    return wait is not None and wait.ordinary


def left_queue_at(view: View, obj: RayObject) -> datetime | None:
    """When its last wait ended. Deadlines count from then. None if it is in no queue's care."""
    workload = workload_of(view, obj)
    times = [workload.condition("Admitted").last_transition_time] if workload and workload.holds("Admitted") else []
    return max(filter(None, (*times, *map(placed_at, view.objects.pods(obj)))), default=None)


def placed_at(pod: Pod) -> datetime | None:
    """When a pod that went through a queue got its node."""
    queued = pod.scheduler in batch.BY_SCHEDULER_NAME or kueue.POD_SET in pod.labels
    return pod.condition("PodScheduled").last_transition_time if queued and pod.node else None


def _is_for_a_queue(pod: Pod, cluster: RayCluster) -> bool:
    found = scheduling.scheduling_of_pod(pod, cluster)
    return bool(found and (found.gang or found.scheduler.always_gang or found.scheduler.pod_queue_label in pod.labels))


def _fits_no_node(message: str) -> bool:
    constrained = _CONSTRAINT.search(message) and not _SCARCITY.search(message)
    return bool(constrained) or "persistentvolumeclaim" in message.lower()


def _gated(view: View, cluster: RayCluster, pods: list[Pod]) -> Wait:
    """An elastic job's new pods wait for a larger Workload. Once that is admitted, Kueue lifts the gates at once."""
    owners = (each for each in view.objects.owner_chain(cluster) if isinstance(each, RayObject))
    workload = next(filter(None, (workload_of(view, each) for each in owners)), None)
    pending = workload is not None and not workload.holds("Admitted")
    unknown = not view.covers(KUEUE_WORKLOAD, cluster.namespace) or _GATE_OF_SINGLE_PODS in pods[0].gates
    admitted = workload.condition("Admitted").last_transition_time if workload and not pending else None
    return Wait(
        scheduler=KUEUE,
        queue=cluster.labels.get(kueue.QUEUE, ""),
        since=max(filter(None, (min(pod.created for pod in pods), admitted))),
        needs=_members(cluster, pods),
        pods=tuple(pods),
        reports=tuple(_workload_reports(workload)) if workload and pending else (),
        noticed=pending or unknown,
    )


def _in_batch_queue(view: View, cluster: RayCluster, scheduler: Scheduler, pods: list[Pod]) -> Wait:
    since, group = min(pod.created for pod in pods), None
    if scheduler.pod_group_kind:
        group = scheduling.pod_group_of(view, scheduler, scheduling.pod_group_owner(view, scheduler, cluster))
    of_pods = next(filter(None, (_pod_reports(view, pod) for pod in sorted(pods, key=_most_telling))), [])
    # An older PodGroup may still have what was said of earlier pods.
    is_current = group and (of_pods or group.created > since - MADE_TOGETHER)
    reports = [*(_pod_group_reports(view, group) if group and is_current else ()), *of_pods]
    return Wait(
        scheduler=scheduler.title,
        queue=(group and nested.string(group.spec, "queue")) or pods[0].labels.get(scheduler.pod_queue_label, ""),
        since=since,
        needs=_members(cluster, pods),
        pods=tuple(pods),
        reports=tuple({each.text: each for each in reports}.values()),
        noticed=bool(reports),
    )


def _most_telling(pod: Pod) -> tuple[bool, bool]:
    """Volcano calls a pod `Schedulable` if it waits only for the rest of its gang."""
    return not pod.reason, pod.condition("PodScheduled").reason in ("", "Schedulable")


def _members(cluster: RayCluster, pods: list[Pod]) -> list[Members]:
    groups, spec = [pod.group for pod in pods], cluster.spec
    return [
        Members(name, groups.count(name), spec.groups_by_name.get(name, spec.head).pod_spec)
        for name in sorted(set(groups))
    ]


def _workload_reports(workload: KubeObject) -> list[Report]:
    reserved, evicted = workload.condition("QuotaReserved"), workload.condition("Evicted")
    texts = [reserved.message if reserved.status == "False" else "", evicted.message * (evicted.status == "True")]
    for check in nested.sequence(workload.status, "admissionChecks") if reserved.status == "True" else ():
        if (state := nested.string(check, "state")) != "Ready":
            texts.append(
                f"admission check {nested.string(check, 'name')} is {state}: {nested.string(check, 'message')}"
            )
    return [Report(text, workload) for text in dict.fromkeys(texts) if text]


def _pod_reports(view: View, pod: Pod) -> list[Report]:
    """YuniKorn fails the pods of an application that it rejects, and gives others of a gang only Events."""
    if pod.reason:
        return [Report(f"{pod.reason}:{pod.message}", pod)]
    scheduled = pod.condition("PodScheduled")
    if scheduled.status == "False":
        return [Report(scheduled.message or scheduled.reason, pod)]
    return _events(view, pod, _POD_EVENTS)[-1:]


def _pod_group_reports(view: View, group: KubeObject) -> list[Report]:
    """Only an Event tells that Volcano keeps a gang out of its queue for lack of quota."""
    phase = nested.string(group.status, "phase")
    events = _events(view, group, ("Unschedulable",)) if phase == "Pending" else []
    of_quota = [each for each in events if each.source.body.get("type") == "Normal"][-1:]
    unschedulable = group.holds("Unschedulable") and phase != "Running"
    return [*of_quota, *([Report(group.condition("Unschedulable").message, group)] if unschedulable else ())]


def _events(view: View, obj: KubeObject, reasons: tuple[str, ...]) -> list[Report]:
    """The oldest first."""
    found = (each for each in view.objects.children(obj, "Event") if each.body.get("reason") in reasons)
    return [Report(nested.string(each.body, "message"), each) for each in sorted(found, key=lambda each: each.created)]
