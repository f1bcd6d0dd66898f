"""Finds what is wrong with the manifest of a Ray object. It accepts any JSON."""

from collections.abc import Iterator

from rayledger_core.kube import nested
from rayledger_core.ray.kinds import RAY_KINDS
from rayledger_core.ray.model import RayManifest
from rayledger_core.ray.validation import cluster, cron_job, idle_termination, job, metadata, schema, service, shapes
from rayledger_core.ray.validation.problems import Problem, invalid
from rayledger_proto.base import Json

__all__ = ["Problem", "validate"]

_RULES = {"RayService": service.check, "RayJob": job.check}
"""Rules for one kind, beyond its schema and the rules for its cluster."""


def validate(obj: Json) -> list[Problem]:
    """The problems, those that block first. An object with nothing worse than warnings can be built."""
    try:
        return sorted(_problems(nested.copied(obj)), key=lambda problem: not problem.blocks)
    except RecursionError:
        return [invalid("spec", "is nested too deeply")]


def _problems(obj: Json) -> Iterator[Problem]:
    kind = nested.string(obj, "kind")
    if kind not in schema.SCHEMAS:
        *others, last = schema.SCHEMAS
        yield invalid("kind", f"must be {', '.join(others)} or {last}")
        return
    malformed = list(shapes.check(obj, schema.SCHEMAS[kind].manifest, ""))
    yield from malformed
    # The remaining rules assume that every field has the right type.
    if any(problem.blocks for problem in malformed):
        return
    yield from cron_job.check(obj, _beyond_schema) if kind == "RayCronJob" else _beyond_schema(obj)


def _beyond_schema(obj: Json) -> Iterator[Problem]:
    yield from metadata.check(obj)
    manifest, kind = RayManifest(obj), obj["kind"]
    if rules := _RULES.get(kind):
        yield from rules(manifest)
    yield from idle_termination.check(manifest, ".".join(RAY_KINDS[kind].cluster_spec_path))
    if manifest.cluster_spec:
        yield from cluster.check(manifest, ".".join(RAY_KINDS[kind].cluster_spec_path))
