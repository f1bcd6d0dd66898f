"""The opt-in PodDisruptionBudget of a cluster."""

from rayledger_core.builders import metadata
from rayledger_core.kube import nested
from rayledger_core.ray import labels, names
from rayledger_core.ray.model import ClusterSpec
from rayledger_core.ray.model.cluster import MAX_REPLICAS
from rayledger_core.ray.validation.schema import COUNT_OR_PERCENTAGE
from rayledger_proto.base import Json


def serving_budget(owner: Json) -> Json | None:
    """The budget for the cluster's present size. It has to be rebuilt when that changes."""
    value = COUNT_OR_PERCENTAGE.fullmatch(nested.annotation(owner, labels.DISRUPTION_BUDGET))
    if value is None or owner.get("kind") == "RayService":
        return None
    # Kubernetes resolves `maxUnavailable` and percentages through the owner's scale subresource. A RayCluster
    # has none, so such a budget would refuse every eviction. Only a whole `minAvailable` works.
    pods = 1 + ClusterSpec.at(owner, "spec").wanted_workers
    count, percent = value.groups()
    unavailable = int(count) if count else -(-pods * int(percent) // 100)
    name = names.of(owner)
    selector = {
        "matchLabels": {labels.CLUSTER: name},
        "matchExpressions": [{"key": labels.NODE_TYPE, "operator": "In", "values": [labels.HEAD, labels.WORKER]}],
    }
    spec = {
        "minAvailable": min(max(0, pods - unavailable), MAX_REPLICAS),
        "selector": selector,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    own_labels = metadata.cluster_labels(owner)
    budget = metadata.child(owner, "PodDisruptionBudget", names.serving_budget(name), own_labels)
    return budget | {"spec": spec}
