"""The Ray object under check, with the field path of each part for use in findings. Any part may be malformed."""

import contextlib

from rayledger_core.kube import nested
from rayledger_core.ray import serve_config
from rayledger_core.ray.kinds import RAY_KINDS
from rayledger_core.ray.model import GroupSpec, RayManifest, WorkerGroup
from rayledger_proto.base import Json

CONTAINER = "template.spec.containers[0]"
_RAY_ONLY_FIELDS = frozenset({"headGroupSpec", "rayClusterConfig", "rayClusterSpec", "serveConfigV2"})


def is_ray_object(obj: Json) -> bool:
    """True also if its `apiVersion` or `kind` is wrong, so that it does not pass unchecked."""
    group, slash, _ = nested.string(obj, "apiVersion").partition("/")
    if group == "ray.io" or not _RAY_ONLY_FIELDS.isdisjoint(nested.mapping(obj, "spec")):
        return True
    return not slash and nested.string(obj, "kind") in RAY_KINDS


class CheckedManifest(RayManifest):
    def __init__(self, body: Json) -> None:
        super().__init__(body)
        kind = RAY_KINDS[self.kind]
        self.cluster_field = ".".join(kind.cluster_spec_path)
        self.job_field = ".".join(kind.job_spec_path)
        self.head, self.head_field = self.cluster_spec.head, f"{self.cluster_field}.headGroupSpec"
        self.serve: serve_config.ServeConfig | None = None
        """None unless it is a RayService whose config parses."""
        if self.kind == "RayService":
            with contextlib.suppress(serve_config.ServeConfigError):
                self.serve = serve_config.parse(nested.at(body, "spec", "serveConfigV2"))

    @property
    def is_dump(self) -> bool:
        """Whether it came from an API server, which fills in defaults, and not from its author."""
        return bool(nested.string(self.body, "metadata", "uid")) or bool(nested.mapping(self.body, "status"))

    def workers(self) -> list[tuple[WorkerGroup, str]]:
        """Each worker group, with its field."""
        return [(group, f"{self.cluster_field}.workerGroupSpecs[{group.index}]") for group in self.cluster_spec.groups]

    def group_specs(self) -> list[tuple[GroupSpec, str]]:
        """Each group with its field, the head first."""
        return [(self.head, self.head_field), *self.workers()]

    def applications(self) -> list[tuple[Json, str]]:
        listed = self.serve.document["applications"] if self.serve else []
        return [(app, f"{serve_config.FIELD}.applications[{index}]") for index, app in enumerate(listed)]
