"""How a head keeps GCS's state on a volume, and the claim for that volume."""

from rayledger_core.builders import containers, metadata
from rayledger_core.kube import nested
from rayledger_core.ray import labels, names
from rayledger_core.ray.model import ClusterSpec
from rayledger_core.ray.model.gcs_volume import CLAIM, MOUNT_PATH, VARIABLES, VOLUME, GcsVolume, generated_claim
from rayledger_proto.base import Json


def configure_head(cluster: Json, volume: GcsVolume, pod: Json, ray: Json) -> None:
    containers.default_env(ray, containers.variables(**VARIABLES))
    source = {"name": VOLUME, "persistentVolumeClaim": {"claimName": volume.store(names.of(cluster)).claim}}
    containers.mount(pod, ray, source, MOUNT_PATH, **({"subPath": volume.sub_path} if volume.sub_path else {}))


def claim(cluster: Json) -> Json:
    """Always owned by the cluster. The planner releases one that is to be retained, before a head writes to it."""
    volume, name = ClusterSpec.at(cluster, "spec").gcs_volume or GcsVolume(), names.of(cluster)
    spec = {"accessModes": volume.access_modes, "resources": {"requests": {"storage": volume.size}}}
    # An empty class is a choice too: it asks for a volume that has none.
    spec |= nested.only(nested.copied(volume), "storageClassName")
    return metadata.child(cluster, CLAIM, generated_claim(name), {labels.CLUSTER: name}) | {"spec": spec}
