"""Judges a release by its apps, its replicas and what its callers get."""

from dataclasses import dataclass
from datetime import datetime

from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.state import RayCluster, RayService
from rayledger_core.state.release_failures import Baseline, Failure, RequestCounts
from rayledger_core.state.revisions import Revision
from rayledger_core.state.rollout import Rollout


@dataclass(frozen=True)
class Analysis:
    failure: Failure | None = None
    passed: bool = False
    """Whether the results of its requests are in and are no worse, or it is known to have no traffic."""
    requests: RequestCounts | None = None


def baseline(plan: PlanBuilder[RayService], rollout: Rollout) -> Baseline:
    """Called as a release begins, before anything is changed."""
    return Baseline()


def analyze(
    plan: PlanBuilder[RayService], rollout: Rollout, revision: Revision, cluster: RayCluster, since: datetime
) -> Analysis:
    """`cluster` is the one that is to run the revision. `passed` counts only the requests after `since`."""
    return Analysis()


def analyze_ended(plan: PlanBuilder[RayService], revision: Revision) -> Analysis:
    """Its requests from `serving_at` to `ended_at`. Some of their figures arrive only after the next release began."""
    return Analysis()
