"""Timeline entries for what changed between two versions of a pod, and for its containers' saved logs."""

from collections.abc import Iterator
from datetime import datetime

from rayledger_core.kube.text import counted, detail
from rayledger_core.ray import labels
from rayledger_core.reports.timeline.entries import Line, Tone, earlier
from rayledger_core.state.objects import Container, Pod, Termination
from rayledger_proto.envelope import Stored
from rayledger_proto.probes import ContainerCaptured

STARTING = ("", "ContainerCreating", "PodInitializing")
DISRUPTIONS = {
    "EvictionByEvictionAPI": "was evicted, as by a node drain",
    "PreemptionByScheduler": "was preempted by a pod of higher priority",
    "DeletionByTaintManager": "was evicted because of a taint on its node",
    "DeletionByPodGC": "was deleted because its node is gone",
    "TerminationByKubelet": "was evicted by its node",
}
SIGNALS = {134: "SIGABRT", 137: "SIGKILL", 139: "SIGSEGV", 143: "SIGTERM"}


class PodTimeline:
    def __init__(self) -> None:
        self._probe_kills: dict[tuple[str, str], tuple[str, datetime]] = {}
        self.deleted_by_us: set[str] = set()
        self.stopping_owners: set[str] = set()
        """The UIDs of owners that are deleted or suspended, whose pods are expected to go away."""

    def note_probe_kill(self, pod_uid: str, container: str, probe: str, time: datetime) -> None:
        """A pod's status does not say that a probe was why a container ended. Only an Event does."""
        self._probe_kills[pod_uid, container] = probe, time

    def _failed_probe(self, pod: Pod, container: Container, ended: Termination) -> str:
        probe, time = self._probe_kills.pop((pod.uid, container.name), ("", None))
        # An Event that came late is about an earlier run.
        return "" if time and ended.started and time <= ended.started else probe

    def describe(self, old: Pod | None, new: Pod, deleted: bool, time: datetime) -> Iterator[Line]:
        if old is not None:
            yield from _placement(old, new)
            if labels.DRAINING_SINCE in new.annotations and labels.DRAINING_SINCE not in old.annotations:
                yield Line("pod-draining", f"{title(new)} is being drained")
        leaving = deleted or new.deleted_at is not None
        yield from self._removal(old, new, deleted)
        before = {each.name: each for each in (*old.init_containers, *old.containers)} if old else {}
        for container in (*new.init_containers, *new.containers):
            for line in self._container(before.get(container.name), container, new, time):
                # Containers end when their pod is removed, which has an entry of its own.
                yield line._replace(tone="routine") if leaving or _disruption(new) else line
        if old is not None and old.ready != new.ready and not leaving:
            yield _readiness(new)

    def _removal(self, old: Pod | None, new: Pod, deleted: bool) -> Iterator[Line]:
        who, role = title(new), "head" if new.is_head else "pod"
        was_leaving = old is not None and (old.deleted_at is not None or bool(_disruption(old)))
        if (why := _disruption(new)) and not (old and _disruption(old)):
            yield Line(f"{role}-evicted", f"{who} {why}", "trouble")
        elif (deleted or new.deleted_at) and not was_leaving:
            ours = new.uid in self.deleted_by_us
            expected = ours or new.owner_uid in self.stopping_owners
            tone: Tone = "trouble" if new.is_head and not expected else "change"
            yield Line(f"{role}-deleted", f"{who} was deleted{' by rayledger' if ours else ''}", tone)
        elif deleted:
            yield Line("pod-gone", f"{who} is gone", "routine")
        elif new.phase == "Failed" and new.reason and not (old and old.phase == "Failed"):
            text = f"{who} failed, {new.reason}{detail(new.message)}"
            yield Line("pod-failed", text, "routine" if was_leaving else "trouble")

    def _container(self, old: Container | None, new: Container, pod: Pod, time: datetime) -> Iterator[Line]:
        is_ray = new is pod.ray and (pod.is_head or pod.is_worker)
        role = ("head" if pod.is_head else "worker") if is_ray else "container"
        who = role.capitalize() if is_ray else f"{'Init container' if new.init else 'Container'} {new.name}"
        known = {_identity(ended) for ended in (old.last_terminated, old.terminated) if ended} if old else set()
        for ended in (new.last_terminated, new.terminated):
            if ended is None or _identity(ended) in known:
                continue
            known.add(_identity(ended))
            probe = self._failed_probe(pod, new, ended)
            if not (ended.exit_code or probe or is_ray or ended.reason == "OOMKilled"):
                yield Line("container-finished", f"{who} finished", "routine" if new.init else "change")
                continue
            when = earlier(ended.finished, time)
            yield Line(f"{role}-died", f"{who} died{when}: {_cause(ended, new, probe)}", "trouble")
        if old and new.restarts > old.restarts:
            times = f" {counted(new.restarts - old.restarts, 'time')}" if new.restarts > old.restarts + 1 else ""
            yield Line(f"{role}-restarted", f"{who} was restarted{times} in the same pod")
        if new.waiting not in STARTING and not (old and old.waiting == new.waiting):
            # The message of a back-off only repeats the names.
            message = "" if new.waiting.endswith("BackOff") else detail(new.waiting_message)
            yield Line("container-waiting", f"{who} is held in {new.waiting}{message}", "trouble")


