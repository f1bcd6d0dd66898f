"""The steps of pruning. Each is one transaction, and a crash between any two leaves a valid ledger.

Pruning removes the oldest rows. The last pruned row is the floor. Events below it that an incident needs are first
copied to the evidence table.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, Connection, Table, delete, exists, func, select, tuple_, update
from sqlalchemy.dialects import postgresql, sqlite

from rayledger_proto.base import Position
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import IncidentChanged
from rayledger_query.ledger import RawEvent, SnapshotBounds, SnapshotQuery
from rayledger_storage import chain, codec
from rayledger_storage.reader import SqlLedger
from rayledger_storage.search import EventSearch
from rayledger_storage.tables import (
    ROW_OVERHEAD,
    events,
    evidence,
    floors,
    from_micros,
    heads,
    logs,
    objects,
    to_micros,
)

DELETED_AT_ONCE = 5000
CLOCK_SKEW = timedelta(minutes=5)
COPIED_COLUMNS = ("installation", "number", "stream", "sequence", "time", "topic", "type", "uid", "hash")


@dataclass(frozen=True)
class PrunePoint:
    """The last row before a snapshot."""

    number: int
    position: Position
    hash: bytes
    total_bytes: int
    time: datetime
    """When the snapshot began."""


@dataclass(frozen=True)
class LedgerSize:
    held: int
    """Bytes of events and of evidence."""
    last_snapshot: int
    since_snapshot: int
    """Bytes of the last snapshot, and of the events after it."""


class Pruning:
    def __init__(self, connection: Connection, installation: str) -> None:
        self._connection = connection
        self._installation = installation
        self._reader = SqlLedger(connection, installation)
        self._search = EventSearch(connection, installation)
        self._insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert

    def _ours(self, table: Table) -> ColumnElement[bool]:
        return table.c.installation == self._installation

    def size(self) -> LedgerSize:
        total = self._connection.scalar(select(heads.c.total_bytes).where(self._ours(heads))) or 0
        floor = self._connection.execute(select(floors).where(self._ours(floors))).first()
        held = total - floor.total_bytes + floor.kept_bytes if floor else total
        if (snapshot := self._reader.snapshot(SnapshotQuery()).snapshot) is None:
            return LedgerSize(held, 0, 0)
        began, ended = self._total_at(snapshot.began), self._total_at(snapshot.ended)
        return LedgerSize(held, ended - began, total - ended)

    def _total_at(self, position: Position) -> int:
        at = select(events.c.total_bytes).filter_by(installation=self._installation, **position._asdict())
        return self._connection.scalar(at) or 0

    def prune_point(self, older_than: datetime | None, excess_bytes: int) -> PrunePoint | None:
        """The point that frees the excess, or that removes all that is too old if that is later.

        The newest snapshot always stays.
        """
        freed = self._connection.scalar(select(floors.c.total_bytes).where(self._ours(floors))) or 0
        points = [self._point_by_age(older_than)] if older_than else []
        if excess_bytes > 0:
            latest_first = list(filter(None, map(self._point_before, self._checkpointed_snapshots(None))))
            enough = [point for point in latest_first if point.total_bytes - freed >= excess_bytes]
            points += enough[-1:] or latest_first[:1]
        return max(filter(None, points), key=lambda point: point.number, default=None)

    def _point_by_age(self, older_than: datetime) -> PrunePoint | None:
        """A snapshot that a wrong clock dated too early must not get the younger history before it pruned."""
        snapshot = next(self._checkpointed_snapshots(older_than), None)
        if not snapshot or not (point := self._point_before(snapshot)):
            return None
        installation_events = self._ours(events), events.c.uid == "", events.c.number <= point.number
        younger = events.c.time + 0 > to_micros(older_than + CLOCK_SKEW)
        return None if self._connection.scalar(select(exists().where(*installation_events, younger))) else point

    def last_event_by(self, time: datetime) -> datetime | None:
        """The time of the newest event up to then or, if there is none, of the oldest of all."""
        newest = select(func.max(events.c.time)).where(self._ours(events), events.c.time <= to_micros(time))
        oldest = select(func.min(events.c.time)).where(self._ours(events))
        found = self._connection.scalar(newest) or self._connection.scalar(oldest)
        return from_micros(found) if found else None

    def _checkpointed_snapshots(self, before: datetime | None) -> Iterator[SnapshotBounds]:
        while snapshot := self._reader.snapshot(SnapshotQuery(before=before, checkpoint=True)).snapshot:
            yield snapshot
            before = snapshot.time - timedelta(microseconds=1)

    def _point_before(self, snapshot: SnapshotBounds) -> PrunePoint | None:
        number = self._search.number_at(snapshot.began, inclusive=False)
        pair = select(events).where(self._ours(events), events.c.number.between(number, number + 1))
        rows = self._connection.execute(pair.order_by(events.c.number)).all()
        if number <= self._search.floor() or len(rows) < 2:
            return None
        last, began = rows
        return PrunePoint(
            number, Position(last.stream, last.sequence), last.hash, last.total_bytes, from_micros(began.time)
        )

    def keep(self, records: Sequence[RawEvent], needed_at: datetime) -> None:
        """Copies events to the evidence, or extends the time for which they are kept there."""
        raws, needed = {record.position: record.raw for record in records}, to_micros(needed_at)
        floor_hash = self._connection.scalar(select(floors.c.hash).where(self._ours(floors))) or chain.ORIGIN
        previous = events.alias("previous")
        before = select(previous.c.hash).where(
            previous.c.installation == self._installation, previous.c.number == events.c.number - 1
        )
        found = select(*(events.c[name] for name in COPIED_COLUMNS), before.scalar_subquery().label("previous"))
        rows = [
            {
                **row._mapping,
                "previous": row.previous or floor_hash,
                "codec": codec.ZSTD,
                "body": codec.compress(raws[Position(row.stream, row.sequence)], None),
                "needed_at": needed,
            }
            for row in self._connection.execute(found.where(*self._among(events, raws), self._unpruned()))
        ]
        if rows:
            self._connection.execute(self._insert(evidence).on_conflict_do_nothing(), rows)
        expiring_sooner = update(evidence).where(*self._among(evidence, raws), evidence.c.needed_at < needed)
        self._connection.execute(expiring_sooner.values(needed_at=needed))

    def _unpruned(self) -> ColumnElement[bool]:
        return events.c.number + 0 > self._search.floor()

    def _among(self, table: Table, raws: dict[Position, bytes]) -> list[ColumnElement[bool]]:
        # SQLite uses no index for a list of pairs, so each column is narrowed by itself too.
        return [
            self._ours(table),
            table.c.stream.in_({position.stream for position in raws}),
            table.c.sequence.in_({position.sequence for position in raws}),
            tuple_(table.c.stream, table.c.sequence).in_([tuple(position) for position in raws]),
        ]

    def raise_floor(self, point: PrunePoint, expired_before: datetime | None, max_evidence_bytes: int | None) -> int:
        """Hides the pruned rows from every reader. Returns how many rows of evidence were dropped to save space."""
        self._connection.execute(select(heads).where(self._ours(heads)).with_for_update())
        if expired_before:
            expired = evidence.c.needed_at < to_micros(expired_before)
            self._connection.execute(delete(evidence).where(self._ours(evidence), expired))
        early = self._drop_evidence(max_evidence_bytes) if max_evidence_bytes else 0
        if point.number > self._search.floor():
            fields = {"number": point.number, "hash": point.hash, "total_bytes": point.total_bytes}
            fields |= {**point.position._asdict(), "time": to_micros(point.time), "kept_rows": 0, "kept_bytes": 0}
            floor = self._insert(floors).values(installation=self._installation, **fields)
            self._connection.execute(floor.on_conflict_do_update(index_elements=["installation"], set_=fields))
        visible = select(func.count(), _evidence_bytes()).where(
            self._ours(evidence), evidence.c.number <= self._search.floor()
        )
        rows, size = self._connection.execute(visible).one()
        self._connection.execute(update(floors).where(self._ours(floors)).values(kept_rows=rows, kept_bytes=size))
        return early

    def _drop_evidence(self, max_bytes: int) -> int:
        """The oldest incidents' evidence goes first, and the incidents themselves last."""
        is_incident_or_gap = evidence.c.topic.in_([IncidentChanged.topic, Gap.topic])
        excess = int(self._connection.scalar(select(_evidence_bytes()).where(self._ours(evidence))) or 0) - max_bytes
        dropped = 0
        for part in (~is_incident_or_gap, is_incident_or_gap):
            groups = select(evidence.c.needed_at, _evidence_bytes()).where(self._ours(evidence), part)
            ordered = groups.group_by(evidence.c.needed_at).order_by(evidence.c.needed_at)
            for needed_at, size in self._connection.execute(ordered).all() if excess > 0 else ():
                group = delete(evidence).where(self._ours(evidence), part, evidence.c.needed_at == needed_at)
                dropped += self._connection.execute(group).rowcount
                if (excess := excess - int(size)) <= 0:
                    return dropped
        return dropped

    def delete_pruned_rows(self) -> bool:
        """Deletes some of the rows below the floor. False once there are none."""
        below = self._ours(events), events.c.number <= self._search.floor()
        newest = select(events.c.number).where(*below).order_by(events.c.number.desc()).limit(1)
        if (last := self._connection.scalar(newest)) is None:
            return False
        # The newest first, so that no row is ever left without its base.
        self._connection.execute(delete(events).where(*below, events.c.number > last - DELETED_AT_ONCE))
        return True

    def delete_unused_objects(self) -> None:
        """Removes deleted objects from the index once no event or log mentions them."""
        tables = events, evidence, logs
        unmentioned = (~exists().where(self._ours(table), table.c.uid == objects.c.uid) for table in tables)
        self._connection.execute(
            delete(objects).where(self._ours(objects), objects.c.gone_at.is_not(None), *unmentioned)
        )


def _evidence_bytes() -> ColumnElement[int]:
    return func.coalesce(func.sum(func.length(evidence.c.body) + ROW_OVERHEAD), 0)
