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
    spec, read = job["spec"], JobSpec.of(job)
    yield from _request(spec, read)
    yield from _cluster(spec, read)
    yield from _mode(spec, read)
    for field, asked in (("suspend", read.suspend), ("ttlSecondsAfterFinished", read.ttl)):
        pair = field != "suspend" and specs.at(spec, "deletionStrategy", "onSuccess")
        if asked and not read.shutdown and not pair:
            yield invalid(f"spec.{field}", "needs shutdownAfterJobFinishes")
    if "deletionStrategy" in spec:
        yield from _strategy(spec["deletionStrategy"], read)
        yield from _policies(job, read)


def _request(spec: Json, read: JobSpec) -> Problems:
    own_command = specs.ray_container({"template": spec.get("submitterPodTemplate")}).get("command")
    if not spec.get("entrypoint", "").strip() and read.mode != "InteractiveMode" and not own_command:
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


def _cluster(spec: Json, read: JobSpec) -> Problems:
    if not spec.get("clusterSelector"):
        if "rayClusterSpec" not in spec:
            yield invalid("spec.rayClusterSpec", "is required, unless there is a clusterSelector")
        return
    if not read.selected_cluster or "/" in read.selected_cluster or read.selected_cluster.startswith("."):
        yield invalid(f"spec.clusterSelector[{labels.CLUSTER}]", "must name a RayCluster")
    if "rayClusterSpec" in spec:
        yield warning("spec.rayClusterSpec", "has no effect beside a clusterSelector")
    excluded = {
        "suspend": read.suspend,
        "backoffLimit": read.backoff_limit,
        "submissionMode": read.mode == "SidecarMode",
    }
    for field in filter(excluded.get, excluded):
        yield invalid(f"spec.{field}", "needs a cluster of the job's own, so it cannot go with a clusterSelector")


def _mode(spec: Json, read: JobSpec) -> Problems:
    if read.mode == "InteractiveMode" and read.backoff_limit:
        yield invalid("spec.backoffLimit", "must be 0 in InteractiveMode, where nobody would submit the retry")
    for field in ("submitterPodTemplate", "submitterConfig"):
        if field in spec and read.mode != "K8sJobMode":
            yield (invalid if read.mode == "SidecarMode" else warning)(f"spec.{field}", "is only for K8sJobMode")
    restart = specs.string(spec, "rayClusterSpec", "headGroupSpec", "template", "spec", "restartPolicy")
    if read.mode == "SidecarMode" and restart not in ("", "Never"):
        yield invalid("spec.rayClusterSpec.headGroupSpec.template.spec.restartPolicy", "must be Never in SidecarMode")
    if specs.string(spec, "submitterPodTemplate", "spec", "restartPolicy") == "Always":
        yield invalid("spec.submitterPodTemplate.spec.restartPolicy", "must be Never or OnFailure")


def _strategy(strategy: Json, read: JobSpec) -> Problems:
    rules, pair = strategy.get("deletionRules"), [key for key in ("onSuccess", "onFailure") if key in strategy]
    if rules and (pair or read.shutdown):
        yield invalid(f"{_STRATEGY}.deletionRules", "cannot go with onSuccess, onFailure or shutdownAfterJobFinishes")
    if not rules and len(pair) < 2:
        yield invalid(_STRATEGY, "needs deletionRules, or both onSuccess and onFailure")
    for index, rule in enumerate(rules or ()):
        if bool(rule["condition"].get("jobStatus")) == bool(rule["condition"].get("jobDeploymentStatus")):
            yield invalid(
                f"{_STRATEGY}.deletionRules[{index}].condition", "needs one of jobStatus and jobDeploymentStatus"
            )


def _policies(job: Json, read: JobSpec) -> Problems:
    policies = {rule.policy for rule in read.rules}
    if read.shutdown and "DeleteNone" in policies:
        yield invalid(_STRATEGY, "cannot have DeleteNone together with shutdownAfterJobFinishes")
    if read.selected_cluster and policies & {"DeleteCluster", "DeleteWorkers"}:
        yield invalid(_STRATEGY, "cannot delete a cluster, or its workers, that a clusterSelector names")
    if "DeleteWorkers" in policies and specs.autoscaling(specs.cluster_spec(job)):
        yield invalid(_STRATEGY, "cannot have DeleteWorkers with autoscaling, which would bring them back")
    if len(read.rules) > 64:
        yield invalid(f"{_STRATEGY}.deletionRules", "may have at most 64 rules")
        return
    ranked = sorted(
        (rule for rule in read.rules if rule.policy in POLICIES), key=lambda rule: POLICIES.index(rule.policy)
    )
    for weaker, stronger in combinations(ranked, 2):
        if (weaker.field, weaker.value) != (stronger.field, stronger.value):
            continue
        if weaker.policy == stronger.policy:
            yield invalid(f"{_STRATEGY}.deletionRules", f"has {weaker.policy} twice for one condition")
        elif weaker.policy != "DeleteNone" and weaker.ttl > stronger.ttl:
            yield invalid(f"{_STRATEGY}.deletionRules", f"has {weaker.policy} later than {stronger.policy}")
