"""Who has a cluster's RocksDB store, for the planner and the rules alike."""

from rayledger_core.ray.model.gcs_volume import GcsStore
from rayledger_core.state.cache import Cache
from rayledger_core.state.objects import KubeObject, Pod, RayCluster


def store_of(cluster: RayCluster) -> GcsStore | None:
    volume = cluster.spec.gcs_volume
    return None if volume is None else volume.store(cluster.name)


def other_user(objects: Cache, cluster: RayCluster, store: GcsStore) -> KubeObject | None:
    """Another cluster's head that may write to this store, or else an older cluster that will start one.

    A head counts until Ray has ended in it, even if its cluster is gone. Going by age keeps two clusters that both
    lack a head from starting one each.
    """
    for pod in objects.of_kind(Pod):
        same = pod.gcs_store == store and pod.namespace == cluster.namespace
        if same and objects.parent(pod) is not cluster and not _has_stopped(pod):
            return pod
    for other in objects.of_kind(RayCluster):
        older = other.namespace == cluster.namespace and (other.created, other.name) < (cluster.created, cluster.name)
        if older and store_of(other) == store and _wants_a_head(other):
            return other
    return None


def _has_stopped(head: Pod) -> bool:
    return head.dead or bool(head.deleted_at and head.ray and head.ray.terminated)


def _wants_a_head(cluster: RayCluster) -> bool:
    stopped = cluster.deleted_at or cluster.spec.suspend or cluster.holds("RayClusterSuspended")
    spent = cluster.head_restart_disabled and cluster.provisioned
    return cluster.usable and not (stopped or spent or cluster.spec.managed_elsewhere)
