"""Traps that keep workers, the operator or clients from reaching the head."""

from rayledger_core.lint.findings import Findings, LintFinding
from rayledger_core.lint.manifest import CONTAINER, CheckedManifest
from rayledger_core.ray import labels, serve_config, specs

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def dropped_ports(subject: CheckedManifest) -> Findings:
    declared = specs.sequence(specs.ray_container(subject.head), "ports")
    if not declared:
        return
    ports = declared + specs.sequence(subject.head, "headService", "spec", "ports")
    names = {specs.string(port, "name") for port in ports}
    numbers = {specs.integer(port, key) for port in ports for key in ("containerPort", "port")}
    missing = []
    if "dashboard" not in names:
        missing.append("`dashboard`, through which KubeRay and `kubectl ray` reach Ray")
    if _needs_serve_port(subject) and not any(specs.string(p, "name").partition("-")[0] == "serve" for p in declared):
        missing.append("`serve`, without which KubeRay cannot make the Serve Service")
    if not _is_headless(subject) and (gcs := specs.port_param(subject.head, "port", 6379)) not in numbers:
        missing.append(f"{gcs}, on which workers join")
    for port in missing:
        message = f"replaces KubeRay's default ports and lacks {port}"
        yield LintFinding("head-port-dropped", f"{subject.head_field}.{CONTAINER}.ports", message)


def _needs_serve_port(subject: CheckedManifest) -> bool:
    if subject.kind == "RayService":
        return not specs.sequence(subject.obj, "spec", "serveService", "spec", "ports")
    return specs.annotation(subject.obj, labels.ENABLE_SERVE_SERVICE) == "true"


def _is_headless(subject: CheckedManifest) -> bool:
    """A headless Service resolves to the pod, where every port is open whether listed or not."""
    if "headService" in subject.head:
        return specs.string(subject.head, "headService", "spec", "clusterIP") == "None"
    return specs.string(subject.head, "serviceType") in ("", "ClusterIP")


def dashboard(subject: CheckedManifest) -> Findings:
    params = f"{subject.head_field}.rayStartParams"
    declared = specs.named_port(subject.head, "dashboard", 8265)
    if declared != specs.port_param(subject.head, "dashboard-port", declared):
        message = f"differs from {declared}, where KubeRay's head Service sends dashboard traffic"
        yield LintFinding("port-mismatch", f"{params}[dashboard-port]", message)
    if subject.kind != "RayCluster" and specs.at(subject.head, "rayStartParams", "dashboard-host") in _LOOPBACK:
        yield LintFinding("listens-on-loopback", f"{params}[dashboard-host]", "keeps the operator from reaching Ray")


def serve_proxy(subject: CheckedManifest) -> Findings:
    options = specs.mapping(subject.serve.document, "http_options") if subject.serve else {}
    field = f"{serve_config.FIELD}.http_options"
    if options.get("host") in _LOOPBACK:
        yield LintFinding(
            "listens-on-loopback", f"{field}.host", "keeps requests from outside the pod from reaching Serve"
        )
    declared = specs.named_port(subject.head, "serve", 8000)
    if declared != specs.integer(options, "port", default=declared):
        message = f"differs from the head's `serve` port, {declared}, which gets the traffic and the health checks"
        yield LintFinding("port-mismatch", f"{field}.port", message)


def cluster_dns(subject: CheckedManifest) -> Findings:
    for group, field in subject.workers():
        pod = specs.mapping(group.spec, "template", "spec")
        policy = specs.string(pod, "dnsPolicy")
        servers = specs.sequence(pod, "dnsConfig", "nameservers")
        if policy == "Default" or (policy == "None" and all(server in _LOOPBACK for server in servers)):
            message = "bypasses the cluster's DNS, so workers cannot resolve the head and wait in init"
            yield LintFinding("cluster-dns-off", f"{field}.template.spec.dnsPolicy", message)
        elif pod.get("hostNetwork") is True and policy in ("", "ClusterFirst"):
            message = "gives the pod the node's DNS, so workers may not resolve the head"
            yield LintFinding("cluster-dns-off", f"{field}.template.spec.hostNetwork", message)


RULES = (dropped_ports, dashboard, serve_proxy, cluster_dns)
