"""The Ingress in front of a cluster's dashboard."""

from rayledger_core.builders import metadata, services
from rayledger_core.kube import nested
from rayledger_core.ray import labels, names
from rayledger_core.ray.model import ClusterSpec
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy


def cluster_ingress(cluster: Json, policy: Policy) -> Json | None:
    head = ClusterSpec.at(cluster, "spec").head
    if not head.get("enableIngress"):
        return None
    options = nested.copied(nested.mapping(head, "ingressOptions"))
    annotations = metadata.inheritable(cluster, "annotations")
    rule = {"host": options.get("host"), "http": {"paths": [_path(cluster, options)]}}
    spec = {
        "ingressClassName": annotations.pop(labels.INGRESS_CLASS, None),
        "tls": options.get("tls"),
        "rules": [_without_empty(rule)],
    }
    name = names.of(cluster)
    own_labels = metadata.cluster_labels(cluster) | {labels.IDENTIFIER: names.identifier(name, labels.HEAD)}
    ingress = metadata.child(cluster, "Ingress", names.ingress(name), own_labels, annotations)
    return ingress | {"spec": _without_empty(spec)}


def _path(cluster: Json, options: Json) -> Json:
    own = nested.sequence(cluster, "spec", "headGroupSpec", "headService", "spec", "ports")
    port = next((each["port"] for each in own if each.get("name") == "dashboard"), services.dashboard_port(cluster))
    return {
        "path": options.get("path") or "/",
        "pathType": options.get("pathType") or "Prefix",
        "backend": {"service": {"name": names.head_service(cluster), "port": {"number": port}}},
    }


def _without_empty(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value}
