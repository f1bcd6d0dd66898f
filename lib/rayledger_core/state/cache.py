"""The objects of the view, and who belongs to whom."""

from collections import defaultdict
from collections.abc import Iterator

from rayledger_core.ray import labels, specs
from rayledger_core.state.objects import OWNER_KINDS, KubeObject, Pod

Name = tuple[str, str, str]


def _name(obj: KubeObject) -> Name:
    return obj.ref.kind, obj.ref.namespace, obj.name


def _link(obj: KubeObject) -> str | Name | None:
    """The owner's UID. An object with no owner, as after a restore from backup, belongs where its labels say."""
    if obj.owner_uid:
        return obj.owner_uid
    origin, kind = obj.labels.get(labels.ORIGIN_NAME), obj.labels.get(labels.ORIGIN_KIND)
    if origin and kind in OWNER_KINDS and kind != obj.ref.kind:
        return kind, obj.ref.namespace, origin
    cluster = obj.labels.get(labels.CLUSTER) or obj.labels.get(labels.HEADLESS_SERVICE)
    if cluster and obj.ref.kind not in OWNER_KINDS:
        return "RayCluster", obj.ref.namespace, cluster
    return None


def _may_own(owner: KubeObject, obj: KubeObject) -> bool:
    """Anyone may write any UID into an object of theirs. A node's Events do lie in some namespace."""
    return owner.ref.namespace == obj.ref.namespace or (obj.ref.kind == "Event" and not owner.ref.namespace)


def _host(obj: KubeObject) -> Name | None:
    """The cluster that a RayJob runs on, which need not be its own, nor exist."""
    name = specs.string(obj.status, "rayClusterName") if obj.ref.kind == "RayJob" else ""
    return ("RayCluster", obj.ref.namespace, name) if name else None


def _cluster(obj: KubeObject) -> Name | None:
    """The cluster that owns a pod. It goes by name, since a RayJob's status has no more than that."""
    name = obj.owning_cluster if isinstance(obj, Pod) else ""
    return ("RayCluster", obj.ref.namespace, name) if name else None


def _discard(table: dict[Name, set[str]], name: Name | None, uid: str) -> None:
    if name:
        table[name].discard(uid)
        if not table[name]:
            del table[name]


class Cache:
    """Lists come sorted by name, so that nothing depends on the order in which objects arrived."""

    def __init__(self) -> None:
        self._by_uid: dict[str, KubeObject] = {}
        self._by_name: dict[Name, KubeObject] = {}
        self._by_kind: defaultdict[str, dict[str, KubeObject]] = defaultdict(dict)
        self._by_link: dict[str | Name, dict[str, KubeObject]] = {}
        self._guests: dict[Name, set[str]] = {}
        self._pods: dict[Name, set[str]] = {}

    def __iter__(self) -> Iterator[KubeObject]:
        return iter(self._by_uid.values())

    def put(self, obj: KubeObject) -> None:
        self.remove(obj.uid)
        self._by_uid[obj.uid] = self._by_name[_name(obj)] = self._by_kind[obj.ref.kind][obj.uid] = obj
        if link := _link(obj):
            self._by_link.setdefault(link, {})[obj.uid] = obj
        if host := _host(obj):
            self._guests.setdefault(host, set()).add(obj.uid)
        if cluster := _cluster(obj):
            self._pods.setdefault(cluster, set()).add(obj.uid)

    def remove(self, uid: str) -> None:
        if (obj := self._by_uid.pop(uid, None)) is None:
            return
        del self._by_kind[obj.ref.kind][uid]
        if self._by_name.get(_name(obj)) is obj:
            del self._by_name[_name(obj)]
        if link := _link(obj):
            del self._by_link[link][uid]
            if not self._by_link[link]:
                del self._by_link[link]
        _discard(self._guests, _host(obj), uid)
        _discard(self._pods, _cluster(obj), uid)

    def get(self, uid: str) -> KubeObject | None:
        return self._by_uid.get(uid)

    def named(self, kind: str, namespace: str, name: str) -> KubeObject | None:
        return self._by_name.get((kind, namespace, name))

    def of_kind(self, *kinds: str) -> list[KubeObject]:
        return sorted((obj for kind in kinds for obj in self._by_kind[kind].values()), key=_name)

    def parent(self, obj: KubeObject) -> KubeObject | None:
        link = _link(obj)
        found = None if link is None else self._by_uid.get(link) if isinstance(link, str) else self._by_name.get(link)
        return found if found and _may_own(found, obj) else None

    def owner_chain(self, obj: KubeObject) -> list[KubeObject]:
        """The object and its ancestors, the topmost last."""
        line = [obj]
        while (parent := self.parent(line[-1])) and parent not in line:
            line.append(parent)
        return line

    def children(self, owner: KubeObject, kind: str) -> list[KubeObject]:
        linked = (obj for link in (owner.uid, _name(owner)) for obj in self._by_link.get(link, {}).values())
        return sorted((obj for obj in linked if obj.ref.kind == kind and _may_own(owner, obj)), key=_name)

    def orphaned_pods(self, namespace: str, cluster: str) -> list[KubeObject]:
        """The pods that a cluster of this name has left for the garbage collector, if it is gone."""
        uids = self._pods.get(("RayCluster", namespace, cluster), ())
        return sorted((self._by_uid[uid] for uid in uids), key=_name)

    def cluster_of(self, job: KubeObject) -> KubeObject | None:
        """The cluster that a RayJob runs on."""
        name = _host(job)
        return self._by_name.get(name) if name else None

    def jobs_on(self, obj: KubeObject) -> set[str]:
        """UIDs of the RayJobs that run on this cluster, or on the cluster of this pod."""
        name = obj.name if obj.ref.kind == "RayCluster" else obj.labels.get(labels.CLUSTER, "")
        return self._guests.get(("RayCluster", obj.ref.namespace, name), set())

    def pods(self, cluster: KubeObject) -> list[Pod]:
        """A cluster's head and worker pods, terminating ones included."""
        pods = self.children(cluster, "Pod")
        return [pod for pod in pods if isinstance(pod, Pod) and (pod.is_head or pod.is_worker)]

    def head(self, cluster: KubeObject) -> Pod | None:
        """The head that runs or is starting, if there is exactly one."""
        heads = [pod for pod in self.pods(cluster) if pod.is_head and not pod.deleted_at and not pod.dead]
        return heads[0] if len(heads) == 1 else None
