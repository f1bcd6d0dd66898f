"""The Services of a RayCluster, and the stable ones that a RayService points at its serving cluster."""

from rayledger_core.builders import metadata
from rayledger_core.builders.command import METRICS_PORT
from rayledger_core.kube import nested
from rayledger_core.ray import labels, names
from rayledger_core.ray.model import ClusterSpec, GroupSpec, RayManifest
from rayledger_core.ray.model.cluster import DASHBOARD_PORT, GCS_PORT, SERVE_PORT
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy

# Validation refuses these, but a RayService's head Service is built from a later read of its cluster.
_REDIRECTING_FIELDS = ("externalIPs", "externalName")


def cluster_services(cluster: Json, policy: Policy) -> list[Json]:
    """The head Service, then the serve and worker Services if the cluster asks for them."""
    services = [_head_service(cluster, policy)]
    if RayManifest(cluster).serve_service_enabled:
        services.append(_serve_service(cluster, cluster, {labels.CLUSTER: names.of(cluster)}))
    if any(group.hosts > 1 for group in ClusterSpec.at(cluster, "spec").groups):
        services.append(_worker_service(cluster))
    return services


def service_head_service(service: Json, cluster: Json, policy: Policy) -> Json:
    identity = {labels.NODE_TYPE: labels.HEAD, labels.IDENTIFIER: names.identifier(names.of(service), labels.HEAD)}
    annotations = nested.strings(ClusterSpec.at(cluster, "spec").head, "headService", "metadata", "annotations")
    own_labels = metadata.origin_labels(service) | identity
    head = metadata.child(service, "Service", names.head_service(service), own_labels, annotations)
    return head | {"spec": _head_spec(cluster, policy)}


def service_serve_service(service: Json, cluster: Json, policy: Policy) -> Json:
    return _serve_service(service, cluster, {labels.CLUSTER: names.of(cluster), labels.SERVE: "true"})


def cluster_serve_service(cluster: Json) -> Json:
    """What a RayService's route sends one cluster's share to. The cluster owns it, so it lasts as long."""
    selector = {labels.CLUSTER: names.of(cluster)}
    if RayManifest(cluster).serve_service_enabled:
        # The cluster keeps a Service of that name itself, and two versions would overwrite each other.
        return _serve_service(cluster, cluster, selector)
    service = _serve_service(cluster, cluster, selector | {labels.SERVE: "true"})
    service["metadata"]["labels"][labels.ORIGIN_KIND] = "RayService"
    return service


def serve_port(service: Json) -> int:
    """The port of a serve Service that takes HTTP."""
    ports = nested.sequence(service, "spec", "ports")
    named = [port for port in ports if port.get("name") == "serve"]
    return next((nested.integer(port, "port") for port in (*named, *ports)), SERVE_PORT)


def dashboard_port(cluster: Json) -> int:
    head = ClusterSpec.at(cluster, "spec").head
    return head.named_port("dashboard", head.port_param("dashboard-port", DASHBOARD_PORT))


def _head_service(cluster: Json, policy: Policy) -> Json:
    spec = ClusterSpec.at(cluster, "spec")
    template = nested.mapping(spec.head, "headService", "metadata")
    own_labels = nested.strings(template, "labels") | metadata.head_selector(cluster, policy)
    annotations = nested.strings(template, "annotations") | nested.strings(spec, "headServiceAnnotations")
    head = metadata.child(cluster, "Service", names.head_service(cluster), own_labels, annotations)
    return head | {"spec": _head_spec(cluster, policy)}


