"""Finds the faults that can be seen in one manifest or dumped object, with no cluster. See docs/check.md."""

from dataclasses import replace

from rayledger_core.lint import capacity, cluster, dumps, jobs, network, validity
from rayledger_core.lint.findings import CODES, LintFinding
from rayledger_core.lint.manifest import CheckedManifest, is_ray_object
from rayledger_core.masking import scrub, secrets_in
from rayledger_core.ray import specs
from rayledger_proto.base import Json

__all__ = ["CODES", "LintFinding", "check", "concerns_ray"]

_TRAPS = (*capacity.RULES, *cluster.RULES, *network.RULES, *jobs.RULES, *dumps.RULES)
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
    if specs.string(obj, "kind") not in validity.KINDS:
        return found
    subject = CheckedManifest.of(obj)
    traps = [each for rule in _TRAPS for each in rule(subject)]
    # Validation warns of some traps too, without a code of their own.
    covered = {each.field for each in traps} | {each.field.rpartition("[")[0] for each in traps}
    found += (each for each in validity.check(subject) if each.code != "spec-warning" or each.field not in covered)
    return found + traps


def _one_line(message: str) -> str:
    line = " ".join(message.split())
    return line if len(line) <= _LONGEST_MESSAGE else line[: _LONGEST_MESSAGE - 3] + "..."
