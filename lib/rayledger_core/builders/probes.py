"""Liveness and readiness probes of the Ray container."""

from rayledger_core.builders.command import AGENT_PORT
from rayledger_core.kube import nested
from rayledger_core.ray.model import ClusterSpec, GroupSpec
from rayledger_core.ray.model.cluster import DASHBOARD_PORT, SERVE_PORT, UNIFIED_HEALTH_SINCE
from rayledger_proto.base import Json

# Bash builtins only: an image need not have wget, and a probe costs one short-lived process.
# The dashboard of older Ray answers 500 to a request with no User-Agent.
_GET = (
    "get() { reply=; exec 3<>/dev/tcp/localhost/$1 || return; "
    r"printf 'GET %s HTTP/1.0\r\nHost: localhost\r\nUser-Agent: probe\r\n\r\n' $2 >&3; read -r -d '' -t $3 reply <&3; "
    r"""[[ $reply == HTTP/1.?' 200'* ]] || { echo "$2 on port $1: ${reply:9:3}${reply:+ }not healthy"; return 1; }; }"""
)


def add(container: Json, spec: ClusterSpec, group_spec: GroupSpec, *, head: bool, serving: bool) -> None:
    """Adds each probe that the user has not written."""
    agent = group_spec.port_param("dashboard-agent-listen-port", AGENT_PORT)
    checks = [f"get {agent} /api/local_raylet_healthz 2"]
    if head and group_spec.dashboard_enabled:
        checks.append(f"get {group_spec.port_param('dashboard-port', DASHBOARD_PORT)} /api/gcs_healthz 10")
    unified = spec.ray_at_least(UNIFIED_HEALTH_SINCE)
    alive = {"httpGet": {"path": "/api/healthz", "port": agent}} if unified else _exec_probe(checks)
    ready, failures = nested.copied(alive), 10
    if serving and not head:
        # Readiness is what puts a worker behind the serve Service, so it has to follow the proxy closely.
        ready, failures = _exec_probe([*checks, f"get {group_spec.named_port('serve', SERVE_PORT)} /-/healthz 10"]), 1
    timing = {"periodSeconds": 5, "successThreshold": 1, "timeoutSeconds": 5 if head else 2}
    container.setdefault("livenessProbe", {**alive, **timing, "initialDelaySeconds": 30, "failureThreshold": 120})
    container.setdefault("readinessProbe", {**ready, **timing, "initialDelaySeconds": 10, "failureThreshold": failures})


def _exec_probe(checks: list[str]) -> Json:
    return {"exec": {"command": ["bash", "-c", f"{_GET}; {' && '.join(checks)}"]}}
