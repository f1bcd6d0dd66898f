"""The objects of the view, indexed by UID, name, kind and owner."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TypeVar, overload

from rayledger_core.ray import labels
from rayledger_core.ray.kinds import RAY_KINDS
from rayledger_core.ray.model.gcs_volume import CLAIM
from rayledger_core.state.objects import KubeObject, Pod, RayCluster, RayJob, RayObject

T = TypeVar("T", bound=KubeObject)
Name = tuple[str, str, str]
"""Kind, namespace and name."""


def _name(obj: KubeObject) -> Name:
    return obj.kind, obj.namespace, obj.name


def _kind_name(kind: str | type[KubeObject]) -> str:
    return kind if isinstance(kind, str) else kind.__name__


def _owner_key(obj: KubeObject) -> str | Name | None:
    """The owner's UID. An object with no owner, as after a restore from backup, belongs where its labels say."""
    if obj.owner_uid:
        return obj.owner_uid
    origin, kind = obj.labels.get(labels.ORIGIN_NAME), obj.labels.get(labels.ORIGIN_KIND, "")
    if origin and kind in RAY_KINDS and kind != obj.kind:
        return kind, obj.namespace, origin
    cluster = obj.labels.get(labels.CLUSTER) or obj.labels.get(labels.HEADLESS_SERVICE)
    if cluster and obj.kind not in RAY_KINDS:
        return "RayCluster", obj.namespace, cluster
    return None


def _may_own(owner: KubeObject, obj: KubeObject) -> bool:
    """Anyone may write any UID into an object of theirs, so ownership ends at the namespace. Nodes have none."""
    return owner.namespace == obj.namespace or (obj.kind == "Event" and not owner.namespace)


