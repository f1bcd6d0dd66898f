"""Digests of the parts of a cluster's spec, which say what kind of change an edit is.

One manifest must give the same digests however it was stored: under any release of the CRDs, with or without
their defaults, and after a Go client has rewritten it. Otherwise an upgrade of the CRDs would replace clusters.
"""

import hashlib
import json
from typing import Any

from rayledger_core.kube import quantities
from rayledger_core.ray import labels, specs
from rayledger_core.ray.validation import schema, shapes
from rayledger_proto.base import Json

_PLACEMENT = ("tolerations", "schedulingGates")
_POD_FIELDS = ("template", "rayStartParams", "resources", "labels", "numOfHosts")
_KEPT_METADATA = ("name", "namespace", "labels", "annotations", "finalizers")
_STRING_MAPS = {"labels", "annotations", "nodeSelector", "matchLabels", "rayStartParams", "headServiceAnnotations"}
_QUANTITY_MAPS = {"limits", "requests", "overhead"}
_QUANTITIES = {"sizeLimit", "divisor", "size"}
_MEANINGFUL_WHEN_EMPTY = {"gcsFaultToleranceOptions", "headService", "labelSelector", "namespaceSelector"}

# Go omits these when they are zero or false, or treats them as absent. Elsewhere a zero is a choice: `runAsUser: 0`.
_ZERO_IS_ABSENT = {
    *("suspend", "enableInTreeAutoscaling", "enableIngress", "enableK8sTokenAuth", "enabled", "priority"),
    *("readOnly", "optional", "hostNetwork", "hostPID", "hostIPC", "stdin", "stdinOnce", "tty", "hostPort"),
    *("initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"),
    *("nodePort", "targetPort", "healthCheckNodePort", "publishNotReadyAddresses", "divisor", "partition"),
}
# What some release of KubeRay's CRDs fills in, by parent and field.
_DEFAULTS = {
    ("workerGroupSpecs", "minReplicas"): 0,
    ("workerGroupSpecs", "maxReplicas"): specs.MAX_REPLICAS,
    ("workerGroupSpecs", "numOfHosts"): 1,
    ("ports", "protocol"): "TCP",
    ("gcsFaultToleranceOptions", "backend"): "redis",
    ("azureDisk", "cachingMode"): "ReadWrite",
    ("azureDisk", "fsType"): "ext4",
    ("azureDisk", "kind"): "Shared",
    ("iscsi", "iscsiInterface"): "default",
    ("rbd", "keyring"): "/etc/ceph/keyring",
    ("rbd", "pool"): "rbd",
    ("rbd", "user"): "admin",
    ("scaleIO", "fsType"): "xfs",
    ("scaleIO", "storageMode"): "ThinProvisioned",
}


def fingerprints(obj: Json) -> dict[str, str]:
    """The digests of a raw RayCluster or RayService. Anything else has none.

    `base` and `group/NAME` cover what needs a new cluster, `soft` what is changed in place, `spec` all that the
    autoscaler and Kueue do not write, and `template/NAME` what shapes the pods of one group.
    """
    if specs.at(obj, "kind") not in ("RayCluster", "RayService"):
        return {}
    try:
        return {name: _digest(part) for name, part in _parts(obj).items()}
    except RecursionError:
        return {}


def shape(obj: Json) -> tuple[Json, dict[str, Json]]:
    """What `base` is a digest of, and by name what each `group/NAME` is."""
    parts = _parts(obj)
    groups = (name for name in parts if name.startswith("group/"))
    return specs.mapping(parts, "base"), {name.removeprefix("group/"): specs.mapping(parts, name) for name in groups}


