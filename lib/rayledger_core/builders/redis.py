"""How a head finds its state in Redis."""

from rayledger_core.builders import containers
from rayledger_core.kube import nested
from rayledger_core.ray import labels
from rayledger_core.ray.model import ClusterSpec
from rayledger_proto.base import Json


def storage_namespace(cluster: Json) -> str:
    """The UID by default, so that the old and new clusters of a RayService never share state."""
    return (
        ClusterSpec.at(cluster, "spec").storage_namespace
        or nested.annotation(cluster, labels.STORAGE_NAMESPACE)
        or nested.string(cluster, "metadata", "uid")
    )


def configure_head(cluster: Json, ray: Json) -> None:
    spec = ClusterSpec.at(cluster, "spec")
    options = nested.copied(nested.mapping(spec, "gcsFaultToleranceOptions"))
    entries = containers.variables(RAY_external_storage_namespace=storage_namespace(cluster))
    if address := options.get("redisAddress"):
        entries += containers.variables(RAY_REDIS_ADDRESS=address)
    for name, option in (("REDIS_USERNAME", "redisUsername"), ("REDIS_PASSWORD", "redisPassword")):
        if option in options:
            entries.append({"name": name} | {k: v for k, v in options[option].items() if k in ("value", "valueFrom")})
    # The clean-up Job reads the password from the environment. One that names that variable is there already.
    password = spec.head.start_params.get("redis-password")
    if password and "REDIS_PASSWORD" not in password:
        entries += containers.variables(REDIS_PASSWORD=password)
    containers.default_env(ray, entries)
