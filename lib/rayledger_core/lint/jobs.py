"""Pitfalls in how KubeRay submits a job and cleans up after it."""

import re

from rayledger_core.kube import nested
from rayledger_core.lint.findings import Findings, LintFinding
from rayledger_core.lint.manifest import CheckedManifest
from rayledger_core.ray import labels
from rayledger_core.ray.model.retries import CLUSTER_STRATEGY, REUSE

_QUOTED = re.compile(r"""\\.|'[^']*+'|"(?:[^"\\]|\\.)*+"|(?<!\S)#[^\n]*+""", re.DOTALL)
_OPERATOR = re.compile(r"&&|\|\||[;|&<>\n]")
_EXPANSION = re.compile(r"\$[A-Za-z_{(]|`")


def entrypoint(manifest: CheckedManifest) -> Findings:
    job = manifest.job_spec
    if job.submitter_container.get("command") or job.mode not in ("K8sJobMode", "SidecarMode"):
        return
    command, field = job.entrypoint.strip(), f"{manifest.job_field}.entrypoint"
    bare = _QUOTED.sub(lambda found: "" if found[0].startswith("#") else "_", command).strip().rstrip(";")
    # Double quotes stop a split, but not an expansion.
    expandable = _QUOTED.sub(lambda found: re.sub(r"\\.", "", found[0]) if found[0][0] == '"' else "_", command)
    if "'" in bare or '"' in bare:
        yield LintFinding(
            "entrypoint-split", field, "has a quote that is never closed, which breaks the submitter's shell"
        )
    elif operator := _OPERATOR.search(bare):
        shown = "a line break" if operator[0] == "\n" else f"`{operator[0]}`"
        yield LintFinding(
            "entrypoint-split", field, f"is cut at {shown}: the rest acts in KubeRay's submitter, not on Ray"
        )
    elif _EXPANSION.search(expandable):
        yield LintFinding(
            "entrypoint-split", field, "has a `$` or backtick that KubeRay's submitter expands, and not Ray"
        )


def deletion_rules(manifest: CheckedManifest) -> Findings:
    rules = nested.sequence(manifest.job_spec, "deletionStrategy", "deletionRules")
    field = f"{manifest.job_field}.deletionStrategy"
    if manifest.job_spec.get("clusterSelector"):
        return
    conditions = [nested.mapping(rule, "condition") for rule in rules]
    if rules and not any(each.get("jobStatus") == "SUCCEEDED" for each in conditions):
        yield LintFinding(
            "deletion-rule-gap", f"{field}.deletionRules", "has no rule for success, so the cluster stays"
        )
    missed = "a missed deadline or a failed submission, after which the cluster stays"
    if rules and not any(each.get("jobDeploymentStatus") == "Failed" for each in conditions):
        yield LintFinding("deletion-rule-gap", f"{field}.deletionRules", f"has no rule for {missed}")
    elif nested.string(manifest.job_spec, "deletionStrategy", "onFailure", "policy") not in ("", "DeleteNone"):
        yield LintFinding("deletion-rule-gap", f"{field}.onFailure", f"does not apply to {missed}")


def submitter_sidecars(manifest: CheckedManifest) -> Findings:
    if manifest.job_spec.mode != "K8sJobMode":
        return
    containers = nested.sequence(manifest.job_spec, "submitterPodTemplate", "spec", "containers")
    message = "keeps the submitter's pod running after the job, unless it ends by itself"
    for index in range(1, len(containers)):
        field = f"{manifest.job_field}.submitterPodTemplate.spec.containers[{index}]"
        yield LintFinding("submitter-sidecar", field, message)


def clusters_pile_up(manifest: CheckedManifest) -> Findings:
    job = manifest.job_spec
    cleans_up = job.shutdown or job.rules or manifest.annotation(labels.SUCCESSFUL_JOBS_LIMIT)
    if manifest.kind == "RayCronJob" and manifest.cluster_spec and not (cleans_up or job.selected_cluster):
        message = "leaves the cluster of every run in place, with its pods, after the job has ended"
        yield LintFinding("clusters-pile-up", manifest.job_field, message)


def retry_strategy(manifest: CheckedManifest) -> Findings:
    if manifest.job_spec.retry_cluster_strategy == REUSE and not manifest.annotation(CLUSTER_STRATEGY):
        message = "is dropped by KubeRay's CRD, and every retry then gets a new cluster"
        yield LintFinding("retry-strategy-pruned", f"{manifest.job_field}.retryRayClusterStrategy", message)


RULES = (clusters_pile_up, entrypoint, submitter_sidecars, deletion_rules, retry_strategy)
