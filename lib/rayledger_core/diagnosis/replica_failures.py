"""Replicas that ran, failed and were replaced. Each takes seconds, so only a series of them is a fault."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.state.history.records import LostReplica, PastOutage, Timestamped

LONGEST_PAUSE = timedelta(minutes=10)
"""Between two failures of one series."""
SAME_TIME = timedelta(seconds=5)
"""Replicas that fail this close together have failed once."""
WITH_ITS_POD = timedelta(seconds=90)
QUIET_SECONDS = 300
QUIET_SECONDS_AFTER_EDIT = 60
REPLACEMENT_SECONDS = 120
"""An app that has had no replica for longer is failing to start one, which is another fault."""


@dataclass(frozen=True)
class FailureSeries:
    app: str
    deployment: str
    """Empty if it is not known."""
    failures: tuple[Timestamped, ...]
    outages: tuple[PastOutage, ...]
    """The times in the series at which the app could not serve, and that are over."""
    down: Timestamped | None
    """The start of such a time that is not over."""

    @property
    def since(self) -> datetime:
        return self.failures[0].at

    @property
    def pauses(self) -> list[timedelta]:
        pauses = (after.at - before.at for before, after in pairwise(self.failures))
        return [each for each in pauses if each > SAME_TIME]

    @property
    def outage_count(self) -> int:
        return len(self.outages) + bool(self.down)

    @property
    def overdue_seconds(self) -> float:
        """After the last failure, by when the next would have come."""
        return max(QUIET_SECONDS_AFTER_EDIT, 2 * max(self.pauses).total_seconds())


def ongoing_series(cluster: ClusterContext) -> list[FailureSeries]:
    """Those of three failures, or of two that each left the app without a replica."""
    repeated = (each for each in _all_series(cluster) if len(each.pauses) >= (1 if each.outage_count > 1 else 2))
    return [each for each in repeated if _is_ongoing(cluster, each)]


def _is_ongoing(cluster: ClusterContext, series: FailureSeries) -> bool:
    if cluster.history.apps[series.app].status == "DEPLOY_FAILED":
        return False
    if series.down and cluster.timer.passed(series.down.at, REPLACEMENT_SECONDS):
        return False
    last, edit = series.failures[-1].at, cluster.owner.last_edit()
    if edit and edit.at > last and cluster.timer.passed(edit.at, series.overdue_seconds):
        return False
    return not cluster.timer.passed(last, max(QUIET_SECONDS, series.overdue_seconds))


def _all_series(cluster: ClusterContext) -> Iterator[FailureSeries]:
    lost = [each for each in cluster.inspection.lost_replicas if _failed(cluster, each)]
    for name, app in sorted(cluster.history.apps.items()):
        outages = [each for each in app.outages if not (each.requested or each.lost or _with_a_loss(cluster, each.at))]
        down = app.down if app.down and not (app.requested or app.vanished or app.lost) else None
        down = None if down and _with_a_loss(cluster, down.at) else down
        failures: dict[str, list[Timestamped]] = {}
        for each in lost:
            if each.app == name:
                failures.setdefault(each.deployment, []).append(each)
        # Where Ray may not be asked for its replicas, the operator's status still shows the outages.
        if not failures and app.unhealthy and (spells := [*outages, *filter(None, [down])]):
            failures[app.unhealthy[0]] = spells
        for deployment, each_failure in sorted(failures.items()):
            run = _latest_run(each_failure)
            during = tuple(each for each in outages if each.until >= run[0].at - SAME_TIME)
            yield FailureSeries(name, deployment, run, during, down)


def _failed(cluster: ClusterContext, lost: LostReplica) -> bool:
    """Serve leaves the trigger UNSPECIFIED when a deployment is healthy again, which may be all that a poll sees."""
    unhealthy = lost.status == "UNHEALTHY" or lost.trigger in ("HEALTH_CHECK_FAILED", "UNSPECIFIED")
    moved = lost.replica.state == "PENDING_MIGRATION"
    return lost.ran and unhealthy and not moved and not _with_a_loss(cluster, lost.at, lost.replica.pod)


def _with_a_loss(cluster: ClusterContext, at: datetime, pod: str = "") -> bool:
    """Replicas that went with their pod, or were killed for memory, have incidents that say so."""
    ends = (end.at for end in cluster.history.terminations if end.main and (end.head or pod in ("", end.pod.name)))
    kills = (kill.killed_at or kill.at for kill in cluster.history.memory_kills)
    return any(abs(at - each) < WITH_ITS_POD for each in (*ends, *kills))


def _latest_run(failures: list[Timestamped]) -> tuple[Timestamped, ...]:
    breaks = [i for i in range(1, len(failures)) if failures[i].at - failures[i - 1].at > LONGEST_PAUSE]
    return tuple(failures[max(breaks, default=0) :])
