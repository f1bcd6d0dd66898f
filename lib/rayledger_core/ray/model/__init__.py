"""Typed access to the specs and statuses of Ray objects, with the CRDs' defaults filled in.

Fields are parsed on first use, and one of the wrong type reads as absent. The cache holds these inside `RayCluster`,
`RayService` and `RayJob` (see `state.objects`).
For bare JSON, use `RayManifest(body)` or `JobStatus.at(body, "status")`.
"""

from rayledger_core.ray.model.cluster import ClusterSpec, ClusterStatus, ContainerSpec, GroupSpec, WorkerGroup
from rayledger_core.ray.model.common import RaySpec, RayStatus
from rayledger_core.ray.model.cron_job import CronJobSpec, CronJobStatus
from rayledger_core.ray.model.job import DeletionRule, JobSpec, JobStatus
from rayledger_core.ray.model.manifest import RayManifest
from rayledger_core.ray.model.service import ServiceSpec, ServiceStatus

__all__ = [
    "ClusterSpec",
    "ClusterStatus",
    "ContainerSpec",
    "CronJobSpec",
    "CronJobStatus",
    "DeletionRule",
    "GroupSpec",
    "JobSpec",
    "JobStatus",
    "RayManifest",
    "RaySpec",
    "RayStatus",
    "ServiceSpec",
    "ServiceStatus",
    "WorkerGroup",
]
