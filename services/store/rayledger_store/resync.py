"""Keeps incidents and gaps from staying open for ever when NATS has lost what would have ended them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from rayledger_proto.base import Position
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import Incident, IncidentChanged
from rayledger_query import pagination
from rayledger_query.ledger import EventQuery, Ledger, SnapshotBounds, SnapshotQuery
from rayledger_runtime import incident_resync
from rayledger_runtime.bus import Bus
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_storage.database import DATABASE_ERRORS

log = structlog.get_logger()

EVERY_SECONDS = 15
SOON_SECONDS = 0.5
Read = Callable[[Callable[[Ledger], None]], Awaitable[None]]


class OpenRecords:
    """The incidents and gaps that are open in the ledger, as of `position`."""

    def __init__(self) -> None:
        self.position: Position | None = None
        self.incidents: dict[str, Incident] = {}
        self.gaps: dict[str, tuple[Position, Gap]] = {}
        self._snapshot: SnapshotBounds | None = None
        self._read: dict[str, Position] = {}

    def catch_up(self, ledger: Ledger) -> None:
        position = ledger.head().position
        # A database may come back from a failover with less than it had.
        if self.position and (position is None or position < self.position):
            self.incidents, self.gaps, self._read = {}, {}, {}
        for topic in (IncidentChanged.topic, Gap.topic) if position != self.position else ():
            for record in pagination.records(ledger, EventQuery(topic=topic, after=self._read.get(topic))):
                self._apply(record.position, record.decode().event.data)
                self._read[topic] = record.position
        self._snapshot = ledger.snapshot(SnapshotQuery()).snapshot if self.gaps else None
        self.position = position

    def orphaned_gaps(self, first: Position) -> list[Gap]:
        """Closed copies of the gaps whose opening is no longer in the stream, if a snapshot was taken since."""
        if (snapshot := self._snapshot) is None:
            return []
        orphans = (gap for position, gap in self.gaps.values() if position < min(first, snapshot.began))
        return [gap.model_copy(update={"until": snapshot.time}) for gap in orphans]

    def _apply(self, position: Position, data: object) -> None:
        if isinstance(data, IncidentChanged):
            self.incidents[data.incident.id] = data.incident
            if data.incident.state != "open":
                del self.incidents[data.incident.id]
        elif isinstance(data, Gap):
            self.gaps[data.id] = position, data
            if data.until:
                del self.gaps[data.id]


async def resync(bus: Bus, read: Read) -> None:
    """Runs until cancelled. `read` runs a function on the whole ledger, with nothing hidden."""
    records, gone = OpenRecords(), frozenset[str]()
    while True:
        settled = False
        # The store's other jobs report both kinds of outage.
        with suppress(*BUS_ERRORS, *DATABASE_ERRORS):
            await read(records.catch_up)
            gaps_remain = await _close_gaps(bus, records)
            if records.position and (
                answer := await incident_resync.resync_ledger(bus, records.position, records.incidents, gone)
            ):
                if answer.gone - gone:
                    log.warning("the reconciler does not know of open incidents", count=len(answer.gone))
                settled, gone = not (gaps_remain or answer.gone), answer.gone
        await asyncio.sleep(EVERY_SECONDS if settled else SOON_SECONDS)


async def _close_gaps(bus: Bus, records: OpenRecords) -> bool:
    """Returns whether other gaps may have to be closed soon."""
    if not records.gaps:
        return False
    bus.require_connection()
    stream = await bus.stream()
    await bus.publish_all(
        bus.event(gap, id=f"{gap.id}-orphaned") for gap in records.orphaned_gaps(Position(stream.created, stream.first))
    )
    return any(position.stream != stream.created for position, _ in records.gaps.values())
