"""GCS's embedded RocksDB store, which lives on a volume of the head."""

from posixpath import normpath
from typing import NamedTuple

from rayledger_core.kube.nested import TypedJson, field, sequence, string
from rayledger_proto.base import Json

ROCKSDB_SINCE = (2, 57, 0)
CLAIM = "PersistentVolumeClaim"
VOLUME = "gcs-storage"
MOUNT_PATH = "/data/gcs"
VARIABLES = {"RAY_gcs_storage": "rocksdb", "RAY_gcs_storage_path": MOUNT_PATH}


class GcsStore(NamedTuple):
    """Within a namespace. RocksDB allows one writer, so only one head at a time may have it."""

    claim: str
    folder: str

    @classmethod
    def mounted_by(cls, pod_spec: Json, ray: Json) -> "GcsStore | None":
        mount = next((each for each in sequence(ray, "volumeMounts") if string(each, "name") == VOLUME), None)
        if mount is None or string(mount, "mountPath") != MOUNT_PATH:
            return None
        volume = next((each for each in sequence(pod_spec, "volumes") if string(each, "name") == VOLUME), None)
        claim = string(volume, "persistentVolumeClaim", "claimName")
        return cls(claim, normpath(string(mount, "subPath"))) if claim else None


class GcsVolume(TypedJson):
    """`gcsFaultToleranceOptions.storage`."""

    claim_name = field(string, "claimName")
    """A claim of the user's, which the operator neither makes nor deletes."""
    storage_class = field(string, "storageClassName")
    sub_path = field(string, "subPath")
    deletion_policy = field(string, "deletionPolicy")

    @property
    def size(self) -> object:
        return self.get("size") or "1Gi"

    @property
    def access_modes(self) -> list[str]:
        return list(sequence(self, "accessModes")) or ["ReadWriteOnce"]

    def store(self, cluster_name: str) -> GcsStore:
        return GcsStore(self.claim_name or generated_claim(cluster_name), normpath(self.sub_path))


def generated_claim(cluster_name: str) -> str:
    return f"{cluster_name}-gcs-pvc"
