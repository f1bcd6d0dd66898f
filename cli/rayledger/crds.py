"""Our CustomResourceDefinitions, for clusters that lack KubeRay's. They are generated from the validation schema."""

import json

import yaml

from rayledger_core.ray.kinds import RAY_KINDS, RayKind
from rayledger_core.ray.validation.schema import SCHEMAS, KindSchema
from rayledger_core.ray.validation.shapes import openapi
from rayledger_proto.base import Json


def definitions() -> list[Json]:
    return [_definition(RAY_KINDS[name], schema) for name, schema in SCHEMAS.items()]


def render() -> str:
    """All the definitions as one YAML stream."""
    # The schemas share parts, which YAML would write as aliases. The trip through JSON separates them.
    return yaml.safe_dump_all(json.loads(json.dumps(definitions())), sort_keys=False, explicit_start=True)


def _definition(kind: RayKind, schema: KindSchema) -> Json:
    properties = {"spec": openapi(schema.spec), "status": openapi(schema.status)}
    version = {
        "name": kind.api_version.rpartition("/")[2],
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": schema.columns,
        "schema": {"openAPIV3Schema": {"type": "object", "properties": properties}},
    }
    names = {
        "kind": kind.name,
        "listKind": f"{kind.name}List",
        "singular": kind.name.lower(),
        "plural": kind.plural,
        "categories": ["all"],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.resource},
        "spec": {"group": kind.group, "scope": "Namespaced", "names": names, "versions": [version]},
    }
