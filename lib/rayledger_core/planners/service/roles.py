"""Which of a service's clusters is which. It is read from Kubernetes each time, so it survives any loss of ours."""

from dataclasses import dataclass, replace
from typing import Self

from pydantic import ValidationError

from rayledger_core.builders.recipes import BUILT_FROM
from rayledger_core.ray import labels, names, specs
from rayledger_core.ray.keyed_digests import comparable
from rayledger_core.state import KubeObject, View
from rayledger_proto.base import Model

PROMOTED_AT = "rayledger.io/promoted-at"
RETIRE_AT = "rayledger.io/retire-at"


class Revision(Model):
    """What the service's spec said when it was last applied to a cluster.

    The cluster's own spec cannot tell: admission webhooks and the autoscaler change it.
    """

    base: str
    groups: tuple[tuple[str, str], ...]
    soft: str
    replicas: dict[str, int]
    annotations: dict[str, str]

    @classmethod
    def of(cls, obj: KubeObject) -> Self:
        spec, prints = specs.cluster_spec(obj.body), obj.fingerprints
        groups = specs.groups(spec)
        passed_on = (labels.DISRUPTION_BUDGET, labels.ROLLING_UPDATE)
        return cls(
            base=prints.get("base", ""),
            groups=tuple((group.name, prints.get(f"group/{group.name}", "")) for group in groups),
            soft=prints.get("soft", ""),
            replicas={} if specs.autoscaling(spec) else {group.name: group.replicas for group in groups},
            annotations={key: obj.annotations[key] for key in passed_on if key in obj.annotations},
        )

    @classmethod
    def recorded_on(cls, cluster: KubeObject) -> Self | None:
        """None also if its digests were keyed before they were stored, and so cannot be compared."""
        try:
            recorded = cls.model_validate_json(cluster.annotations.get(BUILT_FROM, ""))
        except ValidationError:
            return None
        return recorded if comparable(recorded.base, cluster.fingerprints.get("base", recorded.base)) else None

    def can_become(self, wanted: Self) -> bool:
        """Whether the difference, if any, can be applied to a running cluster. Groups can only be appended."""
        return self.base == wanted.base and self.groups == wanted.groups[: len(self.groups)]


@dataclass(frozen=True)
class Rollout:
    active: KubeObject | None
    pending: KubeObject | None
    others: tuple[KubeObject, ...]

    @property
    def in_use(self) -> list[KubeObject]:
        return [cluster for cluster in (self.active, self.pending) if cluster]

    def without_pending(self) -> Self:
        return replace(self, pending=None, others=(*self.others, *filter(None, [self.pending])))

    def abandon(self) -> Self:
        return replace(self, active=None, pending=None, others=(*self.others, *self.in_use))


def selected_by(service: KubeObject | None) -> str:
    return specs.string(service.spec, "selector", labels.CLUSTER) if service else ""


def named_pending(service: KubeObject) -> str:
    """KubeRay names the new cluster a moment before it creates it."""
    return specs.string(service.status, "pendingServiceStatus", "rayClusterName")


def serve_service(view: View, service: KubeObject) -> KubeObject | None:
    found = view.objects.named("Service", service.ref.namespace, names.serve_service(service.body))
    return found if found and view.objects.parent(found) is service else None


def cast(view: View, service: KubeObject) -> Rollout:
    clusters = [cluster for cluster in view.objects.children(service, "RayCluster") if not cluster.deleted_at]
    clusters.sort(key=lambda cluster: cluster.created, reverse=True)
    by_name = {cluster.name: cluster for cluster in clusters}
    staying = [cluster for cluster in clusters if RETIRE_AT not in cluster.annotations]
    promoted = [cluster for cluster in staying if PROMOTED_AT in cluster.annotations]
    # Where traffic goes is the truth. The rest is for when that Service is gone.
    active = (
        by_name.get(selected_by(serve_service(view, service)))
        or by_name.get(specs.string(service.status, "activeServiceStatus", "rayClusterName"))
        or max(promoted, key=lambda cluster: cluster.annotations[PROMOTED_AT], default=None)
    )
    candidates = (
        cluster
        for cluster in staying
        if cluster is not active
        and (active is None or cluster.created >= active.created)
        and (BUILT_FROM in cluster.annotations or cluster.name == named_pending(service) or active is None)
    )
    pending = next(candidates, None)
    return Rollout(active, pending, tuple(cluster for cluster in clusters if cluster not in (active, pending)))
