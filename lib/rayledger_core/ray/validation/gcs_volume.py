"""Rules for GCS storage on a volume."""

from rayledger_core.kube import nested, quantities
from rayledger_core.ray import images
from rayledger_core.ray.model import ClusterSpec, GroupSpec, RayManifest
from rayledger_core.ray.model.cluster import version_at_least
from rayledger_core.ray.model.gcs_volume import MOUNT_PATH, ROCKSDB_SINCE, VARIABLES, VOLUME, GcsVolume
from rayledger_core.ray.validation import groups
from rayledger_core.ray.validation.problems import Problems, invalid, warning

_OF_REDIS = ("redisAddress", "redisUsername", "redisPassword", "externalStorageNamespace")
_OF_A_GENERATED_CLAIM = ("size", "storageClassName", "accessModes")


def check(manifest: RayManifest, path: str) -> Problems:
    spec, where = manifest.cluster_spec, f"{path}.gcsFaultToleranceOptions"
    options, volume = nested.mapping(spec, "gcsFaultToleranceOptions"), spec.gcs_volume
    if volume is None:
        if "storage" in options:
            yield invalid(f"{where}.storage", "needs backend: rocksdb")
        return
    for field in _OF_REDIS:
        if options.get(field, "") != "":
            yield invalid(f"{where}.{field}", "cannot be used with backend: rocksdb")
    yield from _storage(volume, f"{where}.storage")
    yield from _head(spec.head, f"{path}.headGroupSpec")
    if field := field_of_old_ray(spec):
        since = images.dotted(ROCKSDB_SINCE)
        yield warning(f"{path}.{field}", f"is a Ray before {since}, which has no RocksDB, so the head cannot start")
    if volume.claim_name and (harm := harm_of_one_claim(manifest)):
        yield warning(f"{where}.storage.claimName", harm)


def field_of_old_ray(spec: ClusterSpec) -> str:
    """The field that shows the head's Ray to lack RocksDB, if one does. An official image's tag outranks rayVersion."""
    if tagged := images.ray_version(spec.head.ray_container.image):
        return "headGroupSpec.template.spec.containers[0].image" if tagged < ROCKSDB_SINCE else ""
    stated = version_at_least(spec.ray_version, (0, 0, 0))
    return "rayVersion" if stated and not spec.ray_at_least(ROCKSDB_SINCE) else ""


def harm_of_one_claim(manifest: RayManifest) -> str:
    """What comes of giving one store to each cluster that this object makes."""
    if manifest.kind == "RayService" and nested.at(manifest.body, "spec", "upgradeStrategy", "type") != "None":
        return "gives the old and new clusters of an upgrade one store, so the new head cannot start beside the old"
    job = manifest.job_spec
    if job.job_id:
        return "keeps the job's result under its jobId, so a retry or a later run finds that result and does not run"
    if job.backoff_limit or manifest.kind == "RayCronJob":
        return "gives every attempt and run one store, so each waits for the last head, and inherits its actors"
    return ""


def _storage(volume: GcsVolume, path: str) -> Problems:
    if volume.claim_name:
        for field in _OF_A_GENERATED_CLAIM:
            if volume.get(field, []) != []:
                yield invalid(f"{path}.{field}", "cannot be used with claimName")
        if volume.deletion_policy == "DeleteWithCluster":
            yield warning(f"{path}.deletionPolicy", "has no effect with claimName: that claim is never deleted")
    elif (size := quantities.parse(volume.get("size"))) is not None and size <= 0:
        yield invalid(f"{path}.size", "must be greater than 0")
    modes = set(volume.access_modes)
    if modes == {"ReadOnlyMany"}:
        yield invalid(f"{path}.accessModes", "must let the head write")
    elif "ReadWriteOncePod" in modes and len(modes) > 1:
        yield invalid(f"{path}.accessModes", "cannot have other modes beside ReadWriteOncePod")
    if volume.sub_path.startswith("/") or ".." in volume.sub_path.split("/"):
        yield invalid(f"{path}.subPath", "must be a relative path without '..'")


def _head(head: GroupSpec, path: str) -> Problems:
    for name, where in groups.env_paths(head, path).items():
        if name in VARIABLES:
            yield invalid(where, f"must not set {name}, which the operator sets for backend: rocksdb")
    pod = f"{path}.template.spec"
    for index, mount in enumerate(head.ray_container.get("volumeMounts", [])):
        if mount["name"] == VOLUME or mount["mountPath"].rstrip("/") == MOUNT_PATH:
            message = f"must not be named {VOLUME} or be at {MOUNT_PATH}, where the operator mounts GCS's volume"
            yield invalid(f"{pod}.containers[0].volumeMounts[{index}]", message)
    for index, volume in enumerate(head.pod_spec.get("volumes", [])):
        if volume["name"] == VOLUME:
            yield invalid(f"{pod}.volumes[{index}].name", "is that of GCS's volume; use storage.claimName")
