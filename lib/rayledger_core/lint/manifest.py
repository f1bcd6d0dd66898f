"""The object under check, with its parts found wherever its kind keeps them. Any part may be malformed."""

import contextlib
from dataclasses import dataclass
from typing import Self

from rayledger_core.ray import serve_config, specs
from rayledger_proto.base import Json

CLUSTER_FIELDS = {
    "RayCluster": "spec",
    "RayService": "spec.rayClusterConfig",
    "RayJob": "spec.rayClusterSpec",
    "RayCronJob": "spec.jobTemplate.rayClusterSpec",
}
CONTAINER = "template.spec.containers[0]"
_JOB_FIELDS = {"RayJob": "spec", "RayCronJob": "spec.jobTemplate"}
_TELLING_FIELDS = frozenset({"headGroupSpec", "rayClusterConfig", "rayClusterSpec", "serveConfigV2"})


def is_ray_object(obj: Json) -> bool:
    """Also when its `apiVersion` or `kind` is wrong, or it would pass unchecked."""
    group, slash, _ = specs.string(obj, "apiVersion").partition("/")
    if group == "ray.io" or not _TELLING_FIELDS.isdisjoint(specs.mapping(obj, "spec")):
        return True
    return not slash and specs.string(obj, "kind") in CLUSTER_FIELDS


@dataclass(frozen=True)
class CheckedManifest:
    obj: Json
    kind: str
    cluster: Json
    cluster_field: str
    job: Json
    """Empty unless it is a RayJob or a RayCronJob."""
    job_field: str
    serve: serve_config.ServeConfig | None
    """None unless it is a RayService whose config parses."""

    @classmethod
    def of(cls, obj: Json) -> Self:
        kind, serve = obj["kind"], None
        if kind == "RayService":
            with contextlib.suppress(serve_config.ServeConfigError):
                serve = serve_config.parse(specs.at(obj, "spec", "serveConfigV2"))
        cluster_field, job_field = CLUSTER_FIELDS[kind], _JOB_FIELDS.get(kind, "")
        job = specs.mapping(obj, *job_field.split(".")) if job_field else {}
        return cls(obj, kind, specs.mapping(obj, *cluster_field.split(".")), cluster_field, job, job_field, serve)

    @property
    def head(self) -> Json:
        return specs.head(self.cluster)

    @property
    def head_field(self) -> str:
        return f"{self.cluster_field}.headGroupSpec"

    @property
    def is_dump(self) -> bool:
        """Whether it came from an API server, which fills in defaults, and not from its author."""
        return bool(specs.string(self.obj, "metadata", "uid")) or bool(specs.mapping(self.obj, "status"))

    def workers(self) -> list[tuple[specs.Group, str]]:
        """Each worker group, with its field."""
        return [(each, f"{self.cluster_field}.workerGroupSpecs[{each.index}]") for each in specs.groups(self.cluster)]

    def group_specs(self) -> list[tuple[Json, str]]:
        """Each group's spec with its field, the head first."""
        return [(self.head, self.head_field), *((group.spec, field) for group, field in self.workers())]

    def applications(self) -> list[tuple[Json, str]]:
        listed = self.serve.document["applications"] if self.serve else []
        return [(app, f"{serve_config.FIELD}.applications[{index}]") for index, app in enumerate(listed)]
