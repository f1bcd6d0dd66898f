"""Whether a live object needs an update, and how to make one without undoing what others have written."""

from rayledger_core.builders import batch_schedulers, gateway
from rayledger_core.kube import nested
from rayledger_core.ray import labels
from rayledger_core.ray.model import ClusterSpec
from rayledger_proto.base import Json

_STRING_MAPS = ("labels", "annotations")
# Allocated by the API server or set by a webhook, and immutable afterwards.
_SERVER_ASSIGNED = ("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "loadBalancerClass")
_DEFAULTED = ("ingressClassName",)
# An extra entry in one of these changes its meaning, so they are compared exactly.
_EXACT = ("selector", "tls")
_REMOVED_UNLESS_BUILT = (*labels.PASSED_TO_CLUSTERS, labels.SPEC_HASH, labels.NUM_WORKER_GROUPS)
_MERGED = {
    "Gateway": gateway.updated_gateway_spec,
    "HTTPRoute": gateway.updated_route_spec,
    "PodGroup": batch_schedulers.updated_pod_group_spec,
}
"""The kinds whose specs are shared with users."""


def up_to_date(live: Json, built: Json) -> bool:
    spec, live_spec = built["spec"], nested.mapping(live, "spec")
    if not all(_is_subset(built["metadata"].get(field, {}), live["metadata"].get(field, {})) for field in _STRING_MAPS):
        return False
    if built["kind"] == "NetworkPolicy":
        # Any field that is added or left out changes who is admitted.
        return bool(spec == live_spec)
    if merge := _MERGED.get(built["kind"]):
        return merge(live, built) == live_spec
    return all(
        _is_subset(value, live_spec.get(key)) for key, value in spec.items() if key not in _SERVER_ASSIGNED
    ) and all(spec.get(key) == live_spec.get(key) for key in _EXACT)


def must_be_recreated(live: Json, built: Json) -> bool:
    headless = nested.string(live, "spec", "clusterIP") == "None"
    return headless and nested.string(built, "spec", "type") not in ("", "ClusterIP")


def _is_subset(wanted: object, live: object) -> bool:
    """Whether `live` has all that is wanted. The API server adds defaults and drops empty values."""
    if live is None:
        return not wanted
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(_is_subset(value, live.get(key)) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(live, list):
        return len(wanted) == len(live) and all(map(_is_subset, wanted, live))
    return wanted == live


def applied(live: Json, built: Json, params: Json) -> Json:
    """The object to PUT. It keeps the live resourceVersion, so a concurrent write makes it fail."""
    metadata = dict(live["metadata"])
    if built["kind"] == "RayCluster":
        annotations = metadata.get("annotations", {})
        metadata["annotations"] = {key: text for key, text in annotations.items() if key not in _REMOVED_UNLESS_BUILT}
    for field in _STRING_MAPS:
        metadata[field] = metadata.get(field, {}) | built["metadata"].get(field, {})
    metadata.setdefault("ownerReferences", built["metadata"]["ownerReferences"])
    result = live | built | {"metadata": metadata}
    if built["kind"] == "Secret":
        result["data"] = nested.only(live.get("data", {}), *params.get("keep", ())) | built.get("data", {})
    elif built["kind"] == "RayCluster":
        result["spec"] = _cluster_spec(live["spec"], built["spec"], params.get("resize", ()))
    elif merge := _MERGED.get(built["kind"]):
        result["spec"] = merge(live, built)
    else:
        result["spec"] = (
            nested.only(live["spec"], *_DEFAULTED) | built["spec"] | nested.only(live["spec"], *_SERVER_ASSIGNED)
        )
    return result


def _cluster_spec(live: Json, built: Json, resize: list[str]) -> Json:
    """Keeps the live sizes, which the autoscaler writes, and the live `suspend`, which Kueue writes."""
    spec = {key: value for key, value in built.items() if key != "suspend"} | nested.only(live, "suspend")
    sizes = {group.name: nested.only(group, "replicas", "scaleStrategy") for group in ClusterSpec(live).groups}
    if groups := ClusterSpec(built).groups:
        spec["workerGroupSpecs"] = [
            dict(group) if group.name in resize else group | sizes.get(group.name, {}) for group in groups
        ]
    return spec
