"""Turns a recipe, which is a builder's name and its parameters, into an object.

Actions carry recipes instead of objects, so that no secret reaches the ledger. A planner runs the builder on masked
objects, and the executor runs it again on the unmasked ones that it has just read.
"""

from collections.abc import Callable
from dataclasses import dataclass

import orjson

from rayledger_core.builders import (
    capacity,
    children,
    cleanup,
    clusters,
    cron_jobs,
    gateway,
    gcs_volume,
    metadata,
    network_policies,
    pods,
    route,
    services,
    submitter,
    tls,
)
from rayledger_core.builders.batch_schedulers import pod_group, schedule, with_submitter_in_gang
from rayledger_core.kube import nested
from rayledger_core.ray import labels, names, serve_config, stored_revisions
from rayledger_core.ray.batch_schedulers import SUBMITTER_GROUP
from rayledger_core.ray.model import ClusterSpec
from rayledger_core.ray.target_capacity import Capacity
from rayledger_proto.actions import PodSlot
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy

KEPT_SPEC_KEY = "cluster"
SUBMITS_TO = "rayledger.io/submits-to"


@dataclass(frozen=True)
class BuildInputs:
    source: Json
    """The Ray object that is being reconciled."""
    params: Json
    policy: Policy
    using: Json
    """A second object that some builders read, such as the RayCluster of a RayService. Otherwise empty."""


def build(builder: str, inputs: BuildInputs) -> Json:
    return _BUILDERS[builder](inputs)


def build_pod(group: str, slot: PodSlot, inputs: BuildInputs) -> Json:
    cluster, policy = inputs.source, inputs.policy
    if group == labels.HEAD_GROUP:
        pod = pods.head_pod(cluster, policy, name=slot.name)
        if ClusterSpec.at(cluster, "spec").upgrade_strategy == "Recreate":
            # Only for those who watch it change. A returning KubeRay sees our version on the head, and restamps it.
            _annotated(pod, {labels.RECREATE_HASH: inputs.params["template"]})
    else:
        pod = pods.worker_pod(cluster, policy, group=group, **slot.model_dump())
    schedule(pod, cluster, cluster, group, inputs.params.get("scheduling"))
    return _annotated(pod, {labels.TEMPLATE: inputs.params["template"]})


def _annotated(obj: Json, annotations: dict[str, str]) -> Json:
    obj["metadata"]["annotations"] = obj["metadata"].get("annotations", {}) | annotations
    return obj


def _secret(cluster: Json, name: str, key: str, value: object) -> Json:
    secret = metadata.child(cluster, "Secret", name, {labels.CLUSTER: names.of(cluster)})
    return secret | {"stringData": {key: orjson.dumps(value).decode()}}


def kept_spec(cluster: Json) -> Json:
    """The copy of a valid spec from which pods are rebuilt after an invalid edit. Scaling does not change it."""
    spec = nested.copied(cluster["spec"])
    spec.pop("suspend", None)
    for group in spec.get("workerGroupSpecs", ()):
        group.pop("replicas", None)
        group.pop("scaleStrategy", None)
    annotations = nested.strings(cluster, "metadata", "annotations")
    return {"spec": spec, "annotations": {key: text for key, text in annotations.items() if key.startswith("ray.io/")}}


def _kept_spec_secret(inputs: BuildInputs) -> Json:
    cluster = inputs.source
    return _secret(cluster, names.kept_spec_secret(names.of(cluster)), KEPT_SPEC_KEY, kept_spec(cluster))


def with_kept_spec(cluster: Json, kept: Json) -> Json:
    return cluster | {"metadata": cluster["metadata"] | {"annotations": kept["annotations"]}, "spec": kept["spec"]}


def _serve_config(inputs: BuildInputs) -> Json:
    config = serve_config.parse(inputs.source["spec"]["serveConfigV2"])
    name = names.serve_config_secret(names.of(inputs.using))
    return _secret(inputs.using, name, inputs.params["config_id"], config.document)


def _revision(inputs: BuildInputs) -> Json:
    service = inputs.source
    secret = metadata.child(service, "Secret", inputs.params["name"], metadata.origin_labels(service))
    return secret | {"data": stored_revisions.data(inputs.params["number"], service["spec"])}


def _service_cluster(inputs: BuildInputs) -> Json:
    cluster = clusters.service_cluster(inputs.source, name=inputs.params["name"])
    if "capacity" in inputs.params:
        cluster = capacity.at_capacity(cluster, Capacity.model_validate(inputs.params["capacity"]))
    return _annotated(cluster, {labels.BUILT_FROM: inputs.params["built_from"]})


