"""Reads what a RayJob asks for. As in `specs`, a value of the wrong type reads as absent."""

import json
from dataclasses import dataclass
from typing import NamedTuple, Self

from rayledger_core.kube import yamltext
from rayledger_core.ray import labels, specs
from rayledger_proto.base import Json

POLICIES = ("DeleteNone", "DeleteWorkers", "DeleteCluster", "DeleteSelf")
"""Weakest first."""


class DeletionRule(NamedTuple):
    policy: str
    field: str
    """The status field that it looks at."""
    value: str
    ttl: int


@dataclass(frozen=True)
class JobSpec:
    mode: str
    job_id: str
    selected_cluster: str
    backoff_limit: int
    active_deadline: int
    pre_running_deadline: int
    suspend: bool
    shutdown: bool
    ttl: int
    rules: tuple[DeletionRule, ...]
    """`deletionRules`, or the deprecated pair of policies in the same form."""

    @classmethod
    def of(cls, job: Json) -> Self:
        spec = specs.mapping(job, "spec")
        ttl = specs.integer(spec, "ttlSecondsAfterFinished")
        return cls(
            mode=specs.string(spec, "submissionMode") or "K8sJobMode",
            job_id=specs.string(spec, "jobId"),
            selected_cluster=specs.string(spec, "clusterSelector", labels.CLUSTER),
            backoff_limit=specs.integer(spec, "backoffLimit"),
            active_deadline=specs.integer(spec, "activeDeadlineSeconds"),
            pre_running_deadline=specs.integer(spec, "preRunningDeadlineSeconds"),
            suspend=spec.get("suspend") is True,
            shutdown=spec.get("shutdownAfterJobFinishes") is True,
            ttl=ttl,
            rules=_rules(specs.mapping(spec, "deletionStrategy"), ttl),
        )

    def rules_for(self, status: Json) -> list[DeletionRule]:
        """Those that match how the job ended. `shutdownAfterJobFinishes` is one for every other ending."""
        matching = [rule for rule in self.rules if status.get(rule.field) == rule.value]
        shutdown = self.shutdown and not self.selected_cluster
        return matching or ([DeletionRule("DeleteCluster", "", "", self.ttl)] if shutdown else [])


def _rules(strategy: Json, ttl: int) -> tuple[DeletionRule, ...]:
    rules = []
    for rule in specs.sequence(strategy, "deletionRules"):
        when = specs.mapping(rule, "condition")
        field = "jobStatus" if when.get("jobStatus") else "jobDeploymentStatus"
        rules.append(
            DeletionRule(
                specs.string(rule, "policy"), field, specs.string(when, field), specs.integer(when, "ttlSeconds")
            )
        )
    # `onFailure` covers every failure, such as a deadline, and not only those that Ray reports.
    for key, field, value in (("onSuccess", "jobStatus", "SUCCEEDED"), ("onFailure", "jobDeploymentStatus", "Failed")):
        if policy := specs.string(strategy, key, "policy"):
            rules.append(DeletionRule(policy, field, value, ttl))
    return tuple(rules)


def submission(job: Json, job_id: str) -> Json:
    """The body of POST /api/jobs/, for a valid RayJob. The entrypoint is one string, for the cluster's shell."""
    spec = job["spec"]
    optional = {
        "runtime_env": yamltext.load(spec.get("runtimeEnvYAML") or ""),
        "metadata": spec.get("metadata"),
        "entrypoint_num_cpus": spec.get("entrypointNumCpus"),
        "entrypoint_num_gpus": spec.get("entrypointNumGpus"),
        "entrypoint_resources": json.loads(spec.get("entrypointResources") or "{}"),
    }
    required = {"entrypoint": spec.get("entrypoint") or "", "submission_id": job_id}
    return required | {key: value for key, value in optional.items() if value}
