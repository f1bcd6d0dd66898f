"""Rules that hold for a RayService beyond those for its cluster."""

from rayledger_core.kube import nested
from rayledger_core.ray import labels
from rayledger_core.ray.model import RayManifest
from rayledger_core.ray.validation import groups, incremental
from rayledger_core.ray.validation.problems import Problems, invalid, warning
from rayledger_proto.base import Json

_CONFIG = "spec.rayClusterConfig"


def check(service: RayManifest) -> Problems:
    spec = service.body["spec"]
    strategy = spec.get("upgradeStrategy", {})
    yield from incremental.check(service)
    for field in ("serviceUnhealthySecondThreshold", "deploymentUnhealthySecondThreshold"):
        if field in spec:
            yield warning(f"spec.{field}", "is deprecated and has no effect")
    yield from groups.check_custom_service(spec.get("serveService"), "spec.serveService")
    yield from _cluster_config(spec["rayClusterConfig"])
    if service.uses_redis and strategy.get("type") != "None":
        yield from _shared_storage(service)


def _cluster_config(config: Json) -> Problems:
    if nested.at(config, "headGroupSpec", "headService", "metadata", "name"):
        yield invalid(
            f"{_CONFIG}.headGroupSpec.headService.metadata.name",
            "must be left out: the two clusters of an upgrade cannot share a Service",
        )


def _shared_storage(service: RayManifest) -> Problems:
    config = service.cluster_spec
    places = {
        f"{_CONFIG}.gcsFaultToleranceOptions.externalStorageNamespace": config.storage_namespace,
        f"metadata.annotations[{labels.STORAGE_NAMESPACE}]": service.annotation(labels.STORAGE_NAMESPACE),
        f"{_CONFIG}.headGroupSpec.template.spec.containers[0].env": config.head.ray_container.env_value(
            "RAY_external_storage_namespace"
        ),
    }
    for path, value in places.items():
        if value:
            yield warning(
                path, "fixes the storage namespace, so both clusters of an upgrade would share state in Redis"
            )
