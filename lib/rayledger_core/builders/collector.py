"""The history server's collector in each Ray pod, and the settings that make Ray send it events."""

from rayledger_core.builders import auth, containers
from rayledger_core.kube import nested
from rayledger_core.ray import labels, names
from rayledger_core.ray.model import ClusterSpec, GroupSpec
from rayledger_core.ray.model.cluster import DASHBOARD_PORT
from rayledger_core.ray.model.collector import EVENTS_PORT, NAME
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy

_EVENT_TYPES = (
    "TASK_DEFINITION_EVENT,TASK_LIFECYCLE_EVENT,ACTOR_TASK_DEFINITION_EVENT,TASK_PROFILE_EVENT,"
    "DRIVER_JOB_DEFINITION_EVENT,DRIVER_JOB_LIFECYCLE_EVENT,ACTOR_DEFINITION_EVENT,ACTOR_LIFECYCLE_EVENT,"
    "NODE_DEFINITION_EVENT,NODE_LIFECYCLE_EVENT"
)
_RAYS_VARIABLES = {
    "RAY_enable_ray_event": "true",
    "RAY_enable_core_worker_ray_event_to_aggregator": "true",
    "RAY_DASHBOARD_AGGREGATOR_AGENT_EVENTS_EXPORT_ADDR": f"http://localhost:{EVENTS_PORT}/v1/events",
    # Which of these two is read depends on Ray's release.
    "RAY_DASHBOARD_AGGREGATOR_AGENT_EXPOSABLE_EVENT_TYPES": _EVENT_TYPES,
    "RAY_DASHBOARD_AGGREGATOR_AGENT_PUBLISHER_HTTP_ENDPOINT_EXPOSABLE_EVENT_TYPES": _EVENT_TYPES,
}


def add_sidecar(cluster: Json, group_spec: GroupSpec, pod: Json, policy: Policy, *, head: bool) -> None:
    """Does nothing unless the spec asks for a collector."""
    options = nested.copied(ClusterSpec.at(cluster, "spec").collector)
    if not options:
        return
    resources = {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"cpu": "200m", "memory": "256Mi"}}
    sidecar: Json = {
        "name": NAME,
        "image": options.get("image", ""),
        "imagePullPolicy": options.get("imagePullPolicy") or "IfNotPresent",
        "resources": options.get("resources", resources),
        "env": [*_identity(cluster, policy, head=head), *options.get("env", [])],
    }
    if head:
        port = group_spec.port_param("dashboard-port", DASHBOARD_PORT)
        containers.default_env(sidecar, containers.variables(RAY_DASHBOARD_ADDRESS=f"http://localhost:{port}"))
    # It asks the dashboard for its node's id, and exits if it is refused.
    auth.share_with_sidecar(group_spec, sidecar)
    auth.configure(cluster, pod, sidecar)
    ray = pod["containers"][0]
    pod["containers"].append(sidecar)
    containers.share_logs(pod, ray, sidecar)
    containers.default_env(ray, containers.variables(**_RAYS_VARIABLES))


def _identity(cluster: Json, policy: Policy, *, head: bool) -> list[Json]:
    origin = nested.strings(cluster, "metadata", "labels")
    values = {
        "RAY_CLUSTER_NAME": names.of(cluster),
        "RAY_CLUSTER_NAMESPACE": names.namespace(cluster),
        "RAY_ROLE": "Head" if head else "Worker",
        "EVENTS_PORT": str(EVENTS_PORT),
        "FQ_RAY_IP": names.head_host(cluster, policy.cluster_domain),
        "OWNER_KIND": origin.get(labels.ORIGIN_KIND, ""),
        "OWNER_NAME": origin.get(labels.ORIGIN_NAME, ""),
    }
    known = {name: value for name, value in values.items() if value}
    return [containers.field_variable("POD_IP", "status.podIP"), *containers.variables(**known)]
