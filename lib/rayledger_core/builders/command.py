"""The `ray start` command line."""

import re

from rayledger_core.builders import containers
from rayledger_core.kube import nested
from rayledger_core.ray import resources
from rayledger_core.ray.model import ClusterSpec, GroupSpec
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy

METRICS_PORT = 8080
AGENT_PORT = 52365
_TAKE_A_BOOLEAN = {"log-color", "include-dashboard", "include-log-monitor"}


def head_command(spec: ClusterSpec) -> str:
    params = {"dashboard-host": "0.0.0.0"} | _params(spec.head)
    if spec.autoscaling:
        params["no-monitor"] = "true"
    for param, option, variable in (
        ("redis-password", "redisPassword", "$REDIS_PASSWORD"),
        ("redis-username", "redisUsername", "$REDIS_USERNAME"),
    ):
        if nested.at(spec, "gcsFaultToleranceOptions", option) is not None:
            params[param] = variable
    return f"ray start --head {_flags(params)}"


def worker_command(group_spec: GroupSpec, address: str) -> str:
    return f"ray start {_flags({'address': address} | _params(group_spec))}"


def _params(group_spec: GroupSpec) -> dict[str, str]:
    params = {"metrics-export-port": str(METRICS_PORT), "dashboard-agent-listen-port": str(AGENT_PORT)}
    params |= resources.resource_params(group_spec) | {"block": "true"}
    if node_labels := nested.strings(group_spec, "labels"):
        params["labels"] = ",".join(f"{key}={value}" for key, value in sorted(node_labels.items()))
    return params


def _flags(params: dict[str, str]) -> str:
    # Values are not quoted: manifests rely on the shell expanding `$VAR`, and bring their own quotes.
    flags = []
    for name, value in sorted(params.items()):
        if name in _TAKE_A_BOOLEAN or value.lower() not in ("true", "false"):
            flags.append(f"--{name}={value}")
        elif value.lower() == "true":
            flags.append(f"--{name}")
    return " ".join(flags)


def install(container: Json, start: str, policy: Policy) -> bool:
    """Makes the container run its own command, if any, and then Ray. Returns whether Ray will be its main process."""
    own = " ".join([*container.get("command", []), *container.get("args", [])])
    if "ray start" in own:
        return False
    # Without `exec`, some shells stay as the main process, and SIGTERM goes no further. A trap needs its shell.
    replaces_shell = not re.search(r"\btrap\s", own)
    script = f"ulimit -n ${{RAY_START_ULIMIT_OPEN_FILES:-65536}}; {'exec ' * replaces_shell}{start}"
    container["command"] = containers.shell(policy)
    container["args"] = [f"{own} && {script}" if own.strip() else script]
    return replaces_shell
