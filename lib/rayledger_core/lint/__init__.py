"""Lint rules for one manifest or dumped object, which need no cluster. See docs/check.md."""

from dataclasses import replace

from rayledger_core.kube import nested
from rayledger_core.lint import (
    batch_schedulers,
    capacity,
    cluster,
    dumps,
    idle_termination,
    jobs,
    network,
    network_policies,
    validity,
)
from rayledger_core.lint.findings import CODES, LintFinding
from rayledger_core.lint.manifest import CheckedManifest, is_ray_object
from rayledger_core.masking import scrub, secrets_in
from rayledger_core.ray.kinds import RAY_KINDS
from rayledger_proto.base import Json

__all__ = ["CODES", "LintFinding", "check", "concerns_ray"]

_RULES = (
    *capacity.RULES,
    *cluster.RULES,
    *network.RULES,
    *network_policies.RULES,
    *jobs.RULES,
    *batch_schedulers.RULES,
    *idle_termination.RULES,
    *dumps.RULES,
)
_LONGEST_MESSAGE = 400


def concerns_ray(obj: Json) -> bool:
    return is_ray_object(obj) or dumps.is_ray_pod(obj) or dumps.is_cluster_crd(obj)


def check(obj: Json) -> list[LintFinding]:
    """The findings for any JSON object, with secrets scrubbed. Objects that do not concern Ray have none."""
    found = _ray_object(obj) if is_ray_object(obj) else [*dumps.pod(obj), *dumps.crd(obj)]
    known = secrets_in(obj) if found else ()
    return [replace(each, message=_one_line(scrub(each.message, known))) for each in found]


def _ray_object(obj: Json) -> list[LintFinding]:
    found = list(validity.type_fields(obj))
    if nested.string(obj, "kind") not in RAY_KINDS:
        return found
    manifest = CheckedManifest(obj)
    pitfalls = [each for rule in _RULES for each in rule(manifest)]
    # Validation warns about some of the same fields. The rule's finding wins, because it has a specific code.
    covered = {each.field for each in pitfalls} | {each.field.rpartition("[")[0] for each in pitfalls}
    found += (each for each in validity.check(manifest) if each.code != "spec-warning" or each.field not in covered)
    return found + pitfalls


def _one_line(message: str) -> str:
    line = " ".join(message.split())
    return line if len(line) <= _LONGEST_MESSAGE else line[: _LONGEST_MESSAGE - 3] + "..."
