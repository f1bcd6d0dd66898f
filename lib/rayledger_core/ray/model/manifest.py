"""A whole Ray object of any kind: its embedded specs, and the settings that annotations and labels carry."""

from functools import cached_property

from rayledger_core.kube import nested
from rayledger_core.ray import labels
from rayledger_core.ray.kinds import RAY_KINDS
from rayledger_core.ray.model.cluster import ClusterSpec
from rayledger_core.ray.model.job import JobSpec
from rayledger_proto.base import Json


class RayManifest:
    def __init__(self, body: Json) -> None:
        self.body = body
        self.kind = nested.string(body, "kind")

    def annotation(self, key: str) -> str:
        return nested.annotation(self.body, key)

    @cached_property
    def cluster_spec(self) -> ClusterSpec:
        """The spec of a RayCluster, or the one that another kind gives its clusters."""
        kind = RAY_KINDS.get(self.kind, RAY_KINDS["RayCluster"])
        return ClusterSpec.at(self.body, *kind.cluster_spec_path)

    @cached_property
    def job_spec(self) -> JobSpec:
        """Empty for a kind that runs no job."""
        kind = RAY_KINDS.get(self.kind)
        return JobSpec.at(self.body, *kind.job_spec_path) if kind and kind.job_spec_path else JobSpec()

    @property
    def creator_kind(self) -> str:
        """The kind that created this RayCluster, or `RayCluster` for one that stands alone."""
        kind = nested.string(self.body, "metadata", "labels", labels.ORIGIN_KIND)
        return kind if kind in RAY_KINDS else "RayCluster"

    @property
    def fault_tolerant(self) -> bool:
        """Whether the operator gives GCS a store that outlasts the head: Redis, or a volume."""
        has_options = isinstance(self.cluster_spec.get("gcsFaultToleranceOptions"), dict)
        return has_options or self.annotation(labels.FT_ENABLED).lower() == "true"

    @property
    def uses_redis(self) -> bool:
        return self.fault_tolerant and self.cluster_spec.gcs_volume is None

    @property
    def keeps_gcs_state(self) -> bool:
        """Whether GCS has any store that outlasts the head, including one that was set up by hand."""
        return self.fault_tolerant or "RAY_REDIS_ADDRESS" in self.cluster_spec.head.ray_container.env

    @property
    def overwrites_command(self) -> bool:
        return self.annotation(labels.OVERWRITE_COMMAND).lower() == "true"

    @property
    def serve_service_enabled(self) -> bool:
        return self.annotation(labels.ENABLE_SERVE_SERVICE) == "true"

    @property
    def head_restart_disabled(self) -> bool:
        return self.annotation(labels.DISABLE_HEAD_RESTART) == "true"

    @property
    def rolling_update(self) -> str:
        """How many workers may be replaced at once, as a number or a percentage. Empty if none may."""
        return self.annotation(labels.ROLLING_UPDATE)
