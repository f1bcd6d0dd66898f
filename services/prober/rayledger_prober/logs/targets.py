"""Chooses the containers whose logs are worth capturing."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from rayledger_core.state import Container, Pod, Termination
from rayledger_proto.probes import HeadProbed

INIT_BESIDE_READY_HEAD = timedelta(seconds=20)
INIT_OTHERWISE = timedelta(seconds=60)
UNREADY = timedelta(seconds=120)
AUTOSCALER = "autoscaler"
# Kubernetes gives times in whole seconds.
ROUNDING = timedelta(seconds=1)


@dataclass(frozen=True)
class CaptureTarget:
    pod: Pod
    container: str
    run: int
    started: datetime | None
    end: Termination | None = None
    """None if it is stuck."""
    previous: bool = False
    """Whether the kubelet had moved on from this run when the pod was seen."""

    @property
    def key(self) -> str:
        """The same in every process. Restart counts can be reset, so the start time names the run where it is known."""
        run = f"{self.started.timestamp():.0f}" if self.started else f"run{self.run}"
        return f"{self.pod.uid}.{self.container}.{run}.{'ended' if self.end else 'stuck'}"


def ended(pod: Pod) -> Iterator[CaptureTarget]:
    for container in (*pod.init_containers, *pod.containers):
        # While a container waits to be restarted, its count is still that of the run that ended.
        last_run = container.restarts if container.waiting else max(0, container.restarts - 1)
        runs = (container.last_terminated, last_run, True), (container.terminated, container.restarts, False)
        for end, run, previous in runs:
            if end and _is_abnormal(pod, container, end):
                yield CaptureTarget(pod, container.name, run, end.started, end, previous)


def _is_abnormal(pod: Pod, container: Container, end: Termination) -> bool:
    if pod.deleted_at:
        asked_at = pod.deleted_at - timedelta(seconds=pod.grace_seconds)
        if end.finished is None or end.finished >= asked_at:
            return False
    runs_ray = container is pod.ray and (pod.is_head or pod.is_worker)
    return runs_ray or end.exit_code != 0 or end.reason == "OOMKilled"


def stuck(
    pod: Pod, head: Pod | None, probe: HeadProbed | None, now: datetime, *, starved: bool
) -> Iterator[CaptureTarget]:
    """The pod's stuck containers. If `starved`, the cluster has lasting unmet demand, so its autoscaler counts."""
    if pod.deleted_at:
        return
    found = [_stuck_init(pod, head, now), _unready_ray(pod, probe, now)]
    if starved and pod.is_head:
        found += [container for container in pod.containers if container.name == AUTOSCALER]
    for container in found:
        if container and container.running_since:
            yield CaptureTarget(pod, container.name, container.restarts, container.running_since)


def _stuck_init(pod: Pod, head: Pod | None, now: datetime) -> Container | None:
    # A native sidecar runs for ever too, but it is ready, or a later init container has started.
    running = [each for each in pod.init_containers if each.running_since and not each.ready]
    if pod.phase != "Pending" or not running or not (since := running[-1].running_since):
        return None
    head_ready = head.condition("Ready").last_transition_time if head and head.ready else None
    late = head_ready is not None and now - max(since, head_ready) > INIT_BESIDE_READY_HEAD
    return running[-1] if late or now - since > INIT_OTHERWISE else None


def _unready_ray(pod: Pod, probe: HeadProbed | None, now: datetime) -> Container | None:
    ray = pod.ray
    if ray is None or ray.ready or ray.running_since is None:
        return None
    if now - max(ray.running_since, pod.condition("Ready").last_transition_time or ray.running_since) <= UNREADY:
        return None
    return ray if pod.is_head or _may_be_outside(pod, probe) else None


def _may_be_outside(worker: Pod, probe: HeadProbed | None) -> bool:
    """A worker that has joined Ray and holds no replica is unready by design."""
    if probe is None or probe.nodes is None:
        return probe is not None and probe.failure is not None
    return not any(node.alive and node.ip == worker.ip for node in probe.nodes)
