"""Judges a release by its pods, its apps, its replicas and what its callers get. See docs/rollback.md."""

from dataclasses import dataclass
from datetime import datetime

from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.planners.service.analysis import apps, passing, pods, requests
from rayledger_core.planners.service.analysis.baselines import baseline, is_baseline_due
from rayledger_core.planners.service.analysis.candidate import Candidate
from rayledger_core.planners.service.analysis.counts import all_requests
from rayledger_core.ray.requests import EXPORT_LAG, failed_of
from rayledger_core.state import RayCluster, RayService
from rayledger_core.state.release_failures import Failure, RequestCounts
from rayledger_core.state.revisions import Revision
from rayledger_core.state.rollout import Rollout
from rayledger_core.state.serve import FAILED

__all__ = ["Analysis", "analyze", "analyze_ended", "baseline", "is_baseline_due"]


@dataclass(frozen=True)
class Analysis:
    failure: Failure | None = None
    passed: bool = False
    """Whether the results of its requests are in and are no worse, or it is known to have no traffic."""
    requests: RequestCounts | None = None
    waiting: str = ""
    """Why it has neither passed nor failed, as a clause that does not change with time."""

    unexplained: Failure | None = None
    """Most requests fail, and nothing shows whether they did before. It neither passes nor is rolled back."""
    down: bool = False
    """Whether it waits while Ray says that one of its apps has failed. No time limit passes it then."""

    @property
    def so_far(self) -> str:
        """To end the message of a wait with, which is where `rollout status` gets a release's figures from."""
        counts = self.requests
        return f" (so far, {failed_of(counts.failed, counts.total)})" if counts and counts.total else ""


def analyze(
    plan: PlanBuilder[RayService], rollout: Rollout, revision: Revision, cluster: RayCluster, since: datetime
) -> Analysis:
    """`cluster` is the one that is to run the revision. `passed` counts only the requests after `since`."""
    candidate = Candidate(plan, rollout, revision, cluster)
    counted = all_requests(each for each in candidate.records if each.period.until > revision.started_at)
    if failure := pods.failure(candidate) or apps.failure(candidate) or requests.failure(candidate):
        return Analysis(failure=failure, requests=counted)
    if cluster is rollout.active and (unexplained := requests.unexplained(candidate)):
        waiting = f"{unexplained.what}, and nothing shows that they did better before"
        return Analysis(requests=counted, waiting=waiting, unexplained=unexplained)
    waiting = passing.obstacle(candidate, since)
    down = bool(waiting) and any(app.status in FAILED for app in candidate.apps.values())
    return Analysis(passed=not waiting, requests=counted, waiting=waiting, down=down)


def analyze_ended(plan: PlanBuilder[RayService], revision: Revision) -> Analysis:
    """Its requests from `serving_at` to `ended_at`. Some of their figures arrive only after the next release began."""
    if revision.serving_at is None or revision.ended_at is None:
        return Analysis()
    start, end = revision.serving_at, revision.ended_at + EXPORT_LAG
    records = [each for each in plan.view.history.of(plan.owner.uid).requests if start < each.period.until <= end]
    return Analysis(failure=requests.failure_of_ended(plan, revision, records), requests=all_requests(records))
