"""The pending cluster's share of the traffic. It is kept in an annotation there, and the route is built from it."""

from datetime import timedelta
from typing import Self

from pydantic import Field, ValidationError

from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.planners.service import gateway
from rayledger_core.ray import labels
from rayledger_core.state import RayCluster, RayService
from rayledger_core.state.rollout import Rollout
from rayledger_proto.base import Model, Time

ROUTE_TIMEOUT = timedelta(seconds=30)


class Share(Model):
    percent: int = Field(ge=0, le=100)
    moved_at: Time | None = None
    routed_at: Time | None = None
    """When the Gateway was first seen to have accepted it. The step counts from then."""
    rollback: bool = False
    """Whether this cluster replaces one that has failed. It then does so even if the spec changes meanwhile."""

    @classmethod
    def of(cls, cluster: RayCluster, rollout: Rollout) -> Self:
        """An upgrade that KubeRay began has only the route."""
        try:
            return cls.model_validate_json(cluster.annotations.get(labels.TRAFFIC, ""))
        except ValidationError:
            return cls(percent=rollout.share(cluster))

    def is_routed(self, plan: PlanBuilder[RayService], rollout: Rollout) -> bool:
        """Whether the route has this share, and the Gateway has accepted that very version of it."""
        return self._is_written(rollout) and gateway.is_live(plan, rollout)

    def is_settled(self, plan: PlanBuilder[RayService], rollout: Rollout) -> bool:
        """Whether a rollback can go on. A controller that says nothing must not keep a failed release alive."""
        if rollout.route is None or self.is_routed(plan, rollout):
            return True
        return self._is_written(rollout) and (self.moved_at is None or plan.is_due(self.moved_at + ROUTE_TIMEOUT))

    def _is_written(self, rollout: Rollout) -> bool:
        return rollout.pending is not None and rollout.share(rollout.pending) == self.percent

    def annotation(self) -> dict[str, str]:
        return {labels.TRAFFIC: self.model_dump_json(exclude_defaults=True)}
