"""Digests of the parts of a cluster's spec, which say what kind of change an edit is.

One manifest must give the same digests however it was stored: under any release of the CRDs, with or without
their defaults, and after a Go client has rewritten it. Otherwise an upgrade of the CRDs would replace clusters.
"""

import hashlib
import json
from typing import Any

from rayledger_core.kube import nested, quantities
from rayledger_core.ray import labels
from rayledger_core.ray.model import ClusterSpec, RayManifest
from rayledger_core.ray.model.cluster import MAX_REPLICAS, UNIFIED_HEALTH_SINCE
from rayledger_core.ray.validation import schema, shapes
from rayledger_proto.base import Json

_PLACEMENT = ("tolerations", "schedulingGates")
_POD_FIELDS = ("template", "rayStartParams", "resources", "labels", "numOfHosts")
_CLAIM_FIELDS = ("size", "storageClassName", "accessModes", "deletionPolicy")
_KEPT_METADATA = ("name", "namespace", "labels", "annotations", "finalizers")
_STRING_MAPS = {"labels", "annotations", "nodeSelector", "matchLabels", "rayStartParams", "headServiceAnnotations"}
_QUANTITY_MAPS = {"limits", "requests", "overhead"}
_QUANTITIES = {"sizeLimit", "divisor", "size"}
_MEANINGFUL_WHEN_EMPTY = {
    *("gcsFaultToleranceOptions", "headService", "networkPolicy"),
    *("labelSelector", "namespaceSelector", "podSelector"),
}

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
    ("workerGroupSpecs", "maxReplicas"): MAX_REPLICAS,
    ("workerGroupSpecs", "numOfHosts"): 1,
    ("ports", "protocol"): "TCP",
    ("gcsFaultToleranceOptions", "backend"): "redis",
    ("networkPolicy", "mode"): "DenyAll",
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
    if nested.at(obj, "kind") not in ("RayCluster", "RayService"):
        return {}
    try:
        return {name: _digest(part) for name, part in _parts(obj).items()}
    except RecursionError:
        return {}


def shape(obj: Json) -> tuple[Json, dict[str, Json]]:
    """What `base` is a digest of, and by name what each `group/NAME` is."""
    parts = _parts(obj)
    groups = (name for name in parts if name.startswith("group/"))
    return nested.mapping(parts, "base"), {name.removeprefix("group/"): nested.mapping(parts, name) for name in groups}


def _parts(obj: Json) -> dict[str, object]:
    manifest = RayManifest(obj)
    spec = ClusterSpec(_normalized(_known_fields(manifest.cluster_spec, schema.CLUSTER_SPEC), ""))
    head = spec.head
    workers = {group.name: _without(group, "replicas", "scaleStrategy") for group in spec.groups}
    rest = _without(spec, "suspend", "workerGroupSpecs", "idleTerminationOptions", "idleSuspend")
    deletion_policy = nested.string(spec.gcs_volume, "deletionPolicy")
    parts: dict[str, object] = {
        "base": _without(_without_storage(rest, "deletionPolicy"), "upgradeStrategy")
        | {"headGroupSpec": _without_placement(head)},
        "soft": [
            _updated_in_place(head),
            {name: soft for name, group in workers.items() if (soft := _updated_in_place(group))},
            *([deletion_policy] if deletion_policy else []),
        ],
        "spec": [rest, list(workers.values())],
    }
    shared = _inputs_of_every_pod(manifest, spec)
    for name, group in workers.items():
        parts[f"group/{name}"] = _without(_without_placement(group), "minReplicas", "maxReplicas")
        parts[f"template/{name}"] = [shared, nested.only(_without_placement(group), *_POD_FIELDS)]
    parts[f"template/{labels.HEAD_GROUP}"] = [
        shared,
        nested.only(_without_placement(head), *_POD_FIELDS),
        _inputs_of_head(manifest, spec),
    ]
    return parts


def _inputs_of_every_pod(manifest: RayManifest, spec: ClusterSpec) -> list[object]:
    return [
        spec.get("authOptions"),
        any(name.startswith("RAY_AUTH_") for name in spec.head.ray_container.env),
        spec.gcs_port,
        nested.at(spec.head, "headService", "metadata", "name"),
        manifest.fault_tolerant,
        spec.autoscaler_version == "v2",
        spec.ray_at_least(UNIFIED_HEALTH_SINCE),
        manifest.overwrites_command,
        *([spec.collector] if spec.collector else []),
        *(["tls"] if spec.tls else []),
    ]


def _inputs_of_head(manifest: RayManifest, spec: ClusterSpec) -> list[object]:
    # The autoscaler reads these two from the live spec.
    sidecar = _without(spec.autoscaler_options, "idleTimeoutSeconds", "upscalingMode")
    return [
        sidecar if spec.autoscaling else None,
        _without_storage(spec, *_CLAIM_FIELDS).get("gcsFaultToleranceOptions"),
        manifest.annotation(labels.STORAGE_NAMESPACE) if manifest.fault_tolerant else "",
    ]


def _updated_in_place(group: Json) -> Json:
    return nested.only(group, "minReplicas", "maxReplicas") | nested.only(
        nested.mapping(group, "template", "spec"), *_PLACEMENT
    )


def _without_placement(group: Json) -> Json:
    template = nested.mapping(group, "template")
    return group | {"template": template | {"spec": _without(nested.mapping(template, "spec"), *_PLACEMENT)}}


def _without_storage(spec: Json, *names: str) -> Json:
    """Without these fields of `gcsFaultToleranceOptions.storage`."""
    options = nested.mapping(spec, "gcsFaultToleranceOptions")
    if "storage" not in options:
        return spec
    storage = _without(nested.mapping(options, "storage"), *names)
    return spec | {"gcsFaultToleranceOptions": _without(options, "storage") | ({"storage": storage} if storage else {})}


def _without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def _known_fields(value: Any, shape: shapes.Shape | None) -> Any:
    """Drops the unknown fields that KubeRay's CRDs prune and ours keep."""
    if isinstance(shape, shapes.ListOf) and isinstance(value, list):
        return [_known_fields(item, shape.item) for item in value]
    if isinstance(shape, shapes.Record) and isinstance(value, dict):
        kept = (name for name in value if shape.open or name in shape.fields)
        return {name: _known_fields(value[name], shape.fields.get(name)) for name in kept}
    return value


def _normalized(value: Any, key: str) -> Any:
    if isinstance(value, list):
        return [_normalized(item, key) for item in value]
    if not isinstance(value, dict):
        return _amount(value) if key in _QUANTITIES else value
    present = {str(name): item for name, item in value.items() if item is not None}
    if key in _STRING_MAPS:
        return present
    if key in _QUANTITY_MAPS:
        return {name: _amount(item) for name, item in present.items()}
    if key == "metadata":
        present = nested.only(present, *_KEPT_METADATA)
    fields = ((name, _normalized(item, name)) for name, item in present.items())
    return {name: item for name, item in fields if not _is_default(key, name, item)}


def _is_default(parent: str, name: str, value: object) -> bool:
    if value in ("", [], {}):
        return name not in _MEANINGFUL_WHEN_EMPTY
    return (name in _ZERO_IS_ABSENT and value == 0) or _DEFAULTS.get((parent, name)) == value


def _amount(value: object) -> object:
    amount = quantities.parse(value)
    return value if amount is None else amount and quantities.render(amount)


def _digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
