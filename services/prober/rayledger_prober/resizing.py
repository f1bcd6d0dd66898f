"""Adds to a Serve config what an incremental upgrade needs: a capacity, and time for the replicas that then stop.

That time is an option of each deployment. Listing a deployment in a config makes Ray merge the app's runtime
environment into the deployment's, and restart its replicas if the result differs, if only by an empty `env_vars`.
"""

from rayledger_core.kube import nested
from rayledger_core.ray.model.cluster import version_at_least
from rayledger_core.ray.serve_config import DEFAULT_APP
from rayledger_prober.parsing import number
from rayledger_prober.serve_state import declared_apps
from rayledger_proto.actions import SubmitServeConfig
from rayledger_proto.base import Json

MARKER = {"RAYLEDGER_RESIZABLE": "1"}
"""Given to an app that has no `env_vars` when it is first deployed, so that the merge will change nothing."""
_TIMEOUT = "graceful_shutdown_timeout_s"
_LEAVES_EMPTY_ENVIRONMENT_SINCE = (2, 61, 0)


def resized(config: Json, action: SubmitServeConfig, details: Json, ray_version: str) -> Json:
    """`details` is what Serve reports now."""
    running, apps = declared_apps(details), []
    for app in nested.sequence(config, "applications"):
        live = running.get(DEFAULT_APP if app.get("name") in (None, "") else str(app["name"]), {})
        deployed = nested.mapping(live, "deployed_app_config")
        # Adding the variable to a running app, or taking it away, would restart the app.
        has_marker = MARKER.keys() <= nested.mapping(deployed, "runtime_env", "env_vars").keys()
        if has_marker or (action.resizable and not deployed):
            app = _marked(app)
        if action.shutdown_seconds:
            app = _with_time_to_stop(app, live, action.shutdown_seconds, ray_version)
        apps.append(app)
    capacity = {} if action.target_capacity is None else {"target_capacity": action.target_capacity}
    return config | {"applications": apps} | capacity


def _marked(app: Json) -> Json:
    environment = app.get("runtime_env") or {}
    # Older Ray allows nothing beside `container`.
    if not isinstance(environment, dict) or environment.get("env_vars") or "container" in environment:
        return app
    return app | {"runtime_env": environment | {"env_vars": MARKER}}


def _with_time_to_stop(app: Json, live: Json, seconds: int, ray_version: str) -> Json:
    listed = {nested.string(each, "name"): each for each in nested.sequence(app, "deployments")}
    for name, deployment in nested.mapping(live, "deployments").items():
        options = nested.mapping(deployment, "deployment_config")
        own = nested.mapping(options, "ray_actor_options", "runtime_env")
        if name in listed or _merge_changes_nothing(nested.mapping(app, "runtime_env"), own, ray_version):
            longest = max(seconds, number(options, _TIMEOUT) or 0)
            listed[name] = listed.get(name, {"name": name}) | {_TIMEOUT: longest}
    return app | {"deployments": list(listed.values())} if listed else app


def _merge_changes_nothing(of_app: Json, own: Json, ray_version: str) -> bool:
    if not (of_app or own):
        return version_at_least(ray_version, _LEAVES_EMPTY_ENVIRONMENT_SINCE)
    variables = nested.mapping(of_app, "env_vars").keys() <= nested.mapping(own, "env_vars").keys()
    return "env_vars" in own and of_app.keys() <= own.keys() and variables
