"""The OpenShift Route in front of a cluster's dashboard."""

from rayledger_core.builders import metadata, services
from rayledger_core.ray import labels, names
from rayledger_proto.base import Json


def cluster_route(cluster: Json) -> Json:
    """It has no host, so OpenShift gives it one."""
    name = names.of(cluster)
    own_labels = metadata.cluster_labels(cluster) | {labels.IDENTIFIER: names.identifier(name, labels.HEAD)}
    route = metadata.child(cluster, "Route", _name(cluster), own_labels, metadata.inheritable(cluster, "annotations"))
    spec = {
        "to": {"kind": "Service", "name": names.head_service(cluster), "weight": 100},
        "port": {"targetPort": services.dashboard_port(cluster)},
        "wildcardPolicy": "None",
    }
    return route | {"spec": spec}


def _name(cluster: Json) -> str:
    """The host begins with NAME-NAMESPACE, which must fit a DNS label.

    KubeRay cuts the name short. Where that would cut the cluster's own, and so could give two clusters one Route, ours
    ends with a hash instead.
    """
    name, room = names.of(cluster), 51 - len(names.namespace(cluster))
    if len(name) <= room:
        return f"{name}-head-route"[:room].rstrip("-")
    return f"{name[: max(room, 1)].rstrip('-')}-{names.suffix(name)}"
