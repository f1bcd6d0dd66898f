"""Which of a RayService's clusters takes the traffic, which is next, and which are on their way out.

It is derived from Kubernetes objects alone, so it survives any loss of our own state, and holds beside KubeRay too.
"""

from dataclasses import dataclass, replace
from typing import Self, TypeVar

from pydantic import ValidationError

from rayledger_core.ray import labels, names
from rayledger_core.ray.keyed_digests import comparable
from rayledger_core.state.cache import Cache
from rayledger_core.state.objects import (
    EndpointSlice,
    Gateway,
    HTTPRoute,
    KubeObject,
    RayCluster,
    RayObject,
    RayService,
    Service,
)
from rayledger_proto.base import Model

T = TypeVar("T", bound=KubeObject)


class BuiltFrom(Model):
    """What the service's spec said when it was last applied to a cluster. It is kept in an annotation there.

    The cluster's own spec cannot tell, because admission webhooks and the autoscaler change it.
    """

    base: str
    groups: tuple[tuple[str, str], ...]
    soft: str
    replicas: dict[str, int]
    annotations: dict[str, str]

    @classmethod
    def of(cls, obj: RayObject) -> Self:
        spec, hashes = obj.cluster_spec, obj.fingerprints
        return cls(
            base=hashes.get("base", ""),
            groups=tuple((group.name, hashes.get(f"group/{group.name}", "")) for group in spec.groups),
            soft=hashes.get("soft", ""),
            replicas={} if spec.autoscaling else {group.name: group.replicas for group in spec.groups},
            annotations=cls.passed_on_by(obj),
        )

    @staticmethod
    def passed_on_by(obj: RayObject) -> dict[str, str]:
        return {key: obj.annotations[key] for key in labels.PASSED_TO_CLUSTERS if key in obj.annotations}

    @classmethod
    def recorded_on(cls, cluster: RayCluster) -> Self | None:
        """None also if its digests were keyed before they were stored, and so cannot be compared."""
        try:
            recorded = cls.model_validate_json(cluster.annotations.get(labels.BUILT_FROM, ""))
        except ValidationError:
            return None
        return recorded if comparable(recorded.base, cluster.fingerprints.get("base", recorded.base)) else None

    def same_but_for_size(self, other: Self) -> bool:
        return (self.base, self.groups, self.soft) == (other.base, other.groups, other.soft)

    def can_become(self, wanted: Self) -> bool:
        """Whether the difference, if any, can be applied to a running cluster. Groups can only be appended."""
        return self.base == wanted.base and self.groups == wanted.groups[: len(self.groups)]


@dataclass(frozen=True)
class Rollout:
    """A cluster that is being deleted has none of these roles."""

    active: RayCluster | None
    """The cluster that takes the traffic."""
    pending: RayCluster | None
    """The cluster that will take it once its applications run."""
    retiring: tuple[RayCluster, ...]
    """The others, newest first: replaced, or given up before they served."""
    active_name: str
    """That of `active`, or else of the cluster that had the traffic and is gone. Empty if none has ever served."""
    serve_service: Service | None
    """The Service with the name that clients call, even if it belongs to something else."""
    own_serve_services: tuple[Service, ...]
    """Those that belong to the RayService. There are two for a moment when the spec renames it."""
    served_pods: set[str]
    """The pods that are ready behind those."""
    route: HTTPRoute | None
    gateway: Gateway | None
    """The one that the RayService owns. A shared Gateway is not recorded."""
    cluster_services: dict[str, Service]
    """By cluster name, the Services that a route sends to."""
    cluster_endpoints: dict[str, set[str]]
    """By cluster name, the pods that are ready behind each of those."""
    shares: dict[str, int]
    """By cluster name, the percentage of the traffic that it is meant to get. The cluster may be gone.

    The route's spec says so, whether or not the Gateway follows it yet. With no route in sight, the status does.
    """

    @classmethod
    def of(cls, objects: Cache, service: RayService) -> Self:
        name = names.serve_service(service.body)
        named = objects.named(Service, service.namespace, name)
        own = [each for each in objects.children(service, Service) if each is named or labels.SERVE in each.labels]
        selected = named.selected_cluster if named else ""
        clusters = [cluster for cluster in objects.children(service, RayCluster) if not cluster.deleted_at]
        clusters.sort(key=lambda cluster: cluster.created, reverse=True)
        route = _owned(objects, service, HTTPRoute, names.http_route(service.name))
        weights = route.weights([each.name for each in objects.children(service, RayCluster)]) if route else {}
        decides = named is not None and named in own and not _is_left_behind(service, clusters, named)
        active = _active(service, clusters, selected if decides else "")
        pending = _pending(service, clusters, active)
        fronts = {
            cluster.name: front
            for cluster in (clusters if route or service.spec.incremental else ())
            if (front := _owned(objects, cluster, Service, names.cluster_serve_service(cluster.name)))
        }
        endpoints = {name: _ready_pods(objects, front) for name, front in fronts.items()}
        shares = _percentages(weights) if route else _reported_shares(service, active)
        return cls(
            active=active,
            pending=pending,
            retiring=tuple(cluster for cluster in clusters if cluster not in (active, pending)),
            active_name=active.name if active else service.status.reported_active.cluster_name or selected,
            serve_service=named,
            own_serve_services=tuple(own),
            served_pods=_ready_pods(objects, *own),
            route=route,
            gateway=_owned(objects, service, Gateway, names.gateway(service.name)),
            cluster_services=fronts,
            cluster_endpoints=endpoints,
            shares=shares,
        )

    @property
    def routed_pods(self) -> set[str]:
        """The pods that are ready behind the clusters' own Services that have a share of the traffic."""
        return {pod for name, pods in self.cluster_endpoints.items() if self.shares.get(name) for pod in pods}

    @property
    def ready_endpoints(self) -> int:
        return len(self.served_pods | self.routed_pods)

    def share(self, cluster: RayCluster | None) -> int:
        return self.shares.get(cluster.name, 0) if cluster else 0

    def ready_endpoints_of(self, cluster: RayCluster) -> int:
        """Behind its own Service, which it has only for an incremental upgrade."""
        return len(self.cluster_endpoints.get(cluster.name, ()))

    @property
    def own_serve_service(self) -> Service | None:
        """`serve_service`, unless it belongs to something else."""
        return self.serve_service if self.serve_service in self.own_serve_services else None

    @property
    def in_use(self) -> list[RayCluster]:
        return [cluster for cluster in (self.active, self.pending) if cluster]

    def without_pending(self) -> Self:
        """What it becomes when the pending cluster is given up."""
        return replace(self, pending=None, retiring=(*self.retiring, *filter(None, [self.pending])))

    def with_pending(self, cluster: RayCluster) -> Self:
        """What it becomes when that cluster is next, even if it was retiring."""
        others = tuple(each for each in self.without_pending().retiring if each is not cluster)
        return replace(self, pending=cluster, retiring=others)

    def abandon(self) -> Self:
        """What it becomes when every cluster is given up."""
        return replace(self, active=None, pending=None, retiring=(*self.retiring, *self.in_use))


