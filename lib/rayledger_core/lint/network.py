"""Pitfalls that keep workers, the operator or clients from reaching the head."""

from rayledger_core.builders.command import AGENT_PORT, METRICS_PORT
from rayledger_core.kube import nested
from rayledger_core.lint.findings import Findings, LintFinding
from rayledger_core.lint.manifest import CONTAINER, CheckedManifest
from rayledger_core.ray import serve_config
from rayledger_core.ray.model.cluster import DASHBOARD_PORT, SERVE_PORT

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_PORTS_OF_EVERY_POD = {"dashboard-agent-listen-port": AGENT_PORT, "metrics-export-port": METRICS_PORT}


def dropped_ports(manifest: CheckedManifest) -> Findings:
    declared = manifest.head.ray_container.ports
    if not declared:
        return
    ports = declared + nested.sequence(manifest.head, "headService", "spec", "ports")
    names = {nested.string(port, "name") for port in ports}
    numbers = {nested.integer(port, key) for port in ports for key in ("containerPort", "port")}
    missing = []
    if "dashboard" not in names:
        missing.append("`dashboard`, through which KubeRay and `kubectl ray` reach Ray")
    if _needs_serve_port(manifest) and not any(nested.string(p, "name").partition("-")[0] == "serve" for p in declared):
        missing.append("`serve`, without which KubeRay cannot make the Serve Service")
    if not _is_headless(manifest) and (gcs := manifest.head.port_param("port", 6379)) not in numbers:
        missing.append(f"{gcs}, on which workers join")
    for port in missing:
        message = f"replaces KubeRay's default ports and lacks {port}"
        yield LintFinding("head-port-dropped", f"{manifest.head_field}.{CONTAINER}.ports", message)


def _needs_serve_port(manifest: CheckedManifest) -> bool:
    if manifest.kind == "RayService":
        return not nested.sequence(manifest.body, "spec", "serveService", "spec", "ports")
    return manifest.serve_service_enabled


def _is_headless(manifest: CheckedManifest) -> bool:
    """A headless Service resolves to the pod, where every port is open whether listed or not."""
    if "headService" in manifest.head:
        return nested.string(manifest.head, "headService", "spec", "clusterIP") == "None"
    return nested.string(manifest.head, "serviceType") in ("", "ClusterIP")


def dashboard(manifest: CheckedManifest) -> Findings:
    params = f"{manifest.head_field}.rayStartParams"
    declared = manifest.head.named_port("dashboard", DASHBOARD_PORT)
    if declared != manifest.head.port_param("dashboard-port", declared):
        message = f"differs from {declared}, where KubeRay's head Service sends dashboard traffic"
        yield LintFinding("port-mismatch", f"{params}[dashboard-port]", message)
    if manifest.kind != "RayCluster" and manifest.head.start_params.get("dashboard-host") in _LOOPBACK:
        yield LintFinding("listens-on-loopback", f"{params}[dashboard-host]", "keeps the operator from reaching Ray")


def serve_proxy(manifest: CheckedManifest) -> Findings:
    options = nested.mapping(manifest.serve.document, "http_options") if manifest.serve else {}
    field = f"{serve_config.FIELD}.http_options"
    if options.get("host") in _LOOPBACK:
        yield LintFinding(
            "listens-on-loopback", f"{field}.host", "keeps requests from outside the pod from reaching Serve"
        )
    declared = manifest.head.named_port("serve", SERVE_PORT)
    if declared != nested.integer(options, "port", default=declared):
        message = f"differs from the head's `serve` port, {declared}, which gets the traffic and the health checks"
        yield LintFinding("port-mismatch", f"{field}.port", message)
    elif manifest.serve and "port" not in options and declared != SERVE_PORT and not _moves_serve(manifest):
        ports = [nested.string(each, "name") for each in manifest.head.ray_container.ports]
        where = f"{manifest.head_field}.{CONTAINER}.ports[{ports.index('serve')}].containerPort"
        message = f"is {declared}, but Serve listens on {SERVE_PORT} unless http_options.port says otherwise"
        yield LintFinding("port-mismatch", where, message)


def _moves_serve(manifest: CheckedManifest) -> bool:
    return "RAY_SERVE_DEFAULT_HTTP_PORT" in manifest.head.ray_container.env


def taken_ports(manifest: CheckedManifest) -> Findings:
    for group, field in manifest.group_specs():
        own = {group.port_param(name, port): name for name, port in _PORTS_OF_EVERY_POD.items()}
        for kind, first in (("containers", 1), ("initContainers", 0)):
            for index, container in list(enumerate(nested.sequence(group.pod_spec, kind)))[first:]:
                declared = {nested.integer(port, "containerPort") for port in nested.sequence(container, "ports")}
                stays = kind == "containers" or nested.at(container, "restartPolicy") == "Always"
                for port in sorted(declared & own.keys()) if stays else ():
                    message = f"has {port}, which Ray uses in the same pod as its {own[port]}"
                    yield LintFinding("port-taken", f"{field}.template.spec.{kind}[{index}].ports", message)


def cluster_dns(manifest: CheckedManifest) -> Findings:
    for group, field in manifest.workers():
        pod = group.pod_spec
        policy = nested.string(pod, "dnsPolicy")
        servers = nested.sequence(pod, "dnsConfig", "nameservers")
        if policy == "Default" or (policy == "None" and all(server in _LOOPBACK for server in servers)):
            message = "bypasses the cluster's DNS, so workers cannot resolve the head and wait in init"
            yield LintFinding("cluster-dns-off", f"{field}.template.spec.dnsPolicy", message)
        elif pod.get("hostNetwork") is True and policy in ("", "ClusterFirst"):
            message = "gives the pod the node's DNS, so workers may not resolve the head"
            yield LintFinding("cluster-dns-off", f"{field}.template.spec.hostNetwork", message)


RULES = (dropped_ports, dashboard, serve_proxy, taken_ports, cluster_dns)
