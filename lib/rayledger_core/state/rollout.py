"""Which of a RayService's clusters takes the traffic, which is next, and which are on their way out.

It is derived from Kubernetes objects alone, so it survives any loss of our own state, and holds beside KubeRay too.
"""

from dataclasses import dataclass, replace
from typing import Self

from pydantic import ValidationError

from rayledger_core.ray import labels, names
from rayledger_core.ray.keyed_digests import comparable
from rayledger_core.state.cache import Cache
from rayledger_core.state.objects import EndpointSlice, RayCluster, RayObject, RayService, Service
from rayledger_proto.base import Model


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
            annotations={key: obj.annotations[key] for key in labels.PASSED_TO_CLUSTERS if key in obj.annotations},
        )

    @classmethod
    def recorded_on(cls, cluster: RayCluster) -> Self | None:
        """None also if its digests were keyed before they were stored, and so cannot be compared."""
        try:
            recorded = cls.model_validate_json(cluster.annotations.get(labels.BUILT_FROM, ""))
        except ValidationError:
            return None
        return recorded if comparable(recorded.base, cluster.fingerprints.get("base", recorded.base)) else None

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
    ready_endpoints: int
    """How many pods are ready behind those."""

    @classmethod
    def of(cls, objects: Cache, service: RayService) -> Self:
        name = names.serve_service(service.body)
        named = objects.named(Service, service.namespace, name)
        own = [each for each in objects.children(service, Service) if each is named or labels.SERVE in each.labels]
        selected = named.selected_cluster if named else ""
        clusters = [cluster for cluster in objects.children(service, RayCluster) if not cluster.deleted_at]
        clusters.sort(key=lambda cluster: cluster.created, reverse=True)
        active = _active(service, clusters, selected if named in own else "")
        pending = _pending(service, clusters, active)
        slices = (each for front in own for each in objects.children(front, EndpointSlice))
        return cls(
            active=active,
            pending=pending,
            retiring=tuple(cluster for cluster in clusters if cluster not in (active, pending)),
            active_name=active.name if active else service.status.reported_active.cluster_name or selected,
            serve_service=named,
            own_serve_services=tuple(own),
            ready_endpoints=len({pod for each in slices for pod in each.ready_pods}),
        )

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

    def abandon(self) -> Self:
        """What it becomes when every cluster is given up."""
        return replace(self, active=None, pending=None, retiring=(*self.retiring, *self.in_use))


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
    for cluster in newest_first:
        if cluster is active or _has_deadline(cluster):
            continue
        meant = labels.BUILT_FROM in cluster.annotations or cluster.name == service.status.reported_pending.cluster_name
        if active is None or (meant and cluster.created >= active.created):
            return cluster
    return None


def _has_deadline(cluster: RayCluster) -> bool:
    return labels.RETIRE_AT in cluster.annotations
