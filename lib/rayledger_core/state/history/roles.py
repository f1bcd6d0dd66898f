"""What an object is to the others: the cluster that serves, the Service in front of it, the operator."""

from rayledger_core.ray import labels, names, specs
from rayledger_core.state import KubeObject, Pod, View
from rayledger_core.state.objects import parse_time
from rayledger_proto.probes import HeadProbed, ServeApp, ServeDeployment, ServeState

REFUSALS = ("unauthorized", "proxy-forbidden")
_OPERATOR_LABELS = ("app.kubernetes.io/component", labels.APP_NAME)
WORKLOAD_LABELS = (labels.NODE_TYPE, labels.ORIGIN_KIND, "job-name")
"""Every Ray pod and every submitter has one of these, whatever other labels its template asks for."""


def is_operator(obj: KubeObject) -> bool:
    claims = obj.ref.kind in ("Pod", "Deployment") and "kuberay-operator" in map(obj.labels.get, _OPERATOR_LABELS)
    return claims and obj.labels.keys().isdisjoint(WORKLOAD_LABELS)


def service_of(view: View, cluster: KubeObject) -> KubeObject | None:
    parent = view.objects.parent(cluster)
    return parent if parent and parent.ref.kind == "RayService" else None


def serve_service(view: View, service: KubeObject) -> KubeObject | None:
    return view.objects.named("Service", service.ref.namespace, names.serve_service(service.body))


def active_name(view: View, service: KubeObject) -> str:
    """The cluster that takes traffic. Operators name one only after all its applications have run."""
    if named := specs.string(service.status, "activeServiceStatus", "rayClusterName"):
        return named
    front = serve_service(view, service)
    return specs.string(front.spec, "selector", labels.CLUSTER) if front else ""


def pending_name(service: KubeObject) -> str:
    return specs.string(service.status, "pendingServiceStatus", "rayClusterName")


def ready_endpoints(endpoint_slice: KubeObject) -> int:
    endpoints = specs.sequence(endpoint_slice.body, "endpoints")
    return sum(specs.at(endpoint, "conditions", "ready") is not False for endpoint in endpoints)


def keeps_state(cluster: KubeObject) -> bool:
    """Whether GCS has a store that outlasts the head."""
    head = specs.ray_container(specs.head(cluster.spec))
    configured = specs.fault_tolerant(cluster.body) or cluster.spec.get("gcsFaultToleranceOptions") is not None
    return configured or "RAY_REDIS_ADDRESS" in specs.env(head)


def serve_state(answer: HeadProbed, service: KubeObject, head: Pod | None) -> ServeState | None:
    """Ray's own account, or where we may not ask for it, the operator's."""
    if answer.serve is not None or answer.failure not in REFUSALS:
        return answer.serve
    written = parse_time(service.status.get("lastUpdateTime"))
    started = head.ray.running_since if head and head.ray else None
    if not (head and head.ready and written and started and written > started):
        return None
    for side in ("activeServiceStatus", "pendingServiceStatus"):
        if specs.string(service.status, side, "rayClusterName") == answer.cluster.name:
            apps = specs.mapping(service.status, side, "applicationStatuses")
            # During a rollout KubeRay stops asking the active cluster, and reports it as empty.
            if apps or side == "pendingServiceStatus" or not pending_name(service):
                return ServeState(apps={name: _reported(app) for name, app in apps.items()})
    return None


def _reported(app: object) -> ServeApp:
    deployments = {
        name: ServeDeployment(status=specs.string(each, "status"), message=specs.string(each, "message"))
        for name, each in specs.mapping(app, "serveDeploymentStatuses").items()
    }
    return ServeApp(status=specs.string(app, "status"), message=specs.string(app, "message"), deployments=deployments)


def serves(app: ServeApp | None) -> bool:
    """Whether requests get answers. A deployment that is scaled to zero, or waking from it, makes them wait."""
    if app is None or app.status in ("NOT_STARTED", "DELETING"):
        return False
    deployments = app.deployments.values()
    if any(each.target_replicas and not each.running_replicas and each.status != "UPSCALING" for each in deployments):
        return False
    return app.status == "RUNNING" or any(
        each.running_replicas or (each.status == "HEALTHY" and not each.target_replicas) for each in deployments
    )
