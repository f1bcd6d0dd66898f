"""Finds an object's saved logs, and goes on finding what is added to them."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice

from rayledger_core.ray.model import JobStatus
from rayledger_proto.base import Position
from rayledger_proto.decisions import TermBegan
from rayledger_proto.inspections import RayLogsInspected
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.probes import ContainerCaptured
from rayledger_query import pagination
from rayledger_query.ledger import EventQuery, Ledger, LogQuery, ObjectQuery, RecordedObject
from rayledger_query.logs.saved import SavedLog, logs_in
from rayledger_query.times import TimeRange

BEFORE, AFTER = timedelta(minutes=15), timedelta(minutes=15)
MAX_ATTEMPTS_NAMED = 50
MAX_EVENTS = 1000
"""Of each type. A container that crashes for weeks is captured thousands of times."""


@dataclass(frozen=True)
class LogFilter:
    at: datetime | None = None
    """Of a job, the attempt of that time. Of anything else, what was saved around that time."""
    since: datetime | None = None
    attempt: int | None = None
    source: str | None = None
    """A container's name, or a kind of process."""
    everything: bool = False
    """A job's other logs too, and not only its driver's."""
    ends: tuple[int, int] | None = None
    """How many lines to keep of each log's start and end. A log of short lines can have millions."""

    @property
    def times(self) -> TimeRange:
        if self.at is None:
            return TimeRange(self.since)
        return TimeRange(self.since or self.at - BEFORE, self.at + AFTER)


