"""Finds what is wrong with a RayCluster, a RayService or a RayJob, given any JSON at all."""

from collections.abc import Iterator

from rayledger_core.ray import specs
from rayledger_core.ray.validation import cluster, job, metadata, schema, service, shapes
from rayledger_core.ray.validation.problems import Problem, invalid
from rayledger_proto.base import Json

__all__ = ["Problem", "validate"]


def validate(obj: Json) -> list[Problem]:
    """The problems, those that block first. An object with nothing worse than warnings can be built."""
    try:
        return sorted(_problems(specs.copied(obj)), key=lambda problem: not problem.blocks)
    except RecursionError:
        return [invalid("spec", "is nested too deeply")]


def _problems(obj: Json) -> Iterator[Problem]:
    kind = specs.string(obj, "kind")
    if kind not in schema.KINDS:
        yield invalid("kind", "must be RayCluster, RayService or RayJob")
        return
    malformed = list(shapes.check(obj, schema.KINDS[kind], ""))
    yield from malformed
    # The remaining rules take the types for granted.
    if any(problem.blocks for problem in malformed):
        return
    yield from metadata.check(obj)
    if kind == "RayService":
        yield from service.check(obj)
    if kind == "RayJob":
        yield from job.check(obj)
    if specs.cluster_spec(obj):
        field = specs.CLUSTER_FIELDS.get(kind)
        yield from cluster.check(obj, f"spec.{field}" if field else "spec")
