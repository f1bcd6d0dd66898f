"""Rules that hold for a RayJob beyond those for its cluster."""

import json
from itertools import combinations

from rayledger_core.kube import nested, yamltext
from rayledger_core.ray import labels
from rayledger_core.ray.model import ClusterSpec, JobSpec, RayManifest, retries
from rayledger_core.ray.model.job import DELETION_POLICIES
from rayledger_core.ray.validation.problems import Problems, invalid, warning
from rayledger_proto.base import Json

_STRATEGY = "spec.deletionStrategy"


def check(job: RayManifest) -> Problems:
    spec = job.job_spec
    yield from _request(spec)
    yield from _cluster(spec)
    yield from _mode(spec)
    yield from _retries(job)
    yield from _submitter_restarts(job)
    for field, asked in (("suspend", spec.suspend), ("ttlSecondsAfterFinished", spec.ttl)):
        has_policies = field != "suspend" and nested.at(spec, "deletionStrategy", "onSuccess")
        if asked and not spec.shutdown and not has_policies:
            yield invalid(f"spec.{field}", "needs shutdownAfterJobFinishes")
    if "deletionStrategy" in spec:
        yield from _strategy(spec["deletionStrategy"], spec)
        yield from _policies(spec, job.cluster_spec)


def _request(spec: JobSpec) -> Problems:
    own_command = spec.submitter_container.command
    if not spec.entrypoint.strip() and spec.mode != "InteractiveMode" and not own_command:
        yield invalid("spec.entrypoint", "is required")
    try:
        if not isinstance(yamltext.load(spec.get("runtimeEnvYAML", "")), dict | None):
            yield invalid("spec.runtimeEnvYAML", "must be YAML text that holds a mapping")
    except yamltext.YamlError as error:
        yield invalid("spec.runtimeEnvYAML", str(error))
    try:
        amounts = json.loads(spec.get("entrypointResources") or "{}", parse_constant=str).values()
    except (ValueError, AttributeError):
        amounts = [None]
    if not all(type(amount) in (int, float) for amount in amounts):
        yield invalid("spec.entrypointResources", 'must be JSON text that maps names to numbers, such as {"TPU": 1}')


def _cluster(spec: JobSpec) -> Problems:
    if not spec.get("clusterSelector"):
        if "rayClusterSpec" not in spec:
            yield invalid("spec.rayClusterSpec", "is required, unless there is a clusterSelector")
        return
    if not spec.selected_cluster or "/" in spec.selected_cluster or spec.selected_cluster.startswith("."):
        yield invalid(f"spec.clusterSelector[{labels.CLUSTER}]", "must name a RayCluster")
    if "rayClusterSpec" in spec:
        yield warning("spec.rayClusterSpec", "has no effect beside a clusterSelector")
    excluded = {
        "suspend": spec.suspend,
        "backoffLimit": spec.backoff_limit,
        "submissionMode": spec.mode == "SidecarMode",
    }
    for field in filter(excluded.get, excluded):
        yield invalid(f"spec.{field}", "needs a cluster of the job's own, so it cannot go with a clusterSelector")


def _mode(spec: JobSpec) -> Problems:
    if spec.mode == "InteractiveMode" and spec.backoff_limit:
        yield invalid("spec.backoffLimit", "must be 0 in InteractiveMode, where nobody would submit the retry")
    for field in ("submitterPodTemplate", "submitterConfig"):
        if field in spec and spec.mode != "K8sJobMode":
            yield (invalid if spec.mode == "SidecarMode" else warning)(f"spec.{field}", "is only for K8sJobMode")
    restart = nested.string(spec, "rayClusterSpec", "headGroupSpec", "template", "spec", "restartPolicy")
    if spec.mode == "SidecarMode" and restart not in ("", "Never"):
        yield invalid("spec.rayClusterSpec.headGroupSpec.template.spec.restartPolicy", "must be Never in SidecarMode")
    if nested.string(spec, "submitterPodTemplate", "spec", "restartPolicy") == "Always":
        yield invalid("spec.submitterPodTemplate.spec.restartPolicy", "must be Never or OnFailure")


