"""Who has a cluster's RocksDB store, for the planner and the rules alike."""

from rayledger_core.ray.model.gcs_volume import CLAIM, GcsStore
from rayledger_core.state.cache import Cache
from rayledger_core.state.objects import KubeObject, Pod, RayCluster


def concerned(objects: Cache, changed: KubeObject) -> list[Pod | RayCluster]:
    """Those that may be waiting for this claim, head or cluster, although they do not own it."""
    claims = {changed.name} if changed.kind == CLAIM else set()
    for version in (objects.get(changed.uid), changed):
        if isinstance(version, Pod | RayCluster) and version.gcs_store:
            claims.add(version.gcs_store.claim)
    return [user for claim in claims for user in objects.on_gcs_claim(changed.namespace, claim)]


def other_user(objects: Cache, cluster: RayCluster, store: GcsStore) -> KubeObject | None:
    """Another cluster's head that may write to this store, or else an older cluster that will start one.

    A head counts until Ray has ended in it, even if its cluster is gone. Going by age keeps two clusters that both
    lack a head from starting one each.
    """
    for user in objects.on_gcs_claim(cluster.namespace, store.claim):
        if user.gcs_store == store and _comes_first(objects, user, cluster):
            return user
    return None


def _comes_first(objects: Cache, user: Pod | RayCluster, cluster: RayCluster) -> bool:
    if isinstance(user, Pod):
        return objects.parent(user) is not cluster and not _has_stopped(user)
    return (user.created, user.name) < (cluster.created, cluster.name) and _wants_a_head(user)


def _has_stopped(head: Pod) -> bool:
    return head.dead or bool(head.deleted_at and head.ray and head.ray.terminated)


def _wants_a_head(cluster: RayCluster) -> bool:
    stopped = cluster.deleted_at or cluster.spec.suspend or cluster.holds("RayClusterSuspended")
    spent = cluster.head_restart_disabled and cluster.provisioned
    return cluster.usable and not (stopped or spent or cluster.spec.managed_elsewhere)