class Cache:
    """Lists come sorted by name, so that nothing depends on the order in which objects arrived.

    A lookup takes a kind's class, such as `RayCluster`, and returns that type. A kind with no class goes by its name.
    """

    def __init__(self) -> None:
        self._by_uid: dict[str, KubeObject] = {}
        self._by_name: dict[Name, KubeObject] = {}
        self._by_kind: defaultdict[str, dict[str, KubeObject]] = defaultdict(dict)
        self._by_owner: dict[str | Name, dict[str, KubeObject]] = {}
        self._jobs_by_cluster: dict[Name, dict[str, RayJob]] = {}
        self._pods_by_cluster: dict[Name, dict[str, Pod]] = {}
        self._by_gcs_claim: dict[Name, dict[str, Pod | RayCluster]] = {}

    def __iter__(self) -> Iterator[KubeObject]:
        return iter(self._by_uid.values())

    def put(self, obj: KubeObject) -> None:
        self.remove(obj.uid)
        self._by_uid[obj.uid] = self._by_name[_name(obj)] = self._by_kind[obj.kind][obj.uid] = obj
        for index, key in self._index_keys(obj):
            index.setdefault(key, {})[obj.uid] = obj

    def remove(self, uid: str) -> None:
        if (obj := self._by_uid.pop(uid, None)) is None:
            return
        del self._by_kind[obj.kind][uid]
        if self._by_name.get(_name(obj)) is obj:
            del self._by_name[_name(obj)]
        for index, key in self._index_keys(obj):
            del index[key][uid]
            if not index[key]:
                del index[key]

    def _index_keys(self, obj: KubeObject) -> Iterator[tuple[dict[Any, dict[str, Any]], str | Name]]:
        if owner := _owner_key(obj):
            yield self._by_owner, owner
        # These go by the cluster's name, since a RayJob's status has no more than that.
        if isinstance(obj, RayJob) and obj.status.cluster_name:
            yield self._jobs_by_cluster, ("RayCluster", obj.namespace, obj.status.cluster_name)
        if isinstance(obj, Pod) and obj.owning_cluster:
            yield self._pods_by_cluster, ("RayCluster", obj.namespace, obj.owning_cluster)
        if isinstance(obj, Pod | RayCluster) and obj.gcs_store:
            yield self._by_gcs_claim, (CLAIM, obj.namespace, obj.gcs_store.claim)

    @overload
    def get(self, uid: str) -> KubeObject | None: ...
    @overload
    def get(self, uid: str, kind: type[T]) -> T | None: ...
    def get(self, uid: str, kind: type[KubeObject] = KubeObject) -> KubeObject | None:
        found = self._by_uid.get(uid)
        return found if isinstance(found, kind) else None

    @overload
    def named(self, kind: type[T], namespace: str, name: str) -> T | None: ...
    @overload
    def named(self, kind: str, namespace: str, name: str) -> KubeObject | None: ...
    def named(self, kind: str | type[KubeObject], namespace: str, name: str) -> KubeObject | None:
        return self._by_name.get((_kind_name(kind), namespace, name))

    @overload
    def of_kind(self, kind: type[T], /) -> list[T]: ...
    @overload
    def of_kind(self, *kinds: str) -> list[KubeObject]: ...
    def of_kind(self, *kinds: str | type[KubeObject]) -> list[Any]:
        return sorted((obj for kind in kinds for obj in self._by_kind[_kind_name(kind)].values()), key=_name)

    def ray_objects(self) -> list[RayObject]:
        return [obj for obj in self.of_kind(*RAY_KINDS) if isinstance(obj, RayObject)]

    @overload
    def parent(self, obj: KubeObject) -> KubeObject | None: ...
    @overload
    def parent(self, obj: KubeObject, kind: type[T]) -> T | None: ...
    def parent(self, obj: KubeObject, kind: type[KubeObject] = KubeObject) -> KubeObject | None:
        """The owner, if it is of that kind."""
        key = _owner_key(obj)
        found = None if key is None else self._by_uid.get(key) if isinstance(key, str) else self._by_name.get(key)
        return found if isinstance(found, kind) and _may_own(found, obj) else None

    def is_made_for(self, obj: KubeObject, owner: KubeObject) -> bool:
        """Users give their own objects a cluster's label too. One from a backup has the operator's labels as well."""
        marked = obj.owner_uid or labels.ORIGIN_NAME in obj.labels or labels.APP.items() <= obj.labels.items()
        return bool(marked) and self.parent(obj) is owner

    def owner_chain(self, obj: KubeObject) -> list[KubeObject]:
        """The object and its ancestors, the topmost last."""
        chain = [obj]
        while (parent := self.parent(chain[-1])) and parent not in chain:
            chain.append(parent)
        return chain

    def paused_by(self, obj: KubeObject) -> KubeObject | None:
        """The object itself, an ancestor or its namespace, if one is paused."""
        scopes = (*self.owner_chain(obj), self.named("Namespace", "", obj.namespace))
        return next((each for each in scopes if each and each.annotations.get(labels.PAUSED) == "true"), None)

    @overload
    def children(self, owner: KubeObject, kind: type[T]) -> list[T]: ...
    @overload
    def children(self, owner: KubeObject, kind: str) -> list[KubeObject]: ...
    def children(self, owner: KubeObject, kind: str | type[KubeObject]) -> list[Any]:
        wanted = _kind_name(kind)
        owned = (obj for key in (owner.uid, _name(owner)) for obj in self._by_owner.get(key, {}).values())
        return sorted((obj for obj in owned if obj.kind == wanted and _may_own(owner, obj)), key=_name)

    def orphaned_pods(self, namespace: str, cluster: str) -> list[Pod]:
        """The pods that a cluster of this name has left for the garbage collector, if it is gone."""
        return sorted(self._pods_by_cluster.get(("RayCluster", namespace, cluster), {}).values(), key=_name)

    def on_gcs_claim(self, namespace: str, claim: str) -> list[Pod | RayCluster]:
        """The heads that keep GCS's state on this claim, and then the clusters whose spec does."""
        return sorted(self._by_gcs_claim.get((CLAIM, namespace, claim), {}).values(), key=_name)

    def cluster_of(self, job: KubeObject) -> RayCluster | None:
        """The cluster that a RayJob runs on, which need not be its own."""
        return self.named(RayCluster, job.namespace, job.status.cluster_name) if isinstance(job, RayJob) else None

    def jobs_on(self, obj: KubeObject) -> set[str]:
        """UIDs of the RayJobs that run on this cluster, or on the cluster of this pod."""
        name = obj.name if obj.kind == "RayCluster" else obj.labels.get(labels.CLUSTER, "")
        return set(self._jobs_by_cluster.get(("RayCluster", obj.namespace, name), ()))

    def pods(self, cluster: KubeObject) -> list[Pod]:
        """A cluster's head and worker pods, terminating ones included."""
        return [pod for pod in self.children(cluster, Pod) if pod.is_head or pod.is_worker]

    def head(self, cluster: KubeObject) -> Pod | None:
        """The head that runs or is starting, if there is exactly one."""
        heads = [pod for pod in self.pods(cluster) if pod.is_head and not pod.deleted_at and not pod.dead]
        return heads[0] if len(heads) == 1 else None
