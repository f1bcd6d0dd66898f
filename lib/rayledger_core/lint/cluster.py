"""Pitfalls in a cluster's versions, authentication, storage and scaling."""

from rayledger_core.kube import nested
from rayledger_core.lint.findings import Findings, LintFinding
from rayledger_core.lint.manifest import CONTAINER, CheckedManifest
from rayledger_core.ray import images, labels
from rayledger_core.ray.model.cluster import UNIFIED_HEALTH_SINCE
from rayledger_core.ray.validation.gcs_volume import harm_of_one_claim

_TOKEN_REQUIRED_SINCE = (2, 61, 0)
_STORAGE_VARIABLE = "RAY_external_storage_namespace"


def versions(manifest: CheckedManifest) -> Findings:
    image = manifest.head.ray_container.image
    for group, field in manifest.workers():
        if difference := images.version_difference(group.ray_container.image, image):
            message = f"{difference}, so these workers cannot join"
            yield LintFinding("ray-versions-differ", f"{field}.{CONTAINER}.image", message)
    head = images.ray_version(image)
    if head and head < UNIFIED_HEALTH_SINCE and manifest.cluster_spec.ray_at_least(UNIFIED_HEALTH_SINCE):
        message = f"selects health probes that the image's Ray {images.dotted(head)} does not answer"
        yield LintFinding("ray-version-misstated", f"{manifest.cluster_field}.rayVersion", message)


def authentication(manifest: CheckedManifest) -> Findings:
    options = manifest.cluster_spec.get("authOptions")
    if isinstance(options, dict) and not options.get("mode"):
        message = "is not set, so KubeRay makes a token and never gives it to Ray"
        yield LintFinding("auth-mode-missing", f"{manifest.cluster_field}.authOptions.mode", message)
    container = manifest.head.ray_container
    own_settings = container.get("envFrom") or any(name.startswith("RAY_AUTH_") for name in container.env)
    if nested.at(options, "mode") or own_settings:
        return
    image = images.ray_version(container.image)
    if image >= _TOKEN_REQUIRED_SINCE if image else manifest.cluster_spec.ray_at_least(_TOKEN_REQUIRED_SINCE):
        field = f"{manifest.head_field}.{CONTAINER}.image" if image else f"{manifest.cluster_field}.rayVersion"
        message = "is Ray 2.61 or later, whose head exits without a token; `manage` supplies one and KubeRay does not"
        yield LintFinding("auth-token-missing", field, message)


def storage_namespace(manifest: CheckedManifest) -> Findings:
    upgrades = manifest.kind == "RayService" and nested.at(manifest.body, "spec", "upgradeStrategy", "type") != "None"
    if not (upgrades and manifest.uses_redis):
        return
    fields = [
        f"{manifest.head_field}.{CONTAINER}.env[{index}]"
        for index, entry in enumerate(nested.sequence(manifest.head.ray_container, "env"))
        if nested.at(entry, "name") == _STORAGE_VARIABLE and entry.get("value") and "$(" not in str(entry["value"])
    ]
    if nested.at(manifest.cluster_spec, "gcsFaultToleranceOptions", "externalStorageNamespace"):
        fields.append(f"{manifest.cluster_field}.gcsFaultToleranceOptions.externalStorageNamespace")
    if manifest.annotation(labels.STORAGE_NAMESPACE):
        fields.append(f"metadata.annotations[{labels.STORAGE_NAMESPACE}]")
    message = "fixes the storage namespace, so the old and new clusters of an upgrade share their state in Redis"
    yield from (LintFinding("storage-namespace-pinned", field, message) for field in fields)


def gcs_claim(manifest: CheckedManifest) -> Findings:
    volume = manifest.cluster_spec.gcs_volume
    if volume and volume.claim_name and (harm := harm_of_one_claim(manifest)):
        field = f"{manifest.cluster_field}.gcsFaultToleranceOptions.storage.claimName"
        yield LintFinding("gcs-claim-shared", field, harm)


def replicas(manifest: CheckedManifest) -> Findings:
    for group, field in manifest.workers():
        # In a dump the number is the API server's default or the autoscaler's, and not the author's.
        if manifest.is_dump or type(group.get("replicas")) is not int:
            continue
        if manifest.cluster_spec.autoscaling and manifest.kind == "RayCluster":
            message = "is also written by the autoscaler, so applying this file again resets it"
            yield LintFinding("replicas-pinned", f"{field}.replicas", message)
        elif group.wanted_replicas != group.replicas and not group.suspended:
            message = f"is outside minReplicas and maxReplicas, so the group gets {group.wanted_replicas}"
            yield LintFinding("replicas-out-of-range", f"{field}.replicas", message)


RULES = (versions, authentication, storage_namespace, gcs_claim, replicas)
