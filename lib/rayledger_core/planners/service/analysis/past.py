"""What in a service's history is not to be held against a release, or taken for the service's usual state."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from rayledger_core.ray.requests import EXPORT_LAG
from rayledger_core.state.history.records import History, RequestRecord, TerminationRecord
from rayledger_core.state.revisions import Revision, Revisions

WITH_ITS_POD = timedelta(seconds=60)
"""Ray and Kubernetes may notice the end of a pod this far apart."""
SAME_TIME = timedelta(seconds=5)


@dataclass(frozen=True)
class Past:
    good_since: datetime | None
    """When the last good revision began to serve."""
    bad_releases: tuple[tuple[datetime, datetime | None], ...]
    """From the start of each revision that failed or was never judged, until something else served."""

    @classmethod
    def before(cls, number: int, revisions: Revisions) -> Self:
        earlier = [each for each in revisions.items if each.number < number]
        bad = (each for each in earlier if each.failure or (each.rollback_to is not None and not each.passed_at))
        good = (each.serving_at for each in reversed(earlier) if each.good)
        return cls(next(good, None), tuple((each.started_at, _replaced_at(each, revisions)) for each in bad))

    def is_tainted(self, since: datetime, until: datetime) -> bool:
        return any(start < until and (end is None or since < end + EXPORT_LAG) for start, end in self.bad_releases)

    def untainted(self, records: list[RequestRecord]) -> list[RequestRecord]:
        return [each for each in records if not self.is_tainted(each.period.since, each.period.until)]


def _replaced_at(revision: Revision, revisions: Revisions) -> datetime | None:
    later = (each.serving_at or each.restored_at for each in revisions.items if each.number > revision.number)
    return revision.restored_at or next(filter(None, later), None)


def ran_out_of_memory(end: TerminationRecord) -> bool:
    return end.how == "exited" and end.reason == "OOMKilled"


def ends_of_pods(history: History, app: str) -> list[TerminationRecord]:
    """Of the head, and of workers that held the app's replicas or took requests."""
    return [end for end in history.terminations if end.main and (end.head or end.was_ready or app in end.serve_apps)]


def went_with_a_pod(history: History, app: str, at: datetime) -> bool:
    return any(abs(end.at - at) < WITH_ITS_POD for end in ends_of_pods(history, app))


def replica_losses(history: History, app: str) -> list[datetime]:
    """The times at which its replicas crashed, ran out of memory or failed a health check, oldest first."""
    record = history.apps.get(app)
    own = (at for at in (record.replica_losses if record else ()) if not went_with_a_pod(history, app, at))
    killed = (end.at for end in history.terminations if end.main and ran_out_of_memory(end) and app in end.serve_apps)
    return distinct([*own, *killed])


def distinct(times: list[datetime]) -> list[datetime]:
    """What fails at the same time has failed once."""
    kept: list[datetime] = []
    for at in sorted(times):
        if not kept or at - kept[-1] > SAME_TIME:
            kept.append(at)
    return kept
