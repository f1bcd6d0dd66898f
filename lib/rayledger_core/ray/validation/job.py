"""Rules that hold for a RayJob beyond those for its cluster."""

import json
from itertools import combinations

from rayledger_core.kube import yamltext
from rayledger_core.ray import labels, specs
from rayledger_core.ray.job_spec import POLICIES, JobSpec
from rayledger_core.ray.validation.problems import Problems, invalid, warning
from rayledger_proto.base import Json

_STRATEGY = "spec.deletionStrategy"


def check(job: Json) -> Problems:
    spec, parsed = job["spec"], JobSpec.of(job)
    yield from _request(spec, parsed)
    yield from _cluster(spec, parsed)
    yield from _mode(spec, parsed)
    for field, asked in (("suspend", parsed.suspend), ("ttlSecondsAfterFinished", parsed.ttl)):
        has_policies = field != "suspend" and specs.at(spec, "deletionStrategy", "onSuccess")
        if asked and not parsed.shutdown and not has_policies:
            yield invalid(f"spec.{field}", "needs shutdownAfterJobFinishes")
    if "deletionStrategy" in spec:
        yield from _strategy(spec["deletionStrategy"], parsed)
        yield from _policies(job, parsed)


def _request(spec: Json, parsed: JobSpec) -> Problems:
    own_command = specs.ray_container({"template": spec.get("submitterPodTemplate")}).get("command")
    if not spec.get("entrypoint", "").strip() and parsed.mode != "InteractiveMode" and not own_command:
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


def _cluster(spec: Json, parsed: JobSpec) -> Problems:
    if not spec.get("clusterSelector"):
        if "rayClusterSpec" not in spec:
            yield invalid("spec.rayClusterSpec", "is required, unless there is a clusterSelector")
        return
    if not parsed.selected_cluster or "/" in parsed.selected_cluster or parsed.selected_cluster.startswith("."):
        yield invalid(f"spec.clusterSelector[{labels.CLUSTER}]", "must name a RayCluster")
    if "rayClusterSpec" in spec:
        yield warning("spec.rayClusterSpec", "has no effect beside a clusterSelector")
    excluded = {
        "suspend": parsed.suspend,
        "backoffLimit": parsed.backoff_limit,
        "submissionMode": parsed.mode == "SidecarMode",
    }
    for field in filter(excluded.get, excluded):
        yield invalid(f"spec.{field}", "needs a cluster of the job's own, so it cannot go with a clusterSelector")


def _mode(spec: Json, parsed: JobSpec) -> Problems:
    if parsed.mode == "InteractiveMode" and parsed.backoff_limit:
        yield invalid("spec.backoffLimit", "must be 0 in InteractiveMode, where nobody would submit the retry")
    for field in ("submitterPodTemplate", "submitterConfig"):
        if field in spec and parsed.mode != "K8sJobMode":
            yield (invalid if parsed.mode == "SidecarMode" else warning)(f"spec.{field}", "is only for K8sJobMode")
    restart = specs.string(spec, "rayClusterSpec", "headGroupSpec", "template", "spec", "restartPolicy")
    if parsed.mode == "SidecarMode" and restart not in ("", "Never"):
        yield invalid("spec.rayClusterSpec.headGroupSpec.template.spec.restartPolicy", "must be Never in SidecarMode")
    if specs.string(spec, "submitterPodTemplate", "spec", "restartPolicy") == "Always":
        yield invalid("spec.submitterPodTemplate.spec.restartPolicy", "must be Never or OnFailure")


def _strategy(strategy: Json, parsed: JobSpec) -> Problems:
    rules, pair = strategy.get("deletionRules"), [key for key in ("onSuccess", "onFailure") if key in strategy]
    if rules and (pair or parsed.shutdown):
        yield invalid(f"{_STRATEGY}.deletionRules", "cannot go with onSuccess, onFailure or shutdownAfterJobFinishes")
    if not rules and len(pair) < 2:
        yield invalid(_STRATEGY, "needs deletionRules, or both onSuccess and onFailure")
    for index, rule in enumerate(rules or ()):
        if bool(rule["condition"].get("jobStatus")) == bool(rule["condition"].get("jobDeploymentStatus")):
            yield invalid(
                f"{_STRATEGY}.deletionRules[{index}].condition", "needs one of jobStatus and jobDeploymentStatus"
            )


def _policies(job: Json, parsed: JobSpec) -> Problems:
    policies = {rule.policy for rule in parsed.rules}
    if parsed.shutdown and "DeleteNone" in policies:
        yield invalid(_STRATEGY, "cannot have DeleteNone together with shutdownAfterJobFinishes")
    if parsed.selected_cluster and policies & {"DeleteCluster", "DeleteWorkers"}:
        yield invalid(_STRATEGY, "cannot delete a cluster, or its workers, that a clusterSelector names")
    if "DeleteWorkers" in policies and specs.autoscaling(specs.cluster_spec(job)):
        yield invalid(_STRATEGY, "cannot have DeleteWorkers with autoscaling, which would bring them back")
    if len(parsed.rules) > 64:
        yield invalid(f"{_STRATEGY}.deletionRules", "may have at most 64 rules")
        return
    ranked = sorted(
        (rule for rule in parsed.rules if rule.policy in POLICIES), key=lambda rule: POLICIES.index(rule.policy)
    )
    for weaker, stronger in combinations(ranked, 2):
        if (weaker.field, weaker.value) != (stronger.field, stronger.value):
            continue
        if weaker.policy == stronger.policy:
            yield invalid(f"{_STRATEGY}.deletionRules", f"has {weaker.policy} twice for one condition")
        elif weaker.policy != "DeleteNone" and weaker.ttl > stronger.ttl:
            yield invalid(f"{_STRATEGY}.deletionRules", f"has {weaker.policy} later than {stronger.policy}")