def _resized_cluster(inputs: BuildInputs) -> Json:
    return capacity.resized_cluster(inputs.source, inputs.using, Capacity.model_validate(inputs.params["capacity"]))


def _job_cluster(inputs: BuildInputs) -> Json:
    cluster = clusters.job_cluster(inputs.source, inputs.policy, **inputs.params)
    return with_submitter_in_gang(inputs.source, cluster, inputs.policy)


def submits_to(cluster_uid: str, reused_for: int) -> str:
    """Tells the submitters of a job's attempts apart, also where they share a cluster."""
    return f"{cluster_uid}/{reused_for}" if reused_for else cluster_uid


def _submitter(inputs: BuildInputs) -> Json:
    params = dict(inputs.params)
    scheduling = params.pop("scheduling", None)
    made_for = submits_to(nested.string(inputs.using, "metadata", "uid"), params.pop("reused_for", 0))
    job = submitter.submitter_job(inputs.source, inputs.using, inputs.policy, **params)
    schedule(job["spec"]["template"], inputs.source, inputs.using, SUBMITTER_GROUP, scheduling)
    return _annotated(job, {SUBMITS_TO: made_for})


def _without_workers(inputs: BuildInputs) -> Json:
    cluster = _copy_of_job_cluster(inputs)
    for group in cluster["spec"].get("workerGroupSpecs", ()):
        group["suspend"] = True
    return cluster


def _without_submitter_restarts(inputs: BuildInputs) -> Json:
    cluster = _copy_of_job_cluster(inputs)
    submitter.remove_restart_rules(cluster)
    return cluster


def _copy_of_job_cluster(inputs: BuildInputs) -> Json:
    spec = nested.copied(inputs.using["spec"])
    annotations = nested.strings(inputs.using, "metadata", "annotations")
    return metadata.child(inputs.source, "RayCluster", names.of(inputs.using), {}, annotations) | {"spec": spec}


def _one_of(build_all: Callable[[Json, Policy], list[Json]]) -> Callable[[BuildInputs], Json]:
    """A builder of the one child whose kind and name are in the parameters."""

    def pick(inputs: BuildInputs) -> Json:
        wanted = inputs.params["kind"], inputs.params["name"]
        return next(obj for obj in build_all(inputs.source, inputs.policy) if (obj["kind"], names.of(obj)) == wanted)

    return pick


# These names are stored in the ledger, and replay compares them.
_BUILDERS: dict[str, Callable[[BuildInputs], Json]] = {
    "prerequisite": _one_of(children.prerequisites),
    "companion": _one_of(children.cluster_children),
    "network-policy": _one_of(network_policies.network_policies),
    "issuer": _one_of(lambda cluster, _: tls.issuers(cluster)),
    "certificate": lambda inputs: tls.certificate(inputs.source, inputs.policy, **inputs.params),
    tls.OWNED_SECRET: lambda inputs: tls.owned_secret(inputs.using),
    "route": lambda inputs: route.cluster_route(inputs.source),
    "kept-spec": _kept_spec_secret,
    "gcs-claim": lambda inputs: gcs_volume.claim(inputs.source),
    "redis-cleanup": lambda inputs: cleanup.redis_cleanup_job(inputs.source, inputs.policy),
    "service-cluster": _service_cluster,
    "resized-cluster": _resized_cluster,
    "job-cluster": _job_cluster,
    "pod-group": lambda inputs: pod_group(inputs.source, inputs.using or inputs.source, **inputs.params),
    "scheduled-job": lambda inputs: cron_jobs.scheduled_job(inputs.source, **inputs.params),
    "submitter": _submitter,
    "without-workers": _without_workers,
    "without-submitter-restarts": _without_submitter_restarts,
    "serve-config": _serve_config,
    "cluster-serve-service": lambda inputs: services.cluster_serve_service(inputs.using),
    "gateway": lambda inputs: gateway.gateway(inputs.source),
    "http-route": lambda inputs: gateway.http_route(inputs.source, **inputs.params),
    "revision": _revision,
    "head-service": lambda inputs: services.service_head_service(inputs.source, inputs.using, inputs.policy),
    "serve-service": lambda inputs: services.service_serve_service(inputs.source, inputs.using, inputs.policy),
}
