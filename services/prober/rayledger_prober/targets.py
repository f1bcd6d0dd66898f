"""Which heads there are to probe."""

from dataclasses import dataclass

from rayledger_core import labels, specs
from rayledger_core.view import Seen, View
from rayledger_prober.routes import Address
from rayledger_proto.base import Json, Ref

DASHBOARD_PORT = 8265
SERVE_PORT = 8000


@dataclass(frozen=True)
class Target:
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
        ray = pod["spec"]["containers"][0]["name"]
        statuses = specs.sequence(pod, "status", "containerStatuses")
        status = next((each for each in statuses if each["name"] == ray), None)
        return specs.integer(status, "restartCount") == self.restarts


def target_of(view: View, cluster: Seen) -> Target | None:
    head = view.objects.head(cluster)
    if head is None or head.phase != "Running" or not head.ip:
        return None
    ports = head.ray.ports if head.ray else {}
    dashboard = specs.port_param(specs.head(cluster.spec), "dashboard-port", ports.get("dashboard", DASHBOARD_PORT))
    proxy = Address(head.ref, head.ip, ports.get("serve", SERVE_PORT)) if _serves(view, cluster) else None
    return Target(cluster.ref, head.ref, head.restarts, Address(head.ref, head.ip, dashboard), proxy)


def _serves(view: View, cluster: Seen) -> bool:
    parent = view.objects.parent(cluster)
    return (parent.ref.kind if parent else cluster.labels.get(labels.ORIGIN_KIND)) == "RayService"
