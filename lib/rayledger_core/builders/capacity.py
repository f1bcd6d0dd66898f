"""A RayService's cluster at a part of its size, during an incremental upgrade."""

from rayledger_core.builders import metadata
from rayledger_core.kube import nested
from rayledger_core.ray import names
from rayledger_core.ray.model import ClusterSpec
from rayledger_core.ray.target_capacity import Capacity
from rayledger_proto.base import Json


def resized_cluster(service: Json, cluster: Json, capacity: Capacity) -> Json:
    """A running cluster, which need not be the one that the service's spec describes."""
    annotations = nested.strings(cluster, "metadata", "annotations")
    same = metadata.child(service, "RayCluster", names.of(cluster), {}, annotations)
    return at_capacity(same | {"spec": cluster["spec"]}, capacity)


def at_capacity(cluster: Json, capacity: Capacity) -> Json:
    """Each group has its least size. An update takes that only for the groups that it is told to resize."""
    spec, groups = nested.copied(cluster["spec"]), ClusterSpec.at(cluster, "spec").groups
    for group in groups:
        spec["workerGroupSpecs"][group.index] |= dict.fromkeys(
            ("minReplicas", "replicas"), capacity.least_replicas(group)
        )
    full = {group.name: capacity.min_replicas.get(group.name, group.min_replicas) for group in groups}
    record = capacity.model_copy(update={"min_replicas": full}).annotation()
    annotations = nested.strings(cluster, "metadata", "annotations") | record
    return cluster | {"metadata": cluster["metadata"] | {"annotations": annotations}, "spec": spec}
