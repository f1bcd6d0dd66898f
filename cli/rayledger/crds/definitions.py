"""The three kinds: their names, printed columns and statuses."""

from rayledger.crds import specs
from rayledger.crds.openapi import INTEGER, STRING, Schema, list_of, one_of, record
from rayledger_core.ray.specs import UNWRITTEN_STATUS

_CONDITION = record(
    required=["type", "status", "reason", "message", "lastTransitionTime"],
    type=STRING,
    status=one_of("True", "False", "Unknown"),
    reason=STRING,
    message=STRING,
    lastTransitionTime=STRING | {"format": "date-time"},
)
_CONDITIONS = list_of(_CONDITION) | {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
_STATUS = record(conditions=_CONDITIONS, observedGeneration=INTEGER) | {"default": UNWRITTEN_STATUS}
_JOB_STATUS = record(conditions=_CONDITIONS, succeeded=INTEGER | {"default": 0}, failed=INTEGER | {"default": 0})

_AGE = {"name": "age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}


def _column(name: str, field: str, kind: str = "string", *, wide: bool = False) -> Schema:
    return {"name": name, "type": kind, "jsonPath": f".status.{field}", **({"priority": 1} if wide else {})}


def _definition(kind: str, spec: Schema, status: Schema, columns: list[Schema]) -> Schema:
    singular = kind.lower()
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": status}}},
    }
    names = {"kind": kind, "listKind": f"{kind}List", "singular": singular, "plural": f"{singular}s"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{singular}s.ray.io"},
        "spec": {
            "group": "ray.io",
            "scope": "Namespaced",
            "names": names | {"categories": ["all"]},
            "versions": [version],
        },
    }


_CLUSTER_COLUMNS = [
    _column("desired workers", "desiredWorkerReplicas", "integer"),
    _column("available workers", "availableWorkerReplicas", "integer"),
    _column("cpus", "desiredCPU"),
    _column("memory", "desiredMemory"),
    _column("gpus", "desiredGPU"),
    _column("tpus", "desiredTPU", wide=True),
    _column("status", "state"),
    _AGE,
    _column("head pod IP", "head.podIP", wide=True),
    _column("head service IP", "head.serviceIP", wide=True),
]
_SERVICE_COLUMNS = [
    _column("service status", "serviceStatus"),
    _column("num serve endpoints", "numServeEndpoints", "integer"),
]
_JOB_COLUMNS = [
    _column("job status", "jobStatus"),
    _column("deployment status", "jobDeploymentStatus"),
    _column("ray cluster name", "rayClusterName"),
    _column("start time", "startTime"),
    _column("end time", "endTime"),
    _AGE,
]

DEFINITIONS = [
    _definition("RayCluster", specs.CLUSTER, _STATUS, _CLUSTER_COLUMNS),
    _definition("RayService", specs.SERVICE, _STATUS, _SERVICE_COLUMNS),
    _definition("RayJob", specs.JOB, _JOB_STATUS, _JOB_COLUMNS),
]