def describe_capture(captured: ContainerCaptured, _: Stored) -> Iterator[Line]:
    if last_line := (captured.log or "").strip().rpartition("\n")[2]:
        yield Line("log-captured", f"The log of {captured.container} was saved, and ends{detail(last_line)}")
    else:
        yield Line("log-captured", f"No log of {captured.container} was saved{detail(captured.withheld)}", "routine")


def title(pod: Pod) -> str:
    if pod.is_head:
        return "Head pod"
    return f"Worker pod of group {pod.group or '?'}" if pod.is_worker else "Pod"


def _identity(ended: Termination) -> tuple[datetime | None, datetime | None]:
    return ended.started, ended.finished


def _cause(ended: Termination, container: Container, probe: str) -> str:
    code = f"exit code {ended.exit_code}" + (f" ({SIGNALS[ended.exit_code]})" if ended.exit_code in SIGNALS else "")
    if ended.reason == "OOMKilled":
        limit = container.limits.get("memory")
        return f"OOMKilled, {f'memory limit {limit}' if limit else 'with no memory limit of its own'}"
    if probe:
        return f"killed for failing its {probe} probe, {code}"
    reason = "" if ended.reason in ("", "Error", "Completed") else f"{ended.reason}, "
    return f"{reason}{code}{detail(ended.message)}"


def _disruption(pod: Pod) -> str:
    if pod.reason == "Evicted":
        return f"was evicted by its node{detail(pod.message)}"
    if not pod.holds("DisruptionTarget"):
        return ""
    condition = pod.condition("DisruptionTarget")
    return DISRUPTIONS.get(condition.reason, "was evicted") + detail(condition.message)


def _placement(old: Pod, new: Pod) -> Iterator[Line]:
    before, now = old.condition("PodScheduled"), new.condition("PodScheduled")
    if now.status == "False" and now.message != before.message:
        yield Line("pod-unschedulable", f"{title(new)} cannot be scheduled{detail(now.message)}", "trouble")
    if new.node and not old.node:
        tone: Tone = "recovery" if before.status == "False" else "routine"
        yield Line("pod-scheduled", f"{title(new)} was scheduled on {new.node}", tone)


def _readiness(pod: Pod) -> Line:
    if pod.ready:
        return Line("pod-ready", f"{title(pod)} is ready")
    # A container that has ended has an entry of its own.
    explained = any(each.terminated or each.waiting for each in pod.containers) or bool(_disruption(pod))
    return Line("pod-unready", f"{title(pod)} is not ready", "routine" if explained else "trouble")
