"""Checks, against Ray's present state, that the reason for sending a Serve config still holds."""

from typing import Any

from rayledger_core.kube import nested
from rayledger_core.ray.serve_config import DEFAULT_APP
from rayledger_prober.action_queue import ActionResult
from rayledger_prober.serve_state import declared_apps
from rayledger_proto.actions import SubmitServeConfig
from rayledger_proto.base import Json

# Ray passes these to the user's code as they are, so a null or an empty list in them means something.
_VERBATIM = frozenset({"args", "user_config"})


def reason_not_to_send(action: SubmitServeConfig, config: Json, details: Json) -> ActionResult | None:
    apps = declared_apps(details)
    statuses = {name: app.get("status") for name, app in apps.items()}
    match action.cause:
        case "new-config":
            # Ray stores the id first, so it also reports the id of a config that it failed to apply.
            sent = details.get("applied_config_id") == action.config_id and _ray_runs(config, details)
            return ActionResult("done", "Ray already has this config, so nothing was sent") if sent else None
        case "new-head" | "apps-missing":
            if all(statuses.get(name, "NOT_STARTED") != "NOT_STARTED" for name in _wanted(config)):
                return ActionResult("stale", "no application is missing any more")
        case "apps-failed":
            if "DEPLOY_FAILED" not in statuses.values():
                return ActionResult("stale", "no application has failed any more")
        case "other-config" | "unconfirmed":
            if _ray_runs(config, details):
                return ActionResult("done", "Ray already runs an equal config, so nothing was sent")
    if any(app.get("status") == "DEPLOYING" and not app.get("deployments") for app in apps.values()):
        return ActionResult("stale", "an application is building, and sending would cancel that")
    return None


def _wanted(config: Json) -> dict[str, Json]:
    apps = map(nested.mapping, nested.sequence(config, "applications"))
    return {DEFAULT_APP if app.get("name") in (None, "") else str(app["name"]): app for app in apps}


def _ray_runs(config: Json, details: Json) -> bool:
    """Whether Ray runs this config. In doubt, no: that costs a submission, whereas a false yes loses an edit."""
    # An app that is being deleted has no config.
    running = {name: app.get("deployed_app_config") for name, app in declared_apps(details).items()}
    deployed = {name: _normalized(app | {"name": name}) for name, app in running.items() if isinstance(app, dict)}
    wanted = {name: _normalized(_as_deployed(name, app, config)) for name, app in _wanted(config).items()}
    return deployed == wanted and details.get("target_capacity") == config.get("target_capacity")


def _as_deployed(name: str, app: Json, config: Json) -> Json:
    """Ray gives the global logging config to each app that has none."""
    logging = app.get("logging_config")
    return app | {"name": name, "logging_config": config.get("logging_config") if logging is None else logging}


def _normalized(value: Any, *, verbatim: bool = False) -> Any:
    """A form in which configs compare as in Ray, where 1 equals 1.0 but, unlike in Python, not True."""
    if isinstance(value, list):
        return [_normalized(item, verbatim=verbatim) for item in value]
    if not isinstance(value, dict):
        return (bool, value) if isinstance(value, bool) else value
    fields = {key: _normalized(item, verbatim=verbatim or key in _VERBATIM) for key, item in value.items()}
    # A null route_prefix turns HTTP off, whereas none at all means "/".
    return {key: item for key, item in fields.items() if verbatim or item is not None or key == "route_prefix"}
