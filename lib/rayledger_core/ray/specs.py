"""Reads what a manifest asks for. A null, or a value of the wrong type, reads as absent; validation reports it."""

import re
from dataclasses import dataclass
from typing import Any

from rayledger_core.ray import labels
from rayledger_proto.base import Json

CLUSTER_FIELDS = {"RayService": "rayClusterConfig", "RayJob": "rayClusterSpec"}
MAX_REPLICAS = 2**31 - 1
UNWRITTEN_STATUS = {"observedGeneration": 0}
"""What our CRDs give a new object. With no status at all, kstatus would take it for ready."""
GCS_PORT = "6379"
OUR_MANAGER = "ray.io/kuberay-operator"
UNIFIED_HEALTH_SINCE = (2, 53, 0)
GCS_ADDRESS_FLAG_SINCE = (2, 61, 0)

_VERSION = re.compile(r"v?([0-9]{1,9})\.([0-9]{1,9})(?:\.([0-9]{1,9}))?")


def at(value: object, *path: str) -> Any:
    """What lies at a path of keys, or None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def mapping(value: object, *path: str) -> Json:
    found = at(value, *path)
    return found if isinstance(found, dict) else {}


def sequence(value: object, *path: str) -> list[Any]:
    found = at(value, *path)
    return found if isinstance(found, list) else []


def string(value: object, *path: str) -> str:
    found = at(value, *path)
    return found if isinstance(found, str) else ""


def strings(value: object, *path: str) -> dict[str, str]:
    """A new map of the string entries at a path."""
    return {key: item for key, item in mapping(value, *path).items() if isinstance(key, str) and isinstance(item, str)}


def integer(value: object, *path: str, default: int = 0) -> int:
    found = at(value, *path)
    return found if type(found) is int else default


def copied(value: Any) -> Any:
    """A deep copy of JSON, without the fields that are null."""
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [copied(item) for item in value]
    return value


def annotation(obj: Json, key: str) -> str:
    return string(obj, "metadata", "annotations", key)


@dataclass(frozen=True)
class Group:
    """A worker group, with the CRD's defaults filled in."""

    name: str
    index: int
    replicas: int
    min_replicas: int
    max_replicas: int
    hosts: int
    suspended: bool
    workers_to_delete: tuple[str, ...]
    spec: Json

    @property
    def wanted_replicas(self) -> int:
        return 0 if self.suspended else max(0, self.min_replicas, min(self.replicas, self.max_replicas))


def groups(spec: Json) -> list[Group]:
    listed = enumerate(sequence(spec, "workerGroupSpecs"))
    return [_group(index, group) for index, group in listed if isinstance(group, dict)]


def _group(index: int, spec: Json) -> Group:
    doomed = sequence(spec, "scaleStrategy", "workersToDelete")
    return Group(
        name=string(spec, "groupName"),
        index=index,
        replicas=integer(spec, "replicas"),
        min_replicas=integer(spec, "minReplicas"),
        max_replicas=integer(spec, "maxReplicas", default=MAX_REPLICAS),
        hosts=integer(spec, "numOfHosts", default=1),
        suspended=spec.get("suspend") is True,
        workers_to_delete=tuple(name for name in doomed if isinstance(name, str)),
        spec=spec,
    )


def cluster_spec(obj: Json) -> Json:
    """The spec of a RayCluster, or the one that a RayService or RayJob gives its clusters."""
    field = CLUSTER_FIELDS.get(string(obj, "kind"))
    return mapping(obj, "spec", field) if field else mapping(obj, "spec")


def head(spec: Json) -> Json:
    return mapping(spec, "headGroupSpec")


def ray_container(group_spec: Json) -> Json:
    containers = sequence(group_spec, "template", "spec", "containers")
    return mapping(containers[0]) if containers else {}


def env(container: Json) -> dict[str, Json]:
    """A container's variables by name. The last of a name wins, as in Kubernetes."""
    return {string(entry, "name"): entry for entry in sequence(container, "env") if isinstance(entry, dict)}


def autoscaling(spec: Json) -> bool:
    return spec.get("enableInTreeAutoscaling") is True


def autoscaler_version(spec: Json) -> str:
    """`v1` or `v2` if the autoscaler runs and the manifest names its version, else empty."""
    return string(spec, "autoscalerOptions", "version") if autoscaling(spec) else ""


def fault_tolerant(cluster: Json) -> bool:
    """Whether GCS keeps its state in Redis."""
    options = cluster_spec(cluster).get("gcsFaultToleranceOptions")
    if isinstance(options, dict):
        return options.get("backend") != "rocksdb"
    return annotation(cluster, labels.FT_ENABLED).lower() == "true"


def managed_elsewhere(obj: Json) -> bool:
    return string(obj, "spec", "managedBy") not in ("", OUR_MANAGER)


def creator_kind(cluster: Json) -> str:
    kind = string(cluster, "metadata", "labels", labels.ORIGIN_KIND)
    return kind if kind in ("RayService", "RayJob") else "RayCluster"


def ray_at_least(spec: Json, version: tuple[int, int, int]) -> bool:
    """False also when `rayVersion` is missing or unreadable."""
    match = _VERSION.match(string(spec, "rayVersion").strip())
    return match is not None and tuple(int(part or 0) for part in match.groups()) >= version


def gcs_port(spec: Json) -> str:
    return string(head(spec), "rayStartParams", "port") or GCS_PORT


def port_param(group_spec: Json, name: str, default: int) -> int:
    """The port that a start parameter names, if it is a plain number."""
    text = string(group_spec, "rayStartParams", name)
    return int(text) if re.fullmatch(r"[0-9]{1,5}", text) and 0 < int(text) < 65536 else default


def named_port(group_spec: Json, name: str, default: int) -> int:
    ports = sequence(ray_container(group_spec), "ports")
    return next(
        (integer(port, "containerPort", default=default) for port in ports if at(port, "name") == name), default
    )
