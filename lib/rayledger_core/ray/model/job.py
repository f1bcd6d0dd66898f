"""A RayJob's spec and status."""

import json
from functools import cached_property
from typing import NamedTuple

from rayledger_core.kube import yamltext
from rayledger_core.kube.nested import boolean, field, integer, mapping, sequence, string, timestamp
from rayledger_core.ray import labels
from rayledger_core.ray.model.cluster import first_container
from rayledger_core.ray.model.common import RaySpec, RayStatus
from rayledger_proto.base import Json

DELETION_POLICIES = ("DeleteNone", "DeleteWorkers", "DeleteCluster", "DeleteSelf")
"""Weakest first."""
_DEPRECATED_POLICIES = (
    ("onSuccess", "jobStatus", "SUCCEEDED"),
    # This covers every failure, such as a deadline, and not only those that Ray reports.
    ("onFailure", "jobDeploymentStatus", "Failed"),
)


class DeletionRule(NamedTuple):
    policy: str
    field: str
    """The status field that it looks at."""
    value: str
    ttl: int


class JobStatus(RayStatus):
    deployment_status = field(string, "jobDeploymentStatus")
    """The operator's stage, such as `Initializing`. Empty for a new job."""
    job_status = field(string, "jobStatus")
    """Ray's state of the job, such as `RUNNING`."""
    job_id = field(string, "jobId")
    cluster_name = field(string, "rayClusterName")
    succeeded = field(integer, "succeeded")
    failed = field(integer, "failed")
    start_time = field(timestamp, "startTime")
    end_time = field(timestamp, "endTime")
    ray_end_time = field(timestamp, "rayJobInfo", "endTime")
    check_failing_since = field(timestamp, "jobStatusCheckFailureStartTime")

    @property
    def finished(self) -> bool:
        """Whether it has run for the last time. A job that failed validation never ran."""
        return self.deployment_status in ("Complete", "Failed")


class JobSpec(RaySpec):
    entrypoint = field(string, "entrypoint")
    mode = field(string, "submissionMode", default="K8sJobMode")
    job_id = field(string, "jobId")
    selected_cluster = field(string, "clusterSelector", labels.CLUSTER)
    backoff_limit = field(integer, "backoffLimit")
    retry_cluster_strategy = field(string, "retryRayClusterStrategy")
    active_deadline = field(integer, "activeDeadlineSeconds")
    pre_running_deadline = field(integer, "preRunningDeadlineSeconds")
    shutdown = field(boolean, "shutdownAfterJobFinishes")
    ttl = field(integer, "ttlSecondsAfterFinished")
    submitter_container = field(first_container, "submitterPodTemplate")

    @cached_property
    def rules(self) -> tuple[DeletionRule, ...]:
        """`deletionRules`, or the deprecated pair of policies in the same form."""
        rules = []
        for rule in sequence(self, "deletionStrategy", "deletionRules"):
            when = mapping(rule, "condition")
            name = "jobStatus" if when.get("jobStatus") else "jobDeploymentStatus"
            rules.append(DeletionRule(string(rule, "policy"), name, string(when, name), integer(when, "ttlSeconds")))
        for key, name, value in _DEPRECATED_POLICIES:
            if policy := string(self, "deletionStrategy", key, "policy"):
                rules.append(DeletionRule(policy, name, value, self.ttl))
        return tuple(rules)

    def rules_for(self, status: JobStatus) -> list[DeletionRule]:
        """Those that match how the job ended. `shutdownAfterJobFinishes` is one for every other ending."""
        matching = [rule for rule in self.rules if status.get(rule.field) == rule.value]
        shutdown = self.shutdown and not self.selected_cluster
        return matching or ([DeletionRule("DeleteCluster", "", "", self.ttl)] if shutdown else [])

    def submission(self, job_id: str) -> Json:
        """The body of POST /api/jobs/, for a valid spec. The entrypoint is one string, for the cluster's shell."""
        optional = {
            "runtime_env": yamltext.load(string(self, "runtimeEnvYAML")),
            "metadata": self.get("metadata"),
            "entrypoint_num_cpus": self.get("entrypointNumCpus"),
            "entrypoint_num_gpus": self.get("entrypointNumGpus"),
            "entrypoint_resources": json.loads(string(self, "entrypointResources", default="{}")),
        }
        required = {"entrypoint": self.entrypoint, "submission_id": job_id}
        return required | {key: value for key, value in optional.items() if value}
