"""The RayCluster behind a RayService or a RayJob."""

from rayledger_core.builders import metadata, submitter
from rayledger_core.kube import nested
from rayledger_core.ray import labels
from rayledger_core.ray.model import JobSpec, RayManifest
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy


def service_cluster(service: Json, *, name: str) -> Json:
    annotations = metadata.inheritable(service, "annotations")
    annotations |= {key: value for key in labels.PASSED_TO_CLUSTERS if (value := nested.annotation(service, key))}
    # If the cluster is handed back, KubeRay sees a version other than its own and no group count. It then updates
    # the cluster in place instead of replacing it, whether it is active or pending.
    annotations[labels.KUBERAY_VERSION] = labels.OUR_VERSION
    annotations.pop(labels.SPEC_HASH, None)
    annotations.pop(labels.NUM_WORKER_GROUPS, None)
    own_labels = metadata.inheritable(service, "labels") | metadata.origin_labels(service)
    cluster = metadata.child(service, "RayCluster", name, own_labels, annotations)
    return cluster | {"spec": nested.copied(RayManifest(service).cluster_spec)}


def job_cluster(job: Json, policy: Policy, *, name: str, job_id: str) -> Json:
    cluster, mode = service_cluster(job, name=name), JobSpec.at(job, "spec").mode
    cluster["metadata"]["labels"][labels.SUBMISSION_MODE] = mode
    if mode == "SidecarMode":
        # A second run of the sidecar, in this pod or another, would be a second run of the job.
        cluster["metadata"]["annotations"][labels.DISABLE_HEAD_RESTART] = "true"
        submitter.add_sidecar(job, cluster, policy, job_id=job_id)
    return cluster
