"""Pure functions from a valid manifest to the Kubernetes objects it stands for.

Builders work on raw JSON, so that fields unknown to us reach the pods. Each result is complete, and shares nothing with
the arguments. `children` lists what a cluster owns, and `recipes` finds a builder by the name that an action carries.
"""

from rayledger_core.builders.auth import token_secret
from rayledger_core.builders.autoscaler import autoscaler_rbac
from rayledger_core.builders.budget import serving_budget
from rayledger_core.builders.cleanup import redis_cleanup_job
from rayledger_core.builders.clusters import job_cluster, service_cluster
from rayledger_core.builders.ingress import cluster_ingress
from rayledger_core.builders.pods import head_pod, worker_pod
from rayledger_core.builders.services import cluster_services, service_head_service, service_serve_service
from rayledger_core.builders.submitter import submitter_job

__all__ = [
    "autoscaler_rbac",
    "cluster_ingress",
    "cluster_services",
    "head_pod",
    "job_cluster",
    "redis_cleanup_job",
    "service_cluster",
    "service_head_service",
    "service_serve_service",
    "serving_budget",
    "submitter_job",
    "token_secret",
    "worker_pod",
]
