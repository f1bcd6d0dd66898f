"""Rules for the history server's collector."""

from rayledger_core.kube import nested
from rayledger_core.ray.model import ClusterSpec
from rayledger_core.ray.model.cluster import ContainerSpec
from rayledger_core.ray.model.collector import EVENTS_PORT, FIELD, NAME, RESERVED_VARIABLES
from rayledger_core.ray.validation import groups, shapes
from rayledger_core.ray.validation.problems import Problems, invalid, warning

_CONNECTION_STRING, _ACCOUNT_URL = "AZURE_STORAGE_CONNECTION_STRING", "AZURE_STORAGE_ACCOUNT_URL"
_NEEDS: dict[str, list[tuple[str, ...]]] = {
    "gcs": [("GCS_BUCKET",)],
    "s3": [("S3_REGION",)],
    "aliyunoss": [("OSS_BUCKET",), ("OSS_ENDPOINT",), ("OSS_REGION",)],
    "azureblob": [(_CONNECTION_STRING, _ACCOUNT_URL)],
}
"""By storage backend, its settings. Any one variable of a setting will do."""
_AZURE_NEEDS = {"connection_string": _CONNECTION_STRING, "workload_identity": _ACCOUNT_URL, "default": _ACCOUNT_URL}


def check(spec: ClusterSpec, path: str) -> Problems:
    if "historyServerOptions" not in spec:
        return
    where, options = f"{path}.{FIELD}", spec.collector
    if "collectorOptions" not in spec["historyServerOptions"]:
        yield invalid(where, "is required")
        return
    if not options.image:
        yield invalid(f"{where}.image", "is required")
    yield from groups.check_requests(options.get("resources", {}), f"{where}.resources")
    for index, entry in enumerate(options.get("env", [])):
        if entry["name"] in RESERVED_VARIABLES:
            yield invalid(f"{where}.env[{index}]", f"must not set {entry['name']}, which the operator sets")
    yield from _storage(options, f"{where}.env")
    yield from _pods(spec, path)


def _storage(options: ContainerSpec, path: str) -> Problems:
    backend = options.env_value("STORAGE_BACKEND").lower()
    if not backend:
        yield invalid(path, "must set STORAGE_BACKEND, with a value and not valueFrom")
    elif backend not in _NEEDS and not shapes.is_masked(backend):
        yield warning(path, f"has a STORAGE_BACKEND that is none of {', '.join(_NEEDS)}, so its settings are unchecked")
    needs = _NEEDS.get(backend, [])
    azure_mode = options.env_value("AZURE_STORAGE_AUTH_MODE").strip().lower()
    if backend == "azureblob" and azure_mode in _AZURE_NEEDS:
        needs = [(_AZURE_NEEDS[azure_mode],)]
    given = {name for name, entry in options.env.items() if entry.get("value") or entry.get("valueFrom")}
    for choices in needs:
        if given.isdisjoint(choices):
            yield invalid(path, f"must set {' or '.join(choices)} for this STORAGE_BACKEND")


def _pods(spec: ClusterSpec, path: str) -> Problems:
    for group, where in groups.with_paths(spec, path):
        for kind in ("containers", "initContainers"):
            for index, container in enumerate(group.pod_spec.get(kind, [])):
                field = f"{where}.template.spec.{kind}[{index}]"
                if container["name"] == NAME:
                    yield invalid(f"{field}.name", "is the history collector's")
                if any(nested.integer(port, "containerPort") == EVENTS_PORT for port in container.get("ports", [])):
                    yield warning(f"{field}.ports", f"has {EVENTS_PORT}, on which the history collector listens")
    if not spec.head.dashboard_enabled:
        field = f"{path}.headGroupSpec.rayStartParams[include-dashboard]"
        yield warning(field, "turns off the dashboard, without which the history collector cannot start")
