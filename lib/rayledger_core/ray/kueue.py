"""What Kueue writes into a Ray object when it admits it, and takes out again when it evicts it."""

from collections.abc import Iterator

from rayledger_core.kube import nested
from rayledger_core.kube.digests import digest
from rayledger_core.ray import labels
from rayledger_core.ray.spec_hashes import fingerprints
from rayledger_proto.base import Json

PREFIX = "kueue.x-k8s.io/"
QUEUE = "kueue.x-k8s.io/queue-name"
POD_SET = "kueue.x-k8s.io/podset"
"""Every template has this label while it is admitted."""
MANAGER = "kueue"
_KEYS = (PREFIX, "autoscaling.x-k8s.io/")
"""Of its labels and annotations. The second are those of a ProvisioningRequest."""
_PLACEMENT = ("nodeSelector", "tolerations", "schedulingGates")


def is_admitted(cluster_spec: Json) -> bool:
    return POD_SET in nested.mapping(cluster_spec, "headGroupSpec", "template", "metadata", "labels")


def digest_without_admission(service: Json) -> str:
    """Of a RayService's cluster config, less its sizes and every field that Kueue can write."""
    config = nested.copied(nested.mapping(service, "spec", "rayClusterConfig"))
    for _, template in _templates(config):
        template.pop("metadata", None)
        for field in _PLACEMENT:
            nested.mapping(template, "spec").pop(field, None)
    return digest(fingerprints({"kind": "RayService", "spec": {"rayClusterConfig": config}}).get("spec"))


def with_admission_of(earlier: Json, present: Json) -> Json:
    """An earlier cluster spec, placed where the present one has its quota."""
    if not (is_admitted(earlier) or is_admitted(present)):
        return earlier
    result: Json = nested.copied(earlier)
    templates = dict(_templates(present))
    for group, template in _templates(result):
        if (source := templates.get(group)) is None:
            continue
        rest = {key: value for key, value in template["spec"].items() if key not in _PLACEMENT}
        template["spec"] = rest | nested.only(nested.mapping(source, "spec"), *_PLACEMENT)
        for field in ("labels", "annotations"):
            own, theirs = (nested.strings(each, "metadata", field).items() for each in (template, source))
            merged = {key: value for key, value in own if not key.startswith(_KEYS)}
            merged |= {key: value for key, value in theirs if key.startswith(_KEYS)}
            template["metadata"] = nested.mapping(template, "metadata") | {field: merged}
    return result


def _templates(cluster_spec: Json) -> Iterator[tuple[str, Json]]:
    yield labels.HEAD_GROUP, nested.mapping(cluster_spec, "headGroupSpec", "template")
    for group in nested.sequence(cluster_spec, "workerGroupSpecs"):
        yield nested.string(group, "groupName"), nested.mapping(group, "template")
