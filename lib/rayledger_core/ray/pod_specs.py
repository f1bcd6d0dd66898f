"""Reads a live pod, which admission webhooks may have made to differ from its template."""

from rayledger_core.kube import nested
from rayledger_core.ray import labels
from rayledger_proto.base import Json

# Every operator sets these on Ray's container, and not on the autoscaler or a submitter beside it.
_RAYS_VARIABLES = ("KUBERAY_GEN_RAY_START_CMD", "RAY_NODE_TYPE_NAME", "RAY_PORT")
_RAYS_PORTS = frozenset({"gcs", "gcs-server", "dashboard", "serve", "client"})
_RAYS_NAMES = ("ray", "ray-head", "ray-worker")
_OTHER_MAINS = ("ray-job-submitter", "redis-cleanup", "kuberay-operator")
_PROXIES = ("istio-proxy", "linkerd-proxy", "envoy", "kuma-sidecar", "consul-dataplane", "daprd", "vault-agent")
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


def main_container(pod: Json) -> Json:
    """The container that stood first in the pod's template: Ray's, a submitter's or an operator's.

    A service mesh may put its proxy before it, so it is found by what the operator gave it. Empty if there is none.
    """
    containers = [each for each in nested.sequence(pod, "spec", "containers") if isinstance(each, dict)]
    if len(containers) < 2:
        return containers[0] if containers else {}
    runs_ray = labels.NODE_TYPE in nested.mapping(pod, "metadata", "labels")

    def likeness(container: Json) -> tuple[bool, ...]:
        name, env = container.get("name"), nested.env(container)
        words = (*nested.sequence(container, "command"), *nested.sequence(container, "args"))
        return (
            name not in _PROXIES,
            *(variable in env for variable in _RAYS_VARIABLES),
            any("ray start" in str(word) for word in words),
            not runs_ray and ("RAY_JOB_SUBMISSION_ID" in env or name in _OTHER_MAINS),
            any(nested.string(port, "name") in _RAYS_PORTS for port in nested.sequence(container, "ports")),
            name in _RAYS_NAMES,
            name == nested.annotation(pod, _DEFAULT_CONTAINER),
        )

    return max(containers, key=likeness)