class LogSearch:
    def __init__(self, ledger: Ledger, target: RecordedObject, wanted: LogFilter) -> None:
        self.target, self._ledger, self._wanted = target, ledger, wanted
        self.damaged = 0
        """How many chunks could not be read."""
        self.limited = False
        """Whether older events were left unread."""
        self.others = 0
        """How many logs were passed over in favour of a job's driver."""
        self._logs: dict[str, SavedLog] = {}
        self._root = pagination.root_of(ledger, target.uid) or target
        self._last_chunk = 0
        self._last_event: dict[str, Position] = {}
        self._status: JobStatus | None = None

    def read(self) -> list[SavedLog]:
        """The logs that are wanted, oldest first. A later call returns the same objects, with any new lines added."""
        self._read_status()
        self._read_chunks()
        self._read_events(ContainerCaptured.event_type, self.target.uid)
        # Ray's own logs are recorded with the cluster.
        self._read_events(
            RayLogsInspected.event_type, self.target.parent_uid if self.target.kind == "Pod" else self.target.uid
        )
        logs = sorted(filter(self._is_of_target, self._logs.values()), key=lambda log: log.began_at)
        drivers = [log for log in logs if log.source == "driver"]
        if self._wanted.at:
            begun = [log for log in drivers if log.began_at <= self._wanted.at]
            drivers = begun[-1:] or drivers[:1]
        others = [log for log in logs if log.source != "driver" and self._wanted.times.overlaps(*[log.began_at] * 2)]
        if self._wanted.attempt is not None:
            drivers = [log for log in drivers if log.attempt == self._wanted.attempt]
            clusters = {log.cluster for log in drivers}
            others = [log for log in others if log.cluster in clusters or log.pod.startswith(tuple(clusters))]
        if self.target.kind == "RayJob" and drivers and not (self._wanted.everything or self._wanted.source):
            self.others, others = sum(bool(log.lines) for log in others), []
        found = sorted([*drivers, *others], key=lambda log: log.began_at)
        return [log for log in found if self._wanted.source in (None, log.source, log.name)]

    def is_running(self, log: SavedLog) -> bool:
        """Whether more of the log is to be expected."""
        status = self._status
        current = status is not None and (status.job_id, status.cluster_name) == (log.name, log.cluster)
        return current and not (log.complete or self.is_over)

    @property
    def is_over(self) -> bool:
        return self.target.gone_at is not None or (self._status is not None and self._status.finished)

    def remarks(self, logs: list[SavedLog]) -> Iterator[str]:
        """What a reader of these logs must know of them as a whole."""
        if self.target.kind == "RayJob" and self._status and logs and self._wanted.times == TimeRange():
            saved = {log.attempt for log in self._logs.values()}
            failed = range(1, min(self._status.failed, MAX_ATTEMPTS_NAMED) + 1)
            if missing := ", ".join(str(each) for each in failed if each not in saved):
                yield f"Attempts with no driver's log: {missing}. Their driver did not start, or was not read in time."
        if any(log.source not in ("driver", "container") for log in logs) and self._records_only_outlines():
            yield "Ray's errors are saved only as outlines. --read-tokens or --capture-logs would keep their text."
        if self.limited:
            yield f"Only the newest {MAX_EVENTS:,} captures were read. Choose a time to reach older ones."

    def _records_only_outlines(self) -> bool:
        query = EventQuery(uid="", type=TermBegan.event_type, until=self._wanted.at)
        record = pagination.latest(self._ledger, query)
        if not (record and isinstance(term := record.decode().event.data, TermBegan)):
            return False
        return term.policy.mode == "observe" and not (term.policy.read_tokens or term.policy.capture_logs)

    def why_nothing(self) -> str:
        """For when no log was found."""
        head, wanted = self._ledger.head(), self._wanted
        if head.log_namespaces is not None and self.target.namespace not in head.log_namespaces:
            return f"you may not get pods/log in {self.target.namespace}"
        if self.target.kind == "RayCronJob":
            runs = pagination.objects(self._ledger, ObjectQuery(kind="RayJob", family=self.target.uid))
            last = max(runs, key=lambda job: job.name, default=None)
            return f"logs are kept with each of its jobs, and the latest is {last.ref}" if last else "it has not run"
        if held := [log for log in self._logs.values() if self._is_of_target(log)]:
            if wanted.source:
                names = {log.name if log.source == "container" else log.source for log in held}
                return f"none matches; there are logs of {', '.join(sorted(names))}"
            if wanted.attempt is not None and (attempts := sorted({log.attempt for log in held if log.attempt})):
                return f"none matches; the attempts with a log are {', '.join(map(str, attempts))}"
        if wanted.at or wanted.since:
            return "none was saved in that time"
        if self.target.kind == "RayJob":
            return (
                "its driver has not started, or ran while no prober was saving job logs (--save-job-logs) or could "
                "reach its head, or the log has expired (--retain-log-days, --retain-log-megabytes)"
            )
        return "logs are saved when a container fails, Ray logs an error or an incident opens; see --capture-logs"

    def _is_of_target(self, log: SavedLog) -> bool:
        if self.target.kind == "RayCluster":
            return log.cluster in ("", self.target.name)
        return self.target.uid == self._root.uid or self.target.kind != "Pod" or log.pod == self.target.name

    def _read_status(self) -> None:
        self.target = next(iter(self._ledger.objects(ObjectQuery(uid=self.target.uid)).objects), self.target)
        if self._root.kind == "RayJob":
            latest = pagination.latest(self._ledger, EventQuery(uid=self._root.uid, type=ObjectObserved.event_type))
            if latest and isinstance(observed := latest.decode().event.data, ObjectObserved):
                self._status = JobStatus.at(observed.body, "status")

    def _read_chunks(self) -> None:
        more = self.target.kind in ("RayJob", "RayService", "RayCluster", "Pod")
        while more:
            page = self._ledger.logs(LogQuery(uid=self._root.uid, since=self._wanted.since, after=self._last_chunk))
            self._last_chunk, self.damaged, more = page.last, self.damaged + page.damaged, page.more
            for chunk in page.chunks:
                log = self._logs.setdefault(chunk.log, SavedLog.begun_by(chunk))
                log.add(chunk)
                if self._wanted.since and chunk.time < self._wanted.since:
                    log.lines.clear()
                if self._wanted.ends:
                    log.shorten(*self._wanted.ends)

    def _read_events(self, event_type: str, family: str) -> None:
        since, until = self._wanted.times
        query = EventQuery(
            family=family,
            type=event_type,
            since=since,
            until=until,
            first=self._last_event.get(event_type),
            order="newest",
        )
        records = list(islice(pagination.records(self._ledger, query), MAX_EVENTS + 1))
        self.limited |= len(records) > MAX_EVENTS
        for record in reversed(records[:MAX_EVENTS]):
            self._last_event[event_type] = record.position
            for log in logs_in(record.decode().event):
                self._logs.setdefault(log.id, log)


def object_at_time(named: list[RecordedObject], at: datetime | None) -> RecordedObject:
    """Of the objects that have had one name, oldest first, the last that had been seen by then."""
    return next((each for each in reversed(named) if at is None or each.first_seen <= at), named[0])
