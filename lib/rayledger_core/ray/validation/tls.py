"""Rules for `tlsOptions`."""

from rayledger_core.kube import nested
from rayledger_core.ray import tls
from rayledger_core.ray.model import ClusterSpec
from rayledger_core.ray.validation import groups
from rayledger_core.ray.validation.problems import Problems, invalid, warning
from rayledger_proto.base import Json


def check(spec: ClusterSpec, path: str) -> Problems:
    if not spec.tls:
        return
    for group_spec, where in groups.with_paths(spec, path):
        yield from _container(group_spec.ray_container, f"{where}.template.spec.containers[0]")
        for index, volume in enumerate(nested.sequence(group_spec.pod_spec, "volumes")):
            if nested.string(volume, "name") == tls.VOLUME:
                message = "takes the place of the certificate's volume, so pods wait unless it lists their addresses"
                yield warning(f"{where}.template.spec.volumes[{index}].name", message)
    yield from _container(spec.autoscaler_options, f"{path}.autoscalerOptions")


def _container(container: Json, path: str) -> Problems:
    for index, entry in enumerate(nested.sequence(container, "env")):
        if (name := nested.string(entry, "name")) in tls.VARIABLES:
            yield invalid(f"{path}.env[{index}]", f"must not set {name}, which tlsOptions.enabled sets")
    for index, mount in enumerate(nested.sequence(container, "volumeMounts")):
        if nested.string(mount, "name") == tls.VOLUME or nested.string(mount, "mountPath").rstrip("/") == tls.FOLDER:
            message = f"must not use the name {tls.VOLUME} or the path {tls.FOLDER}, which tlsOptions.enabled uses"
            yield invalid(f"{path}.volumeMounts[{index}]", message)