def _owned(objects: Cache, owner: KubeObject, kind: type[T], name: str) -> T | None:
    found = objects.named(kind, owner.namespace, name)
    return found if found and objects.parent(found) is owner else None


def _ready_pods(objects: Cache, *fronts: Service) -> set[str]:
    return {pod for front in fronts for each in objects.children(front, EndpointSlice) for pod in each.ready_pods}


def _percentages(weights: dict[str, int]) -> dict[str, int]:
    """Ours and KubeRay's add up to 100, but a person's need not. Any weight above 0 stays above 0."""
    total = sum(weights.values())
    return {name: max(1, round(100 * weight / total)) if weight else 0 for name, weight in weights.items()}


def _reported_shares(service: RayService, active: RayCluster | None) -> dict[str, int]:
    reports = (service.status.reported_active, service.status.reported_pending) if service.spec.incremental else ()
    shares = {each.cluster_name: each.traffic_routed_percent or 0 for each in reports if each.cluster_name}
    return shares if sum(shares.values()) == 100 else {active.name: 100} if active else {}


def _is_left_behind(service: RayService, newest_first: list[RayCluster], front: Service) -> bool:
    """KubeRay stops switching the serve Service once the strategy is incremental, so it may select an old cluster."""
    reported, selected = service.status.reported_active.cluster_name, front.selected_cluster
    order = [cluster.name for cluster in newest_first if cluster.name in (selected, reported)]
    return service.spec.incremental and front.manager == labels.KUBERAY_MANAGER and order == [reported, selected]


def _active(service: RayService, clusters: list[RayCluster], selected: str) -> RayCluster | None:
    """The serve Service's selector decides. The status trails it, so it counts only when that is of no use."""
    by_name = {cluster.name: cluster for cluster in clusters}
    promoted = (each for each in clusters if labels.PROMOTED_AT in each.annotations and not _has_deadline(each))
    return (
        by_name.get(selected)
        or by_name.get(service.status.reported_active.cluster_name)
        or max(promoted, key=lambda cluster: cluster.annotations[labels.PROMOTED_AT], default=None)
    )


def _pending(service: RayService, newest_first: list[RayCluster], active: RayCluster | None) -> RayCluster | None:
    """Ours carry their revision. One of KubeRay's is known only by the status."""
    others = [cluster for cluster in newest_first if cluster is not active and not _has_deadline(cluster)]
    # One that an incremental rollback has called back is older than the active one.
    if sharing := next((cluster for cluster in others if labels.TRAFFIC in cluster.annotations), None):
        return sharing
    for cluster in others:
        meant = labels.BUILT_FROM in cluster.annotations or cluster.name == service.status.reported_pending.cluster_name
        if active is None or (meant and cluster.created >= active.created):
            return cluster
    return None


def _has_deadline(cluster: RayCluster) -> bool:
    return labels.RETIRE_AT in cluster.annotations
