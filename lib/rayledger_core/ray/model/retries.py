"""How often a RayJob is retried after each cause of failure, and on which cluster."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Self, get_args

from rayledger_core.kube import nested
from rayledger_core.ray.model.job import JobSpec
from rayledger_proto.base import Json

BACKOFF_LIMITS = "rayledger.io/backoff-limits"
CLUSTER_STRATEGY = "rayledger.io/retry-cluster-strategy"
"""Stands for `spec.retryRayClusterStrategy`, which KubeRay's CRD drops."""
SUBMITTER_RESTARTS = "rayledger.io/submitter-restarts"
REUSE = "ReuseRayCluster"
STRATEGIES = ("RecreateRayCluster", REUSE)

FailureCause = Literal["platform", "memory", "user", "unknown"]
CAUSES: tuple[FailureCause, ...] = get_args(FailureCause)
COUNT = re.compile(r"[0-9]{1,6}")


def parse_limits(text: str) -> dict[FailureCause, int]:
    """Reads `platform=5, user=0`. Raises ValueError, whose text follows the annotation's name."""
    limits: dict[FailureCause, int] = {}
    for part in text.split(","):
        name, equals, count = (each.strip() for each in part.partition("="))
        cause = next((each for each in CAUSES if each == name), None)
        if not equals:
            raise ValueError("must be a list of CAUSE=COUNT, such as platform=5,user=0")
        if cause is None:
            raise ValueError(f"may name only the causes {', '.join(CAUSES[:-1])} and {CAUSES[-1]}")
        if cause in limits:
            raise ValueError(f"names {cause} twice")
        if not COUNT.fullmatch(count):
            raise ValueError(f"must give {cause} a count from 0 to 999999")
        limits[cause] = int(count)
    return limits


def submitter_restarts(job: Json) -> int:
    """How often a sidecar submitter may be restarted."""
    text = nested.annotation(job, SUBMITTER_RESTARTS)
    return int(text) if COUNT.fullmatch(text) else 0


@dataclass(frozen=True)
class RetryPolicy:
    """A cause with a limit of its own is counted apart. All other failures share `backoffLimit`."""

    backoff_limit: int = 0
    limits: Mapping[FailureCause, int] = field(default_factory=dict)
    reuses_cluster: bool = False

    @classmethod
    def of(cls, job: Json, spec: JobSpec) -> Self:
        """For a valid job."""
        text = nested.annotation(job, BACKOFF_LIMITS)
        strategy = spec.retry_cluster_strategy or nested.annotation(job, CLUSTER_STRATEGY)
        reuses = strategy == REUSE and spec.mode != "SidecarMode"
        return cls(spec.backoff_limit, parse_limits(text) if text else {}, reuses)

    def retries_left(self, cause: FailureCause, failed: int, counts: Mapping[FailureCause, int]) -> int:
        """For that cause, after `failed` failures, of which `counts` are those whose cause was recorded."""
        if cause in self.limits:
            left = self.limits[cause] - counts.get(cause, 0)
        else:
            left = self.backoff_limit - (failed - sum(counts.get(each, 0) for each in self.limits))
        # This holds even if the counts were lost.
        in_all = self.backoff_limit + sum(self.limits.values()) - failed
        return max(0, min(left, in_all))
