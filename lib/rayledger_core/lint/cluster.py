"""Traps in a cluster's versions, authentication, storage and scaling."""

import re

from rayledger_core.lint.findings import Findings, LintFinding
from rayledger_core.lint.manifest import CONTAINER, CheckedManifest
from rayledger_core.ray import labels, specs
from rayledger_proto.base import Json

_TOKEN_REQUIRED_SINCE = (2, 61, 0)
# The tags of other images need not be Ray's version.
_OFFICIAL_IMAGE = re.compile(r"(?:^|/)(?:rayproject|anyscale)/ray(?:-ml|-llm)?:(\d{1,3})\.(\d{1,3})\.(\d{1,3})")
_STORAGE_VARIABLE = "RAY_external_storage_namespace"


def _image_version(group_spec: Json) -> tuple[int, ...]:
    found = _OFFICIAL_IMAGE.search(specs.string(specs.ray_container(group_spec), "image"))
    return tuple(map(int, found.groups())) if found else ()


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def versions(subject: CheckedManifest) -> Findings:
    head = _image_version(subject.head)
    if not head:
        return
    for group, field in subject.workers():
        if (worker := _image_version(group.spec)) and worker != head:
            message = f"has Ray {_dotted(worker)} and the head has {_dotted(head)}, so these workers cannot join"
            yield LintFinding("ray-versions-differ", f"{field}.{CONTAINER}.image", message)
    if head < specs.UNIFIED_HEALTH_SINCE and specs.ray_at_least(subject.cluster, specs.UNIFIED_HEALTH_SINCE):
        message = f"selects health probes that the image's Ray {_dotted(head)} does not answer"
        yield LintFinding("ray-version-misstated", f"{subject.cluster_field}.rayVersion", message)


def authentication(subject: CheckedManifest) -> Findings:
    options = subject.cluster.get("authOptions")
    if isinstance(options, dict) and not options.get("mode"):
        message = "is not set, so KubeRay makes a token and never gives it to Ray"
        yield LintFinding("auth-mode-missing", f"{subject.cluster_field}.authOptions.mode", message)
    container = specs.ray_container(subject.head)
    own_settings = container.get("envFrom") or any(name.startswith("RAY_AUTH_") for name in specs.env(container))
    if specs.at(options, "mode") or own_settings:
        return
    image = _image_version(subject.head)
    if image >= _TOKEN_REQUIRED_SINCE if image else specs.ray_at_least(subject.cluster, _TOKEN_REQUIRED_SINCE):
        field = f"{subject.head_field}.{CONTAINER}.image" if image else f"{subject.cluster_field}.rayVersion"
        message = "is Ray 2.61 or later, whose head exits without a token; `manage` supplies one and KubeRay does not"
        yield LintFinding("auth-token-missing", field, message)


def storage_namespace(subject: CheckedManifest) -> Findings:
    upgrades = subject.kind == "RayService" and specs.at(subject.obj, "spec", "upgradeStrategy", "type") != "None"
    if not (upgrades and specs.fault_tolerant(subject.obj)):
        return
    fields = [
        f"{subject.head_field}.{CONTAINER}.env[{index}]"
        for index, entry in enumerate(specs.sequence(specs.ray_container(subject.head), "env"))
        if specs.at(entry, "name") == _STORAGE_VARIABLE and entry.get("value") and "$(" not in str(entry["value"])
    ]
    if specs.at(subject.cluster, "gcsFaultToleranceOptions", "externalStorageNamespace"):
        fields.append(f"{subject.cluster_field}.gcsFaultToleranceOptions.externalStorageNamespace")
    if specs.annotation(subject.obj, labels.STORAGE_NAMESPACE):
        fields.append(f"metadata.annotations[{labels.STORAGE_NAMESPACE}]")
    message = "fixes the storage namespace, so the old and new clusters of an upgrade share their state in Redis"
    yield from (LintFinding("storage-namespace-pinned", field, message) for field in fields)


def replicas(subject: CheckedManifest) -> Findings:
    for group, field in subject.workers():
        # In a dump the number is the API server's default or the autoscaler's, and not the author's.
        if subject.is_dump or type(group.spec.get("replicas")) is not int:
            continue
        if specs.autoscaling(subject.cluster) and subject.kind == "RayCluster":
            message = "is also written by the autoscaler, so applying this file again resets it"
            yield LintFinding("replicas-pinned", f"{field}.replicas", message)
        elif group.wanted_replicas != group.replicas and not group.suspended:
            message = f"is outside minReplicas and maxReplicas, so the group gets {group.wanted_replicas}"
            yield LintFinding("replicas-out-of-range", f"{field}.replicas", message)


RULES = (versions, authentication, storage_namespace, replicas)
