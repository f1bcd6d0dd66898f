"""The objects that a RayCluster owns, other than its pods and the Secret that holds its last valid spec."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rayledger_core.builders import auth, autoscaler, budget, ingress, services
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy


@dataclass(frozen=True)
class ClusterChild:
    build: Callable[[Json, Policy], Sequence[Json | None]]
    """Takes the RayCluster. None stands for an object that its spec does not ask for."""
    before_pods: bool = False
    """Created ahead of the head pod, and never updated. The others are kept up to date in every reconcile pass."""
    prunes: str = ""
    """The kind whose objects are deleted once `build` no longer returns them."""


CLUSTER_CHILDREN = (
    ClusterChild(lambda cluster, _: [auth.token_secret(cluster)], before_pods=True),
    ClusterChild(lambda cluster, _: autoscaler.autoscaler_rbac(cluster), before_pods=True),
    # Services are not pruned, because running pods may still use an old name.
    ClusterChild(services.cluster_services),
    ClusterChild(lambda cluster, policy: [ingress.cluster_ingress(cluster, policy)], prunes="Ingress"),
    ClusterChild(lambda cluster, _: [budget.serving_budget(cluster)], prunes="PodDisruptionBudget"),
)
PRUNED_KINDS = tuple(child.prunes for child in CLUSTER_CHILDREN if child.prunes)


def prerequisites(cluster: Json, policy: Policy) -> list[Json]:
    """The children that must exist before the head starts."""
    return _build(cluster, policy, before_pods=True)


def cluster_children(cluster: Json, policy: Policy) -> list[Json]:
    """The children that are kept up to date."""
    return _build(cluster, policy, before_pods=False)


def _build(cluster: Json, policy: Policy, *, before_pods: bool) -> list[Json]:
    rows = (child for child in CLUSTER_CHILDREN if child.before_pods == before_pods)
    return [obj for child in rows for obj in child.build(cluster, policy) if obj]
