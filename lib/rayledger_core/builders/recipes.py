"""Turns a recipe into an object. A planner runs this on masked objects, the executor on the raw ones."""

from collections.abc import Callable
from dataclasses import dataclass

import orjson

from rayledger_core import builders
from rayledger_core.builders import metadata
from rayledger_core.ray import labels, names, serve_config, specs
from rayledger_proto.actions import PodSlot
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy

KEPT_SPEC_KEY = "cluster"
BUILT_FROM = labels.BUILT_FROM
SUBMITS_TO = "rayledger.io/submits-to"


@dataclass(frozen=True)
class BuildInputs:
    source: Json
    params: Json
    policy: Policy
    using: Json


def build(builder: str, ingredients: BuildInputs) -> Json:
    return _BUILDERS[builder](ingredients)


def build_pod(group: str, slot: PodSlot, ingredients: BuildInputs) -> Json:
    cluster, policy = ingredients.source, ingredients.policy
    if group == labels.HEAD_GROUP:
        pod = builders.head_pod(cluster, policy, name=slot.name)
    else:
        pod = builders.worker_pod(cluster, policy, group=group, **slot.model_dump())
    return _annotated(pod, {labels.TEMPLATE: ingredients.params["template"]})


def _annotated(obj: Json, annotations: dict[str, str]) -> Json:
    obj["metadata"]["annotations"] = obj["metadata"].get("annotations", {}) | annotations
    return obj


def _secret(cluster: Json, name: str, key: str, value: object) -> Json:
    secret = metadata.child(cluster, "v1", "Secret", name, {labels.CLUSTER: names.of(cluster)})
    return secret | {"stringData": {key: orjson.dumps(value).decode()}}


def kept_spec(cluster: Json) -> Json:
    """What pods are built from. Sizes are left out, so that scaling does not rewrite it."""
    spec = specs.copied(cluster["spec"])
    spec.pop("suspend", None)
    for group in spec.get("workerGroupSpecs", ()):
        group.pop("replicas", None)
        group.pop("scaleStrategy", None)
    annotations = specs.strings(cluster, "metadata", "annotations")
    return {"spec": spec, "annotations": {key: text for key, text in annotations.items() if key.startswith("ray.io/")}}


def _kept_spec_secret(given: BuildInputs) -> Json:
    cluster = given.source
    return _secret(cluster, names.kept_spec_secret(names.of(cluster)), KEPT_SPEC_KEY, kept_spec(cluster))


def with_kept_spec(cluster: Json, kept: Json) -> Json:
    return cluster | {"metadata": cluster["metadata"] | {"annotations": kept["annotations"]}, "spec": kept["spec"]}


def _serve_config(given: BuildInputs) -> Json:
    config = serve_config.parse(given.source["spec"]["serveConfigV2"])
    name = names.serve_config_secret(names.of(given.using))
    return _secret(given.using, name, given.params["config_id"], config.document)


def _service_cluster(given: BuildInputs) -> Json:
    cluster = builders.service_cluster(given.source, name=given.params["name"])
    return _annotated(cluster, {BUILT_FROM: given.params["built_from"]})


def _submitter(given: BuildInputs) -> Json:
    job = builders.submitter_job(given.source, given.using, given.policy, **given.params)
    return _annotated(job, {SUBMITS_TO: specs.string(given.using, "metadata", "uid")})


def _without_workers(given: BuildInputs) -> Json:
    spec = specs.copied(given.using["spec"])
    for group in spec.get("workerGroupSpecs", ()):
        group["suspend"] = True
    annotations = specs.strings(given.using, "metadata", "annotations")
    return metadata.child(given.source, "ray.io/v1", "RayCluster", names.of(given.using), {}, annotations) | {
        "spec": spec
    }


def _one_of(build_all: Callable[[BuildInputs], list[Json]]) -> Callable[[BuildInputs], Json]:
    def pick(given: BuildInputs) -> Json:
        wanted = given.params["kind"], given.params["name"]
        return next(obj for obj in build_all(given) if (obj["kind"], names.of(obj)) == wanted)

    return pick


def prerequisites(cluster: Json) -> list[Json]:
    """What must exist before the head starts."""
    return [obj for obj in (builders.token_secret(cluster), *builders.autoscaler_rbac(cluster)) if obj]


def companions(cluster: Json, policy: Policy) -> list[Json]:
    """What a cluster has beside its pods."""
    optional = (builders.cluster_ingress(cluster, policy), builders.serving_budget(cluster))
    return [*builders.cluster_services(cluster, policy), *filter(None, optional)]


_BUILDERS: dict[str, Callable[[BuildInputs], Json]] = {
    "prerequisite": _one_of(lambda given: prerequisites(given.source)),
    "companion": _one_of(lambda given: companions(given.source, given.policy)),
    "kept-spec": _kept_spec_secret,
    "redis-cleanup": lambda given: builders.redis_cleanup_job(given.source, given.policy),
    "service-cluster": _service_cluster,
    "job-cluster": lambda given: builders.job_cluster(given.source, given.policy, **given.params),
    "submitter": _submitter,
    "without-workers": _without_workers,
    "serve-config": _serve_config,
    "head-service": lambda given: builders.service_head_service(given.source, given.using, given.policy),
    "serve-service": lambda given: builders.service_serve_service(given.source, given.using, given.policy),
}
