"""Keeps the ledger within its age and its size."""

import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import TypeVar

import structlog
from sqlalchemy import Connection

from rayledger_query import incident_evidence
from rayledger_query.ledger import EventPage, EventQuery, Record
from rayledger_runtime.settings import Settings
from rayledger_storage.database import Database
from rayledger_storage.pruning import PrunePoint, Pruning
from rayledger_storage.reader import Reader

log = structlog.get_logger()

T = TypeVar("T")

KEPT_AT_ONCE = 500
SNAPSHOTS_PER_LIMIT = 8
"""Pruning frees the stretch between two snapshots, so none should be much of the whole."""
CHANGES_PER_SNAPSHOT = 3
"""Yet snapshots must not be what fills the ledger."""
ASK_AGAIN_SECONDS = 60
LONGEST_DAYS = 365_000
PROBATION = timedelta(days=1)
"""How long a clock that has leapt must keep to its new time before anything is pruned by it."""
LONGEST_SILENCE = timedelta(hours=26)
"""A watcher takes a snapshot every day, so a longer stretch with no event is downtime or a leap."""


class _ReportingReader(Reader):
    """Pruning goes on past a damaged row, or one bad bit would fill the disk."""

    def events(self, query: EventQuery) -> EventPage:
        if (page := super().events(query)).damaged:
            log.error("damaged events cannot be kept as evidence", first=str(page.damaged[0]), count=len(page.damaged))
        return page


class Retention:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings
        self._limit = settings.retain_megabytes << 20
        self._asked_at = -float(ASK_AGAIN_SECONDS)
        self._warned = self._leapt = False

    async def _read(self, work: Callable[[Reader], T]) -> T:
        name = self._settings.installation
        return await self._database.read(lambda connection: work(_ReportingReader(connection, name)))

    def _step(self, work: Callable[[Pruning], T]) -> Callable[[Connection], T]:
        return lambda connection: work(Pruning(connection, self._settings.installation))

    async def wants_snapshot(self) -> bool:
        if not self._limit or time.monotonic() - self._asked_at < ASK_AGAIN_SECONDS:
            return False
        weight = await self._database.read(self._step(Pruning.weigh))
        if weight.since_snapshot <= max(self._limit / SNAPSHOTS_PER_LIMIT, weight.last_snapshot * CHANGES_PER_SNAPSHOT):
            return False
        self._asked_at = time.monotonic()
        return True

    async def prune(self, now: datetime) -> None:
        weight = await self._database.read(self._step(Pruning.weigh))
        excess = weight.held - self._limit if self._limit else 0
        trusted = bool(self._settings.retain_days or self._settings.retain_incident_days) and await self._trusts(now)
        older_than = _ago(now, self._settings.retain_days) if trusted else None
        if cut := await self._database.read(self._step(lambda pruning: pruning.cut(older_than, excess))):
            await self._prune_to(cut, now, _ago(now, self._settings.retain_incident_days) if trusted else None)
            log.info("pruned the ledger", before=cut.time.isoformat(), position=str(cut.position), hash=cut.hash.hex())
        elif excess > 0 and not self._warned:
            log.warning("the ledger is over --retain-megabytes, with no later checkpointed snapshot to prune to")
        self._warned = excess > 0 and cut is None
        await self._sweep(cut is not None)

    async def _trusts(self, now: datetime) -> bool:
        """Whether the clock has led up to this time. The ledger remembers, so a restart changes nothing."""
        before = await self._database.read(self._step(lambda pruning: pruning.last_event_by(now - PROBATION)))
        leapt = before is not None and now - before > PROBATION + LONGEST_SILENCE
        if before and leapt and not self._leapt:
            log.warning(
                "the clock has leapt, or nothing was recorded for days; pruning by age waits for a day of new history",
                leapt_from=before.isoformat(),
            )
        self._leapt = leapt
        return not leapt

    async def _prune_to(self, cut: PrunePoint, now: datetime, expired_before: datetime | None) -> None:
        whole_since = (await self._read(Reader.head)).whole_since
        for recorded in await self._read(incident_evidence.incidents_with_changes):
            _, until = incident_evidence.evidence_range(recorded.incident)
            ended = recorded.incident.resolved_at or now
            sealed = whole_since and until and until < whole_since and recorded.changes[-1].time < whole_since
            if not sealed and not (expired_before and ended < expired_before):
                await self._keep(await self._read(partial(_evidence, recorded=recorded, cut=cut)), cut, ended)
        await self._keep(await self._read(partial(_still_in_force, cut=cut)), cut, now)
        raise_floor = self._step(lambda pruning: pruning.raise_floor(cut, expired_before, self._limit // 2))
        if early := await self._database.write(raise_floor):
            log.warning("incidents' evidence passed half of --retain-megabytes; the oldest was dropped", events=early)

    async def _keep(self, records: list[Record], cut: PrunePoint, needed_at: datetime) -> None:
        doomed = list({record.position: record for record in records if record.position <= cut.position}.values())
        for start in range(0, len(doomed), KEPT_AT_ONCE):
            some = doomed[start : start + KEPT_AT_ONCE]
            await self._database.write(self._step(partial(Pruning.keep, records=some, needed_at=needed_at)))

    async def _sweep(self, pruned: bool) -> None:
        """Also finishes what a crash left half done."""
        while await self._database.write(self._step(Pruning.sweep)):
            pruned = True
            await self._database.give_back_room()
        if pruned:
            await self._database.write(self._step(Pruning.forget_objects))


def _evidence(reader: Reader, recorded: incident_evidence.RecordedIncident, cut: PrunePoint) -> list[Record]:
    since, _ = incident_evidence.evidence_range(recorded.incident)
    return list((incident_evidence.evidence if since <= cut.time else incident_evidence.cited)(reader, recorded))


def _still_in_force(reader: Reader, cut: PrunePoint) -> list[Record]:
    return [
        *incident_evidence.term_at(reader, cut.time),
        *(record for record, _ in incident_evidence.gaps(reader, cut.time, None)),
    ]


def _ago(now: datetime, days: float) -> datetime | None:
    return now - timedelta(days=days) if 0 < days < LONGEST_DAYS else None