def _head_spec(cluster: Json, policy: Policy) -> Json:
    head = ClusterSpec.at(cluster, "spec").head
    template = head.get("headService")
    spec = _base_spec(template, head, metadata.head_selector(cluster, policy))
    declared, defaults = _declared_ports(head), _default_ports(head)
    if declared and spec["type"] != "ClusterIP":
        # Ray's ports run code for whoever reaches them, so none is added to a Service that is exposed.
        defaults = [port for port in defaults if port["name"] == "metrics"]
    own = _distinct(spec.get("ports", []))
    added = _distinct([*own, *declared, *defaults])[len(own) :]
    spec["ports"] = own + sorted(added, key=lambda port: port["name"])
    if template is None and spec["type"] == "ClusterIP" and not policy.head_cluster_ip_service:
        # Workers must find the head before it is ready, and while it is not.
        spec |= {"clusterIP": "None", "publishNotReadyAddresses": True}
    return spec


def _serve_service(owner: Json, cluster: Json, selector: dict[str, str]) -> Json:
    template = nested.mapping(owner, "spec", "serveService") if owner is not cluster else {}
    own_labels = nested.strings(template, "metadata", "labels") | metadata.origin_labels(owner)
    own_labels[labels.SERVE] = names.identifier(names.of(owner), "serve")
    annotations = nested.strings(template, "metadata", "annotations")
    head = ClusterSpec.at(cluster, "spec").head
    spec = _base_spec(template, head, selector)
    spec["ports"] = _serve_ports(head, spec.get("ports", []))
    return metadata.child(owner, "Service", names.serve_service(owner), own_labels, annotations) | {"spec": spec}


def _serve_ports(head: GroupSpec, own: list[Json]) -> list[Json]:
    default = [_port("serve", SERVE_PORT)]
    detected = [port for port in _declared_ports(head) or default if port["name"].partition("-")[0] == "serve"]
    for port in (*default, *detected):
        # A service mesh takes `tcp` to mean that it must not route or balance by request.
        port.pop("appProtocol", None)
    by_name = {port.get("name"): port for port in own}
    chosen = [by_name.get(port["name"], port) for port in sorted(detected, key=lambda port: port["name"])]
    return _distinct(chosen or own or default)


def _worker_service(cluster: Json) -> Json:
    name = names.of(cluster)
    service = metadata.child(cluster, "Service", names.headless_service(name), {labels.HEADLESS_SERVICE: name})
    selector = {labels.CLUSTER: name, labels.NODE_TYPE: labels.WORKER}
    spec = {"type": "ClusterIP", "clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
    return service | {"spec": spec}


def _base_spec(template: object, head: GroupSpec, selector: dict[str, str]) -> Json:
    written: Json = nested.copied(nested.mapping(template, "spec"))
    spec = {key: value for key, value in written.items() if key not in _REDIRECTING_FIELDS}
    return spec | {"type": spec.get("type") or head.get("serviceType") or "ClusterIP", "selector": selector}


def _declared_ports(head: GroupSpec) -> list[Json]:
    return [
        _port(port.get("name") or f"{port['containerPort']}-port", port["containerPort"], port.get("protocol") or "TCP")
        for port in head.ray_container.ports
    ]


def _default_ports(head: GroupSpec) -> list[Json]:
    return [
        _port("gcs-server", head.port_param("port", int(GCS_PORT))),
        _port("dashboard", head.port_param("dashboard-port", DASHBOARD_PORT)),
        _port("client", head.port_param("ray-client-server-port", 10001)),
        _port("metrics", head.port_param("metrics-export-port", METRICS_PORT)),
        _port("serve", SERVE_PORT),
    ]


def _port(name: str, number: int, protocol: str = "TCP") -> Json:
    return {"name": name, "port": number, "protocol": protocol} | ({"appProtocol": "tcp"} if protocol == "TCP" else {})


def _distinct(ports: list[Json]) -> list[Json]:
    """The first port of each name and number, all named: the API server refuses anything else."""
    kept: list[Json] = []
    taken: set[object] = set()
    for port in ports:
        name = port.get("name") or f"{port['port']}-port"
        keys = {name, (port["port"], port.get("protocol") or "TCP")}
        if not keys & taken:
            taken |= keys
            kept.append(port | {"name": name})
    return kept
