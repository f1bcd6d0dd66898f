"""A pod's Kubernetes probes: who wrote them, what they ask, and how they failed."""

import re

from rayledger_core.builders.command import AGENT_PORT
from rayledger_core.causes.pod_settings import Group
from rayledger_core.diagnosis.claims import quoted
from rayledger_core.diagnosis.context import ClusterContext, changed_at, running_since
from rayledger_core.diagnosis.kube_events import KubeEvent, events_about
from rayledger_core.kube import nested
from rayledger_core.kube.text import brief
from rayledger_core.state import Pod
from rayledger_proto.base import Json
from rayledger_proto.incidents import Claim

READY_SECONDS = 45
_CANNOT_RUN = re.compile(
    r"command not found|executable file not found|[:\]] not found|no such file or directory", re.IGNORECASE
)
# What the container runtime says about a probe of a container that has just ended.
_TOO_LATE = re.compile(r"code = NotFound|CONTAINER_EXITED|stopped (container|state)|no running task")
_LOCAL_PORT = re.compile(r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0)[:/](\d{2,5})\b")


def long_unready(cluster: ClusterContext) -> list[Pod]:
    running = (
        (pod, started) for pod in cluster.pods if (started := running_since(pod)) and pod.ray and not pod.ray.ready
    )
    return [
        pod for pod, started in running if cluster.timer.passed(max(started, changed_at(pod, "Ready")), READY_SECONDS)
    ]


def probe_failure(cluster: ClusterContext, pod: Pod, *probes: str) -> KubeEvent | None:
    """`probes` are among Liveness, Readiness and Startup."""
    failures = [each for each in events_about(cluster.view, pod, "Unhealthy") if each.message.startswith(probes)]
    failures = [each for each in failures if not _TOO_LATE.search(each.whole)]
    return next((each for each in failures if cannot_run(each)), failures[0] if failures else None)


def kubelets_words(failure: KubeEvent) -> Claim:
    return quoted("The kubelet says", failure.whole, failure, pick=brief)


def cannot_run(failure: KubeEvent | None) -> bool:
    return failure is not None and _CANNOT_RUN.search(failure.whole) is not None


def probe_name(failure: KubeEvent) -> str:
    """Its field in a container, such as `readinessProbe`."""
    return f"{failure.message.partition(' ')[0].lower()}Probe"


def written_probe(group: Group, name: str, container: str = "") -> Json:
    """The probe as the template has it, by default of Ray's container. Empty if it is the operator's own."""
    listed = [each for kind in ("containers", "initContainers") for each in nested.sequence(group.spec.pod_spec, kind)]
    named = next((each for each in listed if nested.string(each, "name") == container), group.spec.ray_container)
    return nested.mapping(named, name)


def ports_asked(group: Group, probe: Json) -> set[int]:
    named = (nested.at(probe, kind, "port") for kind in ("httpGet", "tcpSocket", "grpc"))
    ports = {each if isinstance(each, int) else group.spec.named_port(str(each), 0) for each in named if each}
    return {*ports, *map(int, _LOCAL_PORT.findall(str(nested.sequence(probe, "exec", "command"))))} - {0}


def agent_port(group: Group) -> int:
    return group.spec.port_param("dashboard-agent-listen-port", AGENT_PORT)


def asks_only_ray(group: Group, name: str) -> bool:
    """Whether the probe is the operator's own, or like that asks the health route of Ray's agent."""
    probe = written_probe(group, name)
    if not probe:
        return name != "startupProbe"
    return agent_port(group) in ports_asked(group, probe) and bool(
        re.search(r"/api/(local_raylet_)?healthz", str(probe))
    )


def is_alive(cluster: ClusterContext, pod: Pod) -> bool:
    """Whether Ray lists its raylet as alive."""
    nodes = cluster.probe.answer.nodes if cluster.probe else None
    return any(node.alive and node.ip == pod.ip for node in nodes or ())
