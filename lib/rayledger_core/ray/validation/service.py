"""Rules that hold for a RayService beyond those for its cluster."""

from rayledger_core.ray import labels, specs
from rayledger_core.ray.validation import custom_service
from rayledger_core.ray.validation.problems import Problems, invalid, unsupported, warning
from rayledger_proto.base import Json

_CONFIG = "spec.rayClusterConfig"


def check(service: Json) -> Problems:
    spec = service["spec"]
    strategy = spec.get("upgradeStrategy", {})
    if strategy.get("type") == "NewClusterWithIncrementalUpgrade":
        yield unsupported("spec.upgradeStrategy.type", "an incremental upgrade")
    elif "clusterUpgradeOptions" in strategy:
        yield warning("spec.upgradeStrategy.clusterUpgradeOptions", "has no effect outside an incremental upgrade")
    for field in ("serviceUnhealthySecondThreshold", "deploymentUnhealthySecondThreshold"):
        if field in spec:
            yield warning(f"spec.{field}", "is deprecated and has no effect")
    yield from custom_service.check(spec.get("serveService"), "spec.serveService")
    yield from _cluster_config(spec["rayClusterConfig"])
    if specs.fault_tolerant(service) and strategy.get("type") != "None":
        yield from _shared_storage(service)


def _cluster_config(config: Json) -> Problems:
    if specs.at(config, "headGroupSpec", "headService", "metadata", "name"):
        yield invalid(
            f"{_CONFIG}.headGroupSpec.headService.metadata.name",
            "must be left out: the two clusters of an upgrade cannot share a Service",
        )


def _shared_storage(service: Json) -> Problems:
    config = service["spec"]["rayClusterConfig"]
    variables = specs.env(specs.ray_container(specs.head(config)))
    places = {
        f"{_CONFIG}.gcsFaultToleranceOptions.externalStorageNamespace": specs.at(
            config, "gcsFaultToleranceOptions", "externalStorageNamespace"
        ),
        f"metadata.annotations[{labels.STORAGE_NAMESPACE}]": specs.annotation(service, labels.STORAGE_NAMESPACE),
        f"{_CONFIG}.headGroupSpec.template.spec.containers[0].env": specs.at(
            variables, "RAY_external_storage_namespace", "value"
        ),
    }
    for path, value in places.items():
        if value:
            yield warning(
                path, "fixes the storage namespace, so both clusters of an upgrade would share state in Redis"
            )