def _retries(job: RayManifest) -> Problems:
    spec, annotations = job.job_spec, nested.strings(job.body, "metadata", "annotations")
    limits: dict[retries.FailureCause, int] = {}
    path = f"metadata.annotations[{retries.BACKOFF_LIMITS}]"
    if retries.BACKOFF_LIMITS in annotations:
        try:
            limits = retries.parse_limits(annotations[retries.BACKOFF_LIMITS])
        except ValueError as error:
            yield invalid(path, str(error))
            return
    if any(limits.values()) and spec.selected_cluster:
        yield invalid(path, "needs a cluster of the job's own, so it cannot go with a clusterSelector")
    elif any(limits.values()) and spec.mode == "InteractiveMode":
        yield invalid(path, "must allow no retry in InteractiveMode, where nobody would submit it")
    elif spec.backoff_limit and len(limits) == len(retries.CAUSES):
        yield warning("spec.backoffLimit", f"has no effect, as {retries.BACKOFF_LIMITS} names every cause")
    yield from _cluster_strategy(job, may_retry=bool(spec.backoff_limit or any(limits.values())))


def _cluster_strategy(job: RayManifest, *, may_retry: bool) -> Problems:
    spec, annotated = job.job_spec, job.annotation(retries.CLUSTER_STRATEGY)
    path = f"metadata.annotations[{retries.CLUSTER_STRATEGY}]" if annotated else "spec.retryRayClusterStrategy"
    strategy = annotated or spec.retry_cluster_strategy
    if strategy not in ("", *retries.STRATEGIES):
        yield invalid(path, f"must be {' or '.join(retries.STRATEGIES)}")
    elif spec.retry_cluster_strategy not in ("", strategy):
        yield invalid(path, "contradicts spec.retryRayClusterStrategy")
    elif strategy == retries.REUSE and not may_retry:
        yield warning(path, f"has no effect without spec.backoffLimit or {retries.BACKOFF_LIMITS}")
    elif strategy == retries.REUSE and spec.mode == "SidecarMode":
        yield warning(path, "has no effect in SidecarMode, where the head's pod submits one job and no other")


def _submitter_restarts(job: RayManifest) -> Problems:
    text, path = job.annotation(retries.SUBMITTER_RESTARTS), f"metadata.annotations[{retries.SUBMITTER_RESTARTS}]"
    if text and not retries.COUNT.fullmatch(text):
        yield invalid(path, 'must be a count from 0 to 999999, such as "2"')
    elif text and job.job_spec.mode != "SidecarMode":
        yield warning(path, "is only for SidecarMode; K8sJobMode has spec.submitterConfig.backoffLimit")


def _strategy(strategy: Json, spec: JobSpec) -> Problems:
    rules, pair = strategy.get("deletionRules"), [key for key in ("onSuccess", "onFailure") if key in strategy]
    if rules and (pair or spec.shutdown):
        yield invalid(f"{_STRATEGY}.deletionRules", "cannot go with onSuccess, onFailure or shutdownAfterJobFinishes")
    if not rules and len(pair) < 2:
        yield invalid(_STRATEGY, "needs deletionRules, or both onSuccess and onFailure")
    for index, rule in enumerate(rules or ()):
        if bool(rule["condition"].get("jobStatus")) == bool(rule["condition"].get("jobDeploymentStatus")):
            yield invalid(
                f"{_STRATEGY}.deletionRules[{index}].condition", "needs one of jobStatus and jobDeploymentStatus"
            )


def _policies(spec: JobSpec, cluster: ClusterSpec) -> Problems:
    policies = {rule.policy for rule in spec.rules}
    if spec.shutdown and "DeleteNone" in policies:
        yield invalid(_STRATEGY, "cannot have DeleteNone together with shutdownAfterJobFinishes")
    if spec.selected_cluster and policies & {"DeleteCluster", "DeleteWorkers"}:
        yield invalid(_STRATEGY, "cannot delete a cluster, or its workers, that a clusterSelector names")
    if "DeleteWorkers" in policies and cluster.autoscaling:
        yield invalid(_STRATEGY, "cannot have DeleteWorkers with autoscaling, which would bring them back")
    if len(spec.rules) > 64:
        yield invalid(f"{_STRATEGY}.deletionRules", "may have at most 64 rules")
        return
    ranked = sorted(
        (rule for rule in spec.rules if rule.policy in DELETION_POLICIES),
        key=lambda rule: DELETION_POLICIES.index(rule.policy),
    )
    for weaker, stronger in combinations(ranked, 2):
        if (weaker.field, weaker.value) != (stronger.field, stronger.value):
            continue
        if weaker.policy == stronger.policy:
            yield invalid(f"{_STRATEGY}.deletionRules", f"has {weaker.policy} twice for one condition")
        elif weaker.policy != "DeleteNone" and weaker.ttl > stronger.ttl:
            yield invalid(f"{_STRATEGY}.deletionRules", f"has {weaker.policy} later than {stronger.policy}")
