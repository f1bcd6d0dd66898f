"""Rules for a manifest that asks for a batch scheduler. Only its labels tell which one the operator has."""

from rayledger_core.lint.findings import Findings, LintFinding
from rayledger_core.lint.manifest import CheckedManifest
from rayledger_core.ray.batch_schedulers import refusals, scheduler_labels


def batch_scheduler(manifest: CheckedManifest) -> Findings:
    if not (asked := scheduler_labels(manifest.body)):
        return
    key = next((key for key, scheduler in asked.items() if scheduler), next(iter(asked)))
    name = scheduler.name if (scheduler := asked[key]) else ""
    message = f"has an effect only if the operator runs with --batch-scheduler {name}".rstrip()
    yield LintFinding("needs-batch-scheduler", f"metadata.labels[{key}]", message)
    yield from (LintFinding("invalid-spec", each.field, each.message) for each in refusals(manifest, name))


RULES = (batch_scheduler,)
