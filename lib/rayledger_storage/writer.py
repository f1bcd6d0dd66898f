"""Appends to one installation's chain."""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

from pydantic import TypeAdapter
from sqlalchemy import Connection, func, insert, select, update
from sqlalchemy.dialects import postgresql, sqlite

from rayledger_proto.base import Json, Position
from rayledger_proto.envelope import Stored
from rayledger_proto.gaps import Gap
from rayledger_proto.observations import SnapshotBegan, SnapshotEnded
from rayledger_storage import chain, codec
from rayledger_storage.clusters import ClusterRecord
from rayledger_storage.gaps import gap_between
from rayledger_storage.object_index import ObjectIndex
from rayledger_storage.reader import SqlLedger
from rayledger_storage.tables import ROW_OVERHEAD, events, from_micros, heads, index_columns, to_micros

GAPS = TypeAdapter(list[Gap])


class PendingRow(Protocol):
    """An event from the stream, or from an export."""

    @property
    def position(self) -> Position: ...
    @property
    def raw(self) -> bytes: ...
    @property
    def time(self) -> datetime: ...
    def decode(self) -> Stored: ...


class LedgerWriter:
    """Each batch starts from the head as the database has it, under a lock.

    So a second store, or a batch that is tried again after a commit of unknown outcome, adds nothing twice.
    """

    def __init__(self, installation: str, *, detects_gaps: bool = True) -> None:
        self._detects_gaps = detects_gaps
        self._installation = installation
        self._encoder = codec.Encoder()
        self._number = 0
        self._hash = chain.ORIGIN
        self._time = 0
        self._total_bytes = 0
        self.position: Position | None = None
        self.pending_gaps: list[Gap] = []
        """Gaps that were detected and are not yet published. They are committed with the rows that revealed them."""

    @property
    def time(self) -> datetime:
        """When JetStream stored the event at `position`."""
        return from_micros(self._time)

    def start(self, connection: Connection) -> None:
        dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
        empty = dialect.insert(heads).values(installation=self._installation, **self._head())
        connection.execute(empty.on_conflict_do_nothing())
        self._lock_head(connection)

    def append(self, connection: Connection, batch: Sequence[PendingRow]) -> None:
        expected = self._number
        self._lock_head(connection)
        if self._number < expected:
            raise ConnectionError("it holds fewer events than it did, as after a failover or a restore")
        index = ObjectIndex(connection, self._installation)
        rows: list[Json] = []
        for pending in self._unstored(connection, batch):
            stored = pending.decode()
            if isinstance(began := stored.event.data, SnapshotBegan) and began.cluster:
                ClusterRecord(connection, self._installation).save_identity(began.cluster)
            self._track_gaps(stored, pending)
            rows.append(self._row(stored, pending))
            index.apply(self._number, stored)
            if isinstance(stored.event.data, SnapshotEnded):
                connection.execute(insert(events), rows)
                rows = []
                self._close_snapshot(connection, index, stored.event.data, stored)
        if rows:
            connection.execute(insert(events), rows)
        index.flush()
        connection.execute(update(heads).where(heads.c.installation == self._installation).values(self._head()))

    def _lock_head(self, connection: Connection) -> None:
        head = connection.execute(
            select(heads).where(heads.c.installation == self._installation).with_for_update()
        ).one()
        if head.hash != self._hash:
            # Our last batch was rolled back, or another store wrote: the encoder's bases may not be in the ledger.
            self._encoder = codec.Encoder()
        self._number, self._hash, self._time = head.number, head.hash, head.time
        self._total_bytes = head.total_bytes
        self.position = Position(head.stream, head.sequence) if head.number else None
        self.pending_gaps = GAPS.validate_json(head.owed_gaps)

    def _head(self) -> Json:
        return {
            **(self.position or Position(0, 0))._asdict(),
            "number": self._number,
            "time": self._time,
            "hash": self._hash,
            "owed_gaps": GAPS.dump_json(self.pending_gaps).decode(),
            "total_bytes": self._total_bytes,
        }

    def _unstored(self, connection: Connection, batch: Sequence[PendingRow]) -> list[PendingRow]:
        held = {self.position.stream: self.position.sequence} if self.position else {}
        for stream in {pending.position.stream for pending in batch} - held.keys():
            last = select(func.max(events.c.sequence)).filter_by(installation=self._installation, stream=stream)
            held[stream] = connection.scalar(last) or 0
        return [pending for pending in batch if pending.position.sequence > held[pending.position.stream]]

    def _track_gaps(self, stored: Stored, pending: PendingRow) -> None:
        if self._detects_gaps and (gap := gap_between(self.position, self.time, pending.position, pending.time)):
            self.pending_gaps.append(gap)
        if isinstance(data := stored.event.data, Gap):
            self.pending_gaps = [gap for gap in self.pending_gaps if gap.id != data.id]

    def _row(self, stored: Stored, pending: PendingRow) -> Json:
        data = stored.event.data
        if isinstance(data, SnapshotBegan):
            # No row is compressed against one before its snapshot, so that older rows can be pruned.
            self._encoder = codec.Encoder()
        self._number += 1
        self._hash = chain.link(self._hash, pending.position, pending.raw)
        self.position, self._time = pending.position, to_micros(pending.time)
        columns = index_columns(stored.event)
        alike = (stored.event.type, data.about.kind if data.about else "")
        own, siblings = ("own", *alike, columns["uid"]), ("siblings", *alike, data.parent_uid)
        base, body = self._encoder.encode(self._number, pending.raw, own, (siblings, alike))
        self._total_bytes += len(body) + ROW_OVERHEAD
        return {
            "installation": self._installation,
            "number": self._number,
            "stream": pending.position.stream,
            "sequence": pending.position.sequence,
            "base": base,
            "codec": codec.ZSTD,
            "hash": self._hash,
            "body": body,
            "total_bytes": self._total_bytes,
            **columns,
        }

    def _close_snapshot(self, connection: Connection, index: ObjectIndex, ended: SnapshotEnded, end: Stored) -> None:
        if found := SqlLedger(connection, self._installation).snapshot_start(self._number, end):
            index.close_snapshot(found.number, found.began, ended, end)
