"""Reads `GET /api/serve/applications/`, keeping only what stays the same while nothing happens."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from rayledger_core.ray import specs
from rayledger_core.ray.serve_config import DEFAULT_APP
from rayledger_prober.masker import Masker
from rayledger_prober.transport import NoAnswer
from rayledger_proto.base import Json
from rayledger_proto.probes import ServeApp, ServeDeployment, ServeState

MOST_APPS = 1000
MOST_DEPLOYMENTS = 100
MOST_ADDRESSES = 1000
MOST_RESOURCES = 16
LONGEST_MESSAGE = 2000
ALL_MESSAGES = 100_000
LONGEST_NAME = 256


def declared_apps(details: Json) -> dict[str, Json]:
    """The apps that came from a config, by name. A reply that lacks the list is unknown, not empty."""
    apps = details.get("applications")
    if not isinstance(apps, dict) or not all(isinstance(app, dict) for app in apps.values()):
        raise NoAnswer("error", "Serve's reply has no list of applications")
    return {name or DEFAULT_APP: apps[name] for name in sorted(apps) if _is_declared(apps[name])}


def _is_declared(app: Json) -> bool:
    # Ray 2.9 does not report a source.
    source = app.get("source")
    return source == "declarative" or (source != "imperative" and app.get("deployed_app_config") is not None)


def read_serve(details: Json, scrubber: Masker) -> ServeState:
    apps = declared_apps(details)
    if len(apps) > MOST_APPS:
        # A part of the list would make the rest look missing.
        raise NoAnswer("error", f"Serve lists more than {MOST_APPS} applications")
    limit = min(LONGEST_MESSAGE, ALL_MESSAGES // max(1, sum(map(bool, _messages(apps)))))
    proxies = sorted((word(p, "node_ip"), word(p, "status")) for p in specs.mapping(details, "proxies").values())
    return ServeState(
        apps={name[:LONGEST_NAME]: _app(app, scrubber, limit) for name, app in apps.items()},
        proxies={ip: status for ip, status in proxies[:MOST_ADDRESSES] if ip},
    )


def _messages(apps: dict[str, Json]) -> Iterator[str]:
    for app in apps.values():
        yield from (specs.string(each, "message") for each in (app, *specs.mapping(app, "deployments").values()))


def _app(app: Json, scrubber: Masker, limit: int) -> ServeApp:
    deployments = specs.mapping(app, "deployments")
    troubled_first = sorted(deployments, key=lambda name: (word(deployments[name], "status") == "HEALTHY", name))
    return ServeApp(
        status=word(app, "status"),
        message=scrubber.output(specs.string(app, "message"), limit),
        deployed_at=_time(app.get("last_deployed_time_s")),
        import_path=scrubber.short(specs.string(app, "deployed_app_config", "import_path"), LONGEST_NAME),
        deployments={
            name[:LONGEST_NAME]: _deployment(deployments[name], scrubber, limit)
            for name in sorted(troubled_first[:MOST_DEPLOYMENTS])
        },
    )


def _deployment(deployment: Any, scrubber: Masker, limit: int) -> ServeDeployment:
    replicas = [each for each in specs.sequence(deployment, "replicas") if word(each, "state") != "STOPPING"]
    running = [each for each in replicas if word(each, "state") == "RUNNING"]
    config = specs.mapping(deployment, "deployment_config")
    # Ray 2.9 reports no target, and for an autoscaled deployment no configured number either.
    configured = specs.integer(config, "num_replicas", default=len(replicas))
    return ServeDeployment(
        status=word(deployment, "status"),
        message=scrubber.output(specs.string(deployment, "message"), limit),
        target_replicas=specs.integer(deployment, "target_num_replicas", default=configured),
        running_replicas=len(running),
        replica_ips=tuple(sorted({word(replica, "node_ip") for replica in running} - {""})[:MOST_ADDRESSES]),
        resources=_replica_resources(specs.mapping(config, "ray_actor_options")),
    )


def _replica_resources(options: Json) -> dict[str, float]:
    standard = {"CPU": options.get("num_cpus"), "GPU": options.get("num_gpus"), "memory": options.get("memory")}
    if kind := specs.string(options, "accelerator_type"):
        standard[f"accelerator_type:{kind}"] = 0.001  # Ray's own way of asking for a type.
    return amounts(specs.mapping(options, "resources") | standard)


def amounts(resources: dict[Any, Any]) -> dict[str, float]:
    asked = {str(name)[:LONGEST_NAME]: n for name, n in resources.items() if type(n) in (int, float) and 0 < n < 1e30}
    return {name: float(asked[name]) for name in sorted(asked)[:MOST_RESOURCES]}


def word(value: object, *path: str) -> str:
    """A status, an address or an id."""
    return specs.string(value, *path)[:100]


def _time(seconds: Any) -> datetime | None:
    known = type(seconds) in (int, float) and math.isfinite(seconds) and 0 < seconds < 1e11
    return datetime.fromtimestamp(seconds, UTC) if known else None
