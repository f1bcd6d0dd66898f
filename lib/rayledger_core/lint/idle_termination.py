"""Pitfalls in idle termination."""

from rayledger_core.lint.findings import Findings, LintFinding
from rayledger_core.lint.manifest import CheckedManifest
from rayledger_core.ray.idle_termination import OPTIONS, SUSPEND, stands_alone


def fields(manifest: CheckedManifest) -> Findings:
    # A dump shows that its CRD keeps the fields, and its `idleSuspend` is not the author's.
    if manifest.is_dump or not stands_alone(manifest):
        return
    if manifest.cluster_spec.get(OPTIONS) is not None:
        message = "is dropped or refused by KubeRay's CRDs, and then the cluster is never suspended or deleted"
        yield LintFinding("idle-options-pruned", f"spec.{OPTIONS}", message)
    if manifest.cluster_spec.get(SUSPEND) is not None:
        message = "is written by the operator: true suspends nothing, and applying false resumes an idle cluster"
        yield LintFinding("idle-suspend-pinned", f"spec.{SUSPEND}", message)


RULES = (fields,)
