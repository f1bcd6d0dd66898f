"""The table of saved logs: adding chunks, finding them, and letting them expire."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, select
from sqlalchemy.dialects import postgresql, sqlite

from rayledger_proto.base import Position
from rayledger_proto.logs import HEAD_BYTES, TAIL_BYTES, LogChunk
from rayledger_query.ledger import LogPage, LogQuery
from rayledger_storage.tables import ROW_OVERHEAD, heads, key, logs, to_micros

PAGE_LENGTH = 2 << 20
ROWS_AT_ONCE = 50
LOGS_AT_ONCE = 200


class Expiry(NamedTuple):
    old: list[str]
    early: list[str]
    """Those that go only for lack of room."""


class LogTable:
    def __init__(self, connection: Connection, installation: str) -> None:
        self._connection, self._installation = connection, installation
        self._ours = logs.c.installation == installation

    def position(self) -> Position | None:
        """The place in the stream of logs of the chunk that was added last."""
        newest = select(logs.c.stream, logs.c.sequence).where(self._ours).order_by(logs.c.number.desc()).limit(1)
        return Position(*row) if (row := self._connection.execute(newest).first()) else None

    def add(self, messages: Iterable[tuple[Position, bytes]]) -> None:
        """Skips a message that is no chunk, or that is here already."""
        # The ledger's own lock, so that two stores do not give out the same number.
        self._connection.execute(select(heads.c.number).filter_by(installation=self._installation).with_for_update())
        number = self._connection.scalar(select(func.max(logs.c.number)).where(self._ours)) or 0
        insert = (sqlite if self._connection.dialect.name == "sqlite" else postgresql).insert(logs)
        for position, packed in messages:
            if (chunk := LogChunk.unpack(packed)) is None:
                continue
            number += 1
            row = {
                "installation": self._installation,
                "number": number,
                **position._asdict(),
                "time": to_micros(chunk.time),
                "namespace": key(chunk.owner.namespace),
                "uid": key(chunk.owner.uid),
                "log": key(chunk.log),
                "start": chunk.start,
                "stop": chunk.end,
                "size": len(packed) + ROW_OVERHEAD,
                "digest": sha256(packed).digest()[:16],
                "body": packed,
            }
            self._connection.execute(insert.on_conflict_do_nothing(), row)
            if chunk.end > HEAD_BYTES + TAIL_BYTES:
                middle = logs.c.start >= HEAD_BYTES, logs.c.stop <= chunk.end - TAIL_BYTES
                self._connection.execute(delete(logs).where(self._ours, logs.c.log == row["log"], *middle))

    def page(self, query: LogQuery) -> LogPage:
        wanted = select(logs.c.number, logs.c.body).where(self._ours).order_by(logs.c.number)
        if query.uid is not None:
            wanted = wanted.where(logs.c.uid == key(query.uid))
        if query.namespace is not None:
            wanted = wanted.where(logs.c.namespace == key(query.namespace))
        if query.since:
            recent = logs.alias("recent")
            later = recent.c.installation == self._installation, recent.c.time >= to_micros(query.since)
            wanted = wanted.where(logs.c.log.in_(select(recent.c.log).where(*later)))
        if query.until:
            wanted = wanted.where(logs.c.time <= to_micros(query.until))
        chunks, last, length, damaged = list[LogChunk](), query.after, 0, 0
        while rows := self._connection.execute(wanted.where(logs.c.number > last).limit(ROWS_AT_ONCE)).all():
            for last, body in rows:
                if chunk := LogChunk.unpack(body):
                    chunks.append(chunk)
                    length += len(chunk.text)
                else:
                    damaged += 1
                if length > PAGE_LENGTH or len(chunks) + damaged == query.limit:
                    return LogPage(chunks=chunks, last=last, more=True, damaged=damaged)
        return LogPage(chunks=chunks, last=last, damaged=damaged)

    def expired(self, older_than: datetime | None, limit_bytes: int) -> Expiry:
        """Whole logs. For room, the namespace that holds most loses its oldest, so that none can push out another's."""
        newest = func.max(logs.c.time)
        sizes = select(logs.c.namespace, logs.c.log, newest, func.sum(logs.c.size)).where(self._ours)
        expiry, used = Expiry([], []), Counter[str]()
        held: defaultdict[str, deque[tuple[str, int]]] = defaultdict(deque)
        for namespace, log, time, size in self._connection.execute(
            sizes.group_by(logs.c.namespace, logs.c.log).order_by(newest)
        ):
            if older_than and time < to_micros(older_than):
                expiry.old.append(log)
            else:
                held[namespace].append((log, int(size)))
                used[namespace] += int(size)
        while limit_bytes and used.total() > limit_bytes:
            [(namespace, _)] = used.most_common(1)
            log, size = held[namespace].popleft()
            used[namespace] -= size
            expiry.early.append(log)
        return expiry

    def delete(self, names: list[str]) -> None:
        """Takes at most LOGS_AT_ONCE."""
        self._connection.execute(delete(logs).where(self._ours, logs.c.log.in_(names)))
