"""How much of its full size a RayService's cluster is to have. It is kept in an annotation of the cluster."""

from collections.abc import Mapping
from typing import Self

from pydantic import Field, ValidationError

from rayledger_core.ray import labels
from rayledger_core.ray.model import WorkerGroup
from rayledger_proto.base import Model, Time


class Capacity(Model):
    percent: int = Field(default=100, ge=0, le=100)
    """Serve's `target_capacity`. Each group's `minReplicas` is scaled by it too."""
    min_replicas: dict[str, int] = {}
    """By group, at full size."""
    raised_at: Time | None = None
    lowered_at: Time | None = None
    """One of the two is set, for the last change."""
    workers: int = 0
    """How many worker pods it had before it was first lowered."""
    shutdown_seconds: int | None = None
    """How long the replicas that a lower capacity stops may take to finish their requests."""

    @classmethod
    def among(cls, annotations: Mapping[str, str]) -> Self | None:
        try:
            return cls.model_validate_json(annotations.get(labels.CAPACITY, ""))
        except ValidationError:
            return None

    def least_replicas(self, group: WorkerGroup) -> int:
        """Rounded down, since the autoscaler adds what Serve needs. A group that is not listed is at full size."""
        return self.min_replicas.get(group.name, group.min_replicas) * self.percent // 100

    def annotation(self) -> dict[str, str]:
        return {labels.CAPACITY: self.model_dump_json(exclude_none=True)}
