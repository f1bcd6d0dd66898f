"""Reads what a manifest asks for. A null, or a value of the wrong type, reads as absent; validation reports it."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from typing import Any

from rayledger_core import labels, quantities
from rayledger_proto.base import Json

CLUSTER_FIELDS = {"RayService": "rayClusterConfig", "RayJob": "rayClusterSpec"}
MAX_REPLICAS = 2**31 - 1
UNWRITTEN_STATUS = {"observedGeneration": 0}
"""What our CRDs give a new object. With no status at all, kstatus would take it for ready."""
GCS_PORT = "6379"
TPU_KEY = "google.com/tpu"
OUR_MANAGER = "ray.io/kuberay-operator"
UNIFIED_HEALTH_SINCE = (2, 53, 0)
GCS_ADDRESS_FLAG_SINCE = (2, 61, 0)

_ACCELERATORS = {"aws.amazon.com/neuroncore": "neuron_cores", TPU_KEY: "TPU"}
_GPU_KEY = re.compile(r"(gpu|nvidia\.com/mig-\d+g\.\d+gb)\Z")
_VERSION = re.compile(r"v?([0-9]{1,9})\.([0-9]{1,9})(?:\.([0-9]{1,9}))?")
_DURATION_PART = re.compile(r"([0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18})(ns|us|µs|μs|ms|s|m|h)")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_LONGEST_SECONDS = 2**63 / 1e9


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


def is_gpu(resource: str) -> bool:
    return _GPU_KEY.search(resource.lower()) is not None


def desired_resources(spec: Json) -> dict[str, str]:
    """The totals that a RayCluster's status reports. They follow `replicas` as written, as KubeRay's do."""
    pods = [(head(spec), 1)]
    pods += [
        (group.spec, max(0, group.replicas) * max(0, group.hosts)) for group in groups(spec) if not group.suspended
    ]
    asked = [(name, (quantity, count)) for group, count in pods for name, quantity in _requests(group)]
    return {
        "desiredCPU": quantities.total(term for name, term in asked if name == "cpu"),
        "desiredMemory": quantities.total(term for name, term in asked if name == "memory"),
        "desiredGPU": quantities.total(term for name, term in asked if is_gpu(name)),
        "desiredTPU": quantities.total(term for name, term in asked if name == TPU_KEY),
    }


def _requests(group_spec: Json) -> Iterator[tuple[str, object]]:
    for container in sequence(group_spec, "template", "spec", "containers"):
        resources = copied(mapping(container, "resources"))
        yield from (mapping(resources, "limits") | mapping(resources, "requests")).items()


def ray_resources(group_spec: Json) -> dict[str, float]:
    """The logical resources that Ray is told one pod of this group has."""
    params = resource_params(group_spec)
    found = dict(custom_resources(params.get("resources", "")) or {})
    for name, param in (("CPU", "num-cpus"), ("GPU", "num-gpus"), ("memory", "memory")):
        if (amount := quantities.parse(params.get(param))) is not None:
            found[name] = float(amount)
    return found


def resource_params(group_spec: Json) -> dict[str, str]:
    """A group's start parameters, completed from its `resources` and then from its Ray container."""
    resources = mapping(ray_container(group_spec), "resources")
    limits = _amounts(mapping(resources, "limits"))
    derived = {
        "num-cpus": limits.get("cpu") or quantities.parse(at(resources, "requests", "cpu")),
        "memory": limits.get("memory"),
        "num-gpus": next((amount for name, amount in limits.items() if amount and is_gpu(name)), None),
    }
    params = {name: str(math.ceil(amount)) for name, amount in derived.items() if amount}
    params |= strings(group_spec, "rayStartParams") | _declared_params(group_spec)
    return params | _accelerator_param(params.get("resources", ""), limits)


def _amounts(resources: Json) -> dict[str, Fraction]:
    parsed = ((name, quantities.parse(resources[name])) for name in sorted(resources, key=str))
    return {str(name): amount for name, amount in parsed if amount is not None}


def _declared_params(group_spec: Json) -> dict[str, str]:
    params, custom = {}, {}
    for name, amount in _amounts(mapping(group_spec, "resources")).items():
        if param := "num-gpus" if is_gpu(name) else {"cpu": "num-cpus", "memory": "memory"}.get(name.lower()):
            params[param] = str(math.ceil(amount))
        else:
            custom[name] = float(amount)
    return params | (_resources_param(custom) if custom else {})


def _accelerator_param(text: str, limits: dict[str, Fraction]) -> dict[str, str]:
    custom = custom_resources(text)
    if custom is None or custom.keys() & _ACCELERATORS.values():
        return {}
    key = next((key for key in _ACCELERATORS if limits.get(key)), None)
    return _resources_param(custom | {_ACCELERATORS[key]: float(limits[key])}) if key else {}


def _resources_param(custom: dict[str, float]) -> dict[str, str]:
    # Ray's autoscaler refuses 4.0 where it accepts 4.
    whole = {name: int(amount) if amount.is_integer() else amount for name, amount in custom.items()}
    text = json.dumps(whole, separators=(",", ":"), sort_keys=True).replace("'", r"\u0027")
    return {"resources": f"'{text}'"}


def custom_resources(text: str) -> dict[str, float] | None:
    """Reads the `resources` start parameter, in single quotes or in escaped double ones. None if it cannot."""
    text = text.strip()
    if text.startswith('"'):
        text = text.replace('\\"', '"')
    try:
        parsed = json.loads(text.strip("'\"") or "{}", parse_int=float)
    except (ValueError, RecursionError):
        return None
    valid = isinstance(parsed, dict) and all(isinstance(n, float) and math.isfinite(n) for n in parsed.values())
    return parsed if valid else None


def parse_duration(text: str) -> timedelta:
    """Reads a Go duration, such as `1h30m`, or whole seconds."""
    signed = text.strip()
    body = signed[1:] if signed.startswith(("+", "-")) else signed
    parts = _DURATION_PART.findall(body := f"{body}s" if body.isdecimal() else body)
    if not parts or "".join(number + unit for number, unit in parts) != body:
        raise ValueError("not a duration, such as 90s or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if seconds > _LONGEST_SECONDS:
        raise ValueError("a duration of more than 292 years")
    return timedelta(seconds=-seconds if signed.startswith("-") else seconds)