def _parts(obj: Json) -> dict[str, object]:
    spec = _normal(_known(specs.cluster_spec(obj), schema.CLUSTER_SPEC), "")
    head = specs.head(spec)
    workers = {group.name: _without(group.spec, "replicas", "scaleStrategy") for group in specs.groups(spec)}
    rest = _without(spec, "suspend", "workerGroupSpecs")
    parts: dict[str, object] = {
        "base": _without(rest, "upgradeStrategy") | {"headGroupSpec": _unplaced(head)},
        "soft": [_soft(head), {name: soft for name, group in workers.items() if (soft := _soft(group))}],
        "spec": [rest, list(workers.values())],
    }
    shared = _shapes_every_pod(obj, spec)
    for name, group in workers.items():
        parts[f"group/{name}"] = _without(_unplaced(group), "minReplicas", "maxReplicas")
        parts[f"template/{name}"] = [shared, _only(_unplaced(group), *_POD_FIELDS)]
    parts[f"template/{labels.HEAD_GROUP}"] = [shared, _only(_unplaced(head), *_POD_FIELDS), _shapes_head(obj, spec)]
    return parts


def _shapes_every_pod(obj: Json, spec: Json) -> list[object]:
    head = specs.head(spec)
    return [
        spec.get("authOptions"),
        any(name.startswith("RAY_AUTH_") for name in specs.env(specs.ray_container(head))),
        specs.gcs_port(spec),
        specs.at(head, "headService", "metadata", "name"),
        specs.fault_tolerant(obj),
        specs.autoscaler_version(spec) == "v2",
        specs.ray_at_least(spec, specs.UNIFIED_HEALTH_SINCE),
        specs.annotation(obj, labels.OVERWRITE_COMMAND).lower() == "true",
    ]


def _shapes_head(obj: Json, spec: Json) -> list[object]:
    # The autoscaler reads these two from the live spec.
    sidecar = _without(specs.mapping(spec, "autoscalerOptions"), "idleTimeoutSeconds", "upscalingMode")
    return [
        sidecar if specs.autoscaling(spec) else None,
        spec.get("gcsFaultToleranceOptions"),
        specs.annotation(obj, labels.STORAGE_NAMESPACE) if specs.fault_tolerant(obj) else "",
    ]


def _soft(group: Json) -> Json:
    return _only(group, "minReplicas", "maxReplicas") | _only(specs.mapping(group, "template", "spec"), *_PLACEMENT)


def _unplaced(group: Json) -> Json:
    template = specs.mapping(group, "template")
    return group | {"template": template | {"spec": _without(specs.mapping(template, "spec"), *_PLACEMENT)}}


def _only(fields: Json, *names: str) -> Json:
    return {name: fields[name] for name in names if name in fields}


def _without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def _known(value: Any, shape: shapes.Shape | None) -> Any:
    """Drops the unknown fields that KubeRay's CRDs prune and ours keep."""
    if isinstance(shape, shapes.ListOf) and isinstance(value, list):
        return [_known(item, shape.item) for item in value]
    if isinstance(shape, shapes.Record) and isinstance(value, dict):
        kept = (name for name in value if shape.open or name in shape.fields)
        return {name: _known(value[name], shape.fields.get(name)) for name in kept}
    return value


def _normal(value: Any, key: str) -> Any:
    if isinstance(value, list):
        return [_normal(item, key) for item in value]
    if not isinstance(value, dict):
        return _amount(value) if key in _QUANTITIES else value
    present = {str(name): item for name, item in value.items() if item is not None}
    if key in _STRING_MAPS:
        return present
    if key in _QUANTITY_MAPS:
        return {name: _amount(item) for name, item in present.items()}
    if key == "metadata":
        present = _only(present, *_KEPT_METADATA)
    fields = ((name, _normal(item, name)) for name, item in present.items())
    return {name: item for name, item in fields if not _says_nothing(key, name, item)}


def _says_nothing(parent: str, name: str, value: object) -> bool:
    if value in ("", [], {}):
        return name not in _MEANINGFUL_WHEN_EMPTY
    return (name in _ZERO_IS_ABSENT and value == 0) or _DEFAULTS.get((parent, name)) == value


def _amount(value: object) -> object:
    amount = quantities.parse(value)
    return value if amount is None else amount and quantities.render(amount)


def _digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
