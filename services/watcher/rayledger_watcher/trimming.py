"""Reduces large or constantly changing objects to the fields that rayledger reads."""

from rayledger_core.kube import nested
from rayledger_core.ray import labels
from rayledger_core.ray.kinds import KUEUE_WORKLOAD, VOLCANO_POD_GROUP, kind_of
from rayledger_proto.base import Json

_IDENTITY = ("name", "namespace", "uid", "creationTimestamp", "deletionTimestamp", "generation")
_ESSENTIAL = (*_IDENTITY, "resourceVersion", "labels", "ownerReferences", "finalizers")


def trim(obj: Json) -> Json | None:
    """None for kinds that are kept whole. The result lacks `resourceVersion`, so only real changes show in it."""
    match obj["kind"]:
        case "Node":
            return _node(obj)
        case "Namespace":
            annotations = nested.only(nested.mapping(obj, "metadata", "annotations"), labels.PAUSED)
            return _with_metadata(obj, *_IDENTITY, annotations=annotations)
        case "CustomResourceDefinition":
            return _definition(obj)
    return None


def without_copies(obj: Json) -> Json:
    """Kueue's Workload repeats its owner's pod templates, and a finished job's message, which is log data."""
    if kind_of(obj) != KUEUE_WORKLOAD:
        return obj
    sets = [nested.only(each, "name", "count", "minCount") for each in nested.sequence(obj, "spec", "podSets")]
    conditions = [
        nested.only(each, "type", "status", "reason", "lastTransitionTime")
        if nested.string(each, "type") == "Finished"
        else each
        for each in nested.sequence(obj, "status", "conditions")
    ]
    status = {"status": nested.mapping(obj, "status") | {"conditions": conditions}} if conditions else {}
    return obj | {"spec": nested.mapping(obj, "spec") | {"podSets": sets}} | status


def without_heartbeat(obj: Json) -> Json | None:
    """Volcano stamps each PodGroup's conditions anew about once a minute. None for other kinds."""
    if kind_of(obj) != VOLCANO_POD_GROUP:
        return None
    found = nested.sequence(obj, "status", "conditions")
    conditions = [nested.only(each, "type", "status", "reason", "message") for each in found]
    status = nested.mapping(obj, "status") | {"conditions": conditions}
    metadata = obj["metadata"] | dict.fromkeys(("resourceVersion", "managedFields", "generation"))
    return obj | {"metadata": metadata, "status": status}


def metadata_only(obj: Json) -> Json:
    return _with_metadata(
        obj, *_ESSENTIAL, annotations=nested.only(nested.mapping(obj, "metadata", "annotations"), labels.PAUSED)
    )


def without_spec(masked: Json) -> Json:
    """Keeps the boolean fields and `managedBy`, since losing `suspend` or `managedBy` would start something."""
    spec = nested.mapping(masked, "spec")
    return masked | {
        "spec": {key: value for key, value in spec.items() if isinstance(value, bool) or key == "managedBy"}
    }


def _with_metadata(obj: Json, *fields: str, **more: Json) -> Json:
    return {
        "apiVersion": obj["apiVersion"],
        "kind": obj["kind"],
        "metadata": nested.only(obj["metadata"], *fields) | more,
    }


def _node(node: Json) -> Json:
    conditions = [
        nested.only(each, "type", "status", "reason", "message", "lastTransitionTime")
        for each in nested.sequence(node, "status", "conditions")
    ]
    return _with_metadata(node, *_IDENTITY, "labels") | {
        "spec": nested.only(nested.mapping(node, "spec"), "taints", "unschedulable"),
        "status": {"conditions": conditions, "allocatable": nested.mapping(node, "status", "allocatable")},
    }


def _definition(crd: Json) -> Json:
    v1: Json = next((each for each in nested.sequence(crd, "spec", "versions") if each["name"] == "v1"), {})

    def fields(part: str) -> list[str] | None:
        schema = nested.mapping(v1, "schema", "openAPIV3Schema", "properties", part)
        return None if schema.get("x-kubernetes-preserve-unknown-fields") else sorted(schema.get("properties", ()))

    return _with_metadata(crd, *_IDENTITY) | {"statusFields": fields("status"), "specFields": fields("spec")}
