"""Rules for a cluster's spec, whichever kind holds it."""

from rayledger_core.kube import nested
from rayledger_core.ray import labels
from rayledger_core.ray.model import ClusterSpec, RayManifest
from rayledger_core.ray.validation import autoscaling, collector, gcs_volume, groups, network_policy, tls
from rayledger_core.ray.validation.problems import Problems, invalid, warning


def check(manifest: RayManifest, path: str) -> Problems:
    spec = manifest.cluster_spec
    has_parent = manifest.kind != "RayCluster" or manifest.creator_kind != "RayCluster"
    if has_parent and spec.upgrade_strategy:
        yield invalid(f"{path}.upgradeStrategy.type", "is only for a RayCluster that stands alone")
    if manifest.kind != "RayCluster" and spec.auth_options.get("enableK8sTokenAuth"):
        yield invalid(f"{path}.authOptions.enableK8sTokenAuth", "is only for a RayCluster that stands alone")
    yield from groups.check(spec, path)
    yield from autoscaling.check(spec, path)
    yield from collector.check(spec, path)
    yield from gcs_volume.check(manifest, path)
    yield from tls.check(spec, path)
    yield from network_policy.check(spec, path)
    yield from _redis_options(manifest, path)
    yield from _redis_on_head(manifest, f"{path}.headGroupSpec")
    if "authOptions" in spec:
        yield from _auth(spec, f"{path}.authOptions")


def _redis_options(manifest: RayManifest, path: str) -> Problems:
    options, path = manifest.cluster_spec.get("gcsFaultToleranceOptions"), f"{path}.gcsFaultToleranceOptions"
    if options is None:
        return
    if manifest.uses_redis and not options.get("redisAddress"):
        yield invalid(f"{path}.redisAddress", "is required")
    for key in (labels.FT_ENABLED, labels.STORAGE_NAMESPACE):
        if manifest.annotation(key):
            yield invalid(f"metadata.annotations[{key}]", "cannot be used with gcsFaultToleranceOptions")
    for field in ("redisUsername", "redisPassword"):
        if nested.at(options, field, "value") and nested.at(options, field, "valueFrom"):
            yield invalid(f"{path}.{field}", "must have value or valueFrom, not both")


def _redis_on_head(manifest: RayManifest, path: str) -> Problems:
    spec = manifest.cluster_spec
    head = spec.head
    replaced_by = {"redis-username": "redisUsername", "REDIS_USERNAME": "redisUsername"}
    if "gcsFaultToleranceOptions" in spec:
        replaced_by |= {
            "redis-password": "redisPassword",
            "REDIS_PASSWORD": "redisPassword",
            "RAY_REDIS_ADDRESS": "redisAddress",
        }
    elif not manifest.fault_tolerant:
        replaced_by["RAY_REDIS_ADDRESS"] = "redisAddress"
    places = {name: f"{path}.rayStartParams[{name}]" for name in head.start_params}
    places |= groups.env_paths(head, path)
    for name, option in replaced_by.items():
        if name in places:
            advice = f"use gcsFaultToleranceOptions.{option}" if spec.gcs_volume is None else "the backend is rocksdb"
            yield invalid(places[name], f"must not set {name}; {advice}")


def _auth(spec: ClusterSpec, path: str) -> Problems:
    options = spec.auth_options
    if not options.get("mode"):
        yield warning(f"{path}.mode", "is not set, so Ray's default applies, and before 2.61 that is no authentication")
    elif options["mode"] == "token" and not spec.ray_at_least((2, 52, 0)):
        yield invalid(f"{path}.mode", "needs rayVersion 2.52.0 or later")
    elif options["mode"] == "disabled" and options.get("secretName"):
        yield warning(f"{path}.secretName", "has no effect while authentication is disabled")
    if not options.get("enableK8sTokenAuth"):
        return
    if options.get("mode") != "token":
        yield invalid(f"{path}.enableK8sTokenAuth", "needs mode: token")
    if not spec.ray_at_least((2, 55, 0)):
        yield invalid(f"{path}.enableK8sTokenAuth", "needs rayVersion 2.55.0 or later")
    if options.get("secretName"):
        yield invalid(f"{path}.secretName", "cannot be used with enableK8sTokenAuth")
