"""Turns rows back into events, fetching the rows that they were compressed against."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Row, select

from rayledger_proto.base import Position
from rayledger_proto.envelope import Unreadable
from rayledger_query.ledger import Damaged, RawEvent
from rayledger_storage import codec
from rayledger_storage.tables import events, from_micros

EventRow = Row[*tuple[Any, ...]]


def position_of(row: EventRow) -> Position:
    return Position(row.stream, row.sequence)


def restore(
    connection: Connection, rows: Sequence[EventRow], recent: codec.VersionCache
) -> Iterator[RawEvent | Damaged]:
    """One result for each row. It is lazy, so that the caller can stop once a page is full."""
    sources = _with_bases(connection, rows, recent)

    def raw_of(number: int, depth: int) -> bytes:
        if known := recent.get(number):
            return known.raw
        source = sources.get(number)
        if isinstance(source, codec.Version):
            return source.raw
        if source is None or depth > codec.MAX_DEPTH:
            raise codec.Undecodable("the row that it was compressed against is missing")
        base = None if source.base is None else raw_of(source.base, depth + 1)
        raw = codec.decompress(source.codec, source.body, base)
        recent.put(number, codec.Version(number, raw))
        return raw

    for row in rows:
        try:
            raw, time = raw_of(row.number, 0), from_micros(row.time)
            yield RawEvent(position_of(row), time, row.hash.hex(), raw, row.type != Unreadable.event_type)
        except codec.Undecodable as error:
            yield Damaged(position_of(row), str(error))
        except (AttributeError, TypeError, OverflowError):
            # SQLite lets any column hold any type.
            yield Damaged(position_of(row), "a column holds a value of the wrong kind")


def _with_bases(
    connection: Connection, rows: Sequence[EventRow], recent: codec.VersionCache
) -> dict[int, EventRow | codec.Version]:
    sources: dict[int, EventRow | codec.Version] = {row.number: row for row in rows}
    while wanted := {row.base for row in rows if row.base is not None and row.base not in sources}:
        # Held here too, since `recent` may drop them before they are used.
        sources |= {number: known for number in wanted if (known := recent.get(number))}
        if not (absent := wanted - sources.keys()):
            break
        bases = select(events).where(events.c.installation == rows[0].installation, events.c.number.in_(absent))
        rows = connection.execute(bases).all()
        sources |= {row.number: row for row in rows}
    return sources
