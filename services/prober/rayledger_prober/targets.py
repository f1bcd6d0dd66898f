"""Which heads there are to probe."""

from dataclasses import dataclass

from rayledger_core.ray import labels, specs
from rayledger_core.ray.pod_specs import main_container
from rayledger_core.state import KubeObject, Pod, View
from rayledger_prober.transport import Address
from rayledger_proto.base import Json, Ref

DASHBOARD_PORT = 8265
SERVE_PORT = 8000


@dataclass(frozen=True)
class HeadTarget:
    """One run of a head's Ray container."""

    cluster: Ref
    head: Ref
    restarts: int
    dashboard: Address
    proxy: Address | None
    """Serve's, on the clusters of a RayService. No others are asked about Serve."""

    def is_run_by(self, pod: Json | None) -> bool:
        """Whether a pod that has just been read is still on this run."""
        if pod is None or specs.string(pod, "metadata", "uid") != self.head.uid:
            return False
        ray = main_container(pod).get("name")
        statuses = specs.sequence(pod, "status", "containerStatuses")
        status = next((each for each in statuses if each["name"] == ray), None)
        stopped = specs.mapping(status, "state").keys() & {"terminated", "waiting"}
        here = specs.at(pod, "status", "phase") == "Running" and specs.at(pod, "status", "podIP") == self.dashboard.ip
        return here and not stopped and specs.integer(status, "restartCount") == self.restarts

    def absence(self, view: View) -> str:
        """Why Ray may have left this address to someone else, so that nothing must be sent there."""
        pod = view.objects.get(self.head.uid)
        if not isinstance(pod, Pod) or pod.ip != self.dashboard.ip:
            return "the head's pod is gone"
        if (pod.ray and (pod.ray.terminated or pod.ray.waiting)) or pod.phase != "Running":
            return "the head's Ray container is not running"
        return "the head's node is lost" if _is_stranded(view, pod) else ""


def _is_stranded(view: View, pod: Pod) -> bool:
    """With no kubelet to say otherwise, a pod's status goes on saying that its containers run."""
    if node := view.objects.named("Node", "", pod.node):
        return node.condition("Ready").get("status") == "Unknown"
    if pod.node and "Node" in view.kinds:
        return True
    # Where nodes cannot be read: only the node controller makes a pod unready whose containers are ready.
    ready = pod.condition("Ready")
    unready = ready.get("status") == "False" and ready.get("reason") != "ReadinessGatesNotReady"
    return unready and pod.holds("ContainersReady")


def target_of(view: View, cluster: KubeObject) -> HeadTarget | None:
    head = view.objects.head(cluster)
    if head is None or head.phase != "Running" or not head.ip:
        return None
    ports = head.ray.ports if head.ray else {}
    dashboard = specs.port_param(specs.head(cluster.spec), "dashboard-port", ports.get("dashboard", DASHBOARD_PORT))
    proxy = Address(head.ref, head.ip, ports.get("serve", SERVE_PORT)) if _serves(view, cluster) else None
    return HeadTarget(cluster.ref, head.ref, head.restarts, Address(head.ref, head.ip, dashboard), proxy)


def _serves(view: View, cluster: KubeObject) -> bool:
    parent = view.objects.parent(cluster)
    return (parent.ref.kind if parent else cluster.labels.get(labels.ORIGIN_KIND)) == "RayService"
