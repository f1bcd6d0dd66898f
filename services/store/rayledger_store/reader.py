"""Answers queries about one installation's ledger."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, Text, cast, func, literal, select, tuple_

from rayledger_proto.base import Position
from rayledger_proto.decisions import Checkpoint
from rayledger_proto.envelope import Stored
from rayledger_proto.gaps import Gap
from rayledger_proto.observations import SnapshotBegan, SnapshotEnded
from rayledger_store import chain, codec, verification
from rayledger_store.queries import (
    ChainPage,
    ChainQuery,
    EventPage,
    EventQuery,
    GapPage,
    GapQuery,
    Head,
    ObjectPage,
    ObjectQuery,
    RecordedObject,
    Snapshot,
    SnapshotAnswer,
    SnapshotQuery,
)
from rayledger_store.rows import position_of, restore
from rayledger_store.tables import events, from_micros, heads, key, objects, to_micros

PAGE_BYTES = 8 << 20
MARKS_AT_ONCE = 8


class Beginning(NamedTuple):
    number: int
    position: Position
    began: SnapshotBegan


class Reader:
    def __init__(self, connection: Connection, installation: str, recent: codec.Recent | None = None) -> None:
        self._connection = connection
        self._installation = installation
        self._recent = recent or codec.Recent()
        self._ours = events.c.installation == installation

    def installations(self) -> list[str]:
        return list(self._connection.scalars(select(heads.c.installation).order_by(heads.c.installation)))

    def head(self) -> Head:
        row = self._connection.execute(select(heads).filter_by(installation=self._installation)).first()
        if row is None or not row.number:
            return Head(installation=self._installation, events=0, position=None, hash=chain.ORIGIN.hex(), time=None)
        return Head(
            installation=self._installation,
            events=row.number,
            position=position_of(row),
            hash=row.hash.hex(),
            time=from_micros(row.time),
        )

    def objects(self, query: ObjectQuery) -> ObjectPage:
        exact = {
            name: key(value) for name in ("kind", "namespace", "name") if (value := getattr(query, name)) is not None
        }
        found = select(objects).filter_by(installation=self._installation, **exact)
        if query.family is not None:
            found = found.where(objects.c.uid.in_(self._family(query.family)))
        # As an expression, the order cannot lure the planner away from the index that narrows the search.
        uid = objects.c.uid + "" if query.kind or query.family else objects.c.uid
        if query.after is not None:
            found = found.where(uid > key(query.after))
        rows = self._connection.execute(found.order_by(uid).limit(query.limit)).mappings().all()
        page = [
            RecordedObject.model_validate(
                {**row, **{name: from_micros(row[name]) for name in ("first_seen", "gone_at") if row[name] is not None}}
            )
            for row in rows
        ]
        return ObjectPage(objects=page, next=page[-1].uid if len(page) == query.limit else None)

    def _family(self, uid: str) -> Select[Any]:
        family = select(cast(literal(key(uid)), Text).label("uid")).cte("family", recursive=True)
        child = objects.alias("child")
        children = select(child.c.uid).where(
            child.c.installation == self._installation, child.c.parent_uid == family.c.uid
        )
        # UNION, unlike UNION ALL, ends on a cycle of owners.
        return select(family.union(children).c.uid)

    def events(self, query: EventQuery) -> EventPage:
        number = events.c.number + 0 if query.family is not None else events.c.number
        order = number.desc() if query.order == "newest" else number
        conditions = [*self._about(query), *self._between(query, number), *self._during(query)]
        numbers = select(events.c.number).where(self._ours, *conditions).order_by(order).limit(query.limit)
        # In two steps, so that a family's bodies are not read only to be sorted away.
        wanted = self._connection.scalars(numbers).all()
        rows = self._connection.execute(select(events).where(self._ours, events.c.number.in_(wanted))).all()
        rows = sorted(rows, key=lambda row: row.number, reverse=query.order == "newest")
        page, size = [], 0
        for record in restore(self._connection, rows, self._recent):
            page.append(record)
            if (size := size + len(record.raw)) > PAGE_BYTES:
                break
        return EventPage(page, page[-1].position if len(page) == query.limit or size > PAGE_BYTES else None)

    def _about(self, query: EventQuery) -> Iterator[ColumnElement[bool]]:
        if query.family is not None:
            yield events.c.uid.in_(self._family(query.family))
        if query.uid is not None:
            yield events.c.uid == key(query.uid)
        if query.topic is not None:
            by_object = query.family is not None or query.uid is not None
            yield (events.c.topic + "" if by_object else events.c.topic) == key(query.topic)
        if query.type is not None:
            yield events.c.type == key(query.type)

    def _between(self, query: EventQuery, number: ColumnElement[int]) -> Iterator[ColumnElement[bool]]:
        """At most one bound on each side: SQLite would seek by either of two, and scan from there."""
        lower, upper = [], []
        if query.first:
            lower.append(self._number_at(query.first, inclusive=False) + 1)
        if query.last:
            upper.append(self._number_at(query.last, inclusive=True))
        if query.after and query.order == "oldest":
            lower.append(self._number_at(query.after, inclusive=True) + 1)
        elif query.after:
            upper.append(self._number_at(query.after, inclusive=False))
        if query.since and not lower and query.family is None and query.uid is None and query.topic is None:
            earliest = select(func.min(events.c.number + 0)).where(self._ours, events.c.time >= to_micros(query.since))
            lower.append(self._connection.scalar(earliest) or self.head().events)
        if lower:
            yield number >= max(lower)
        if upper:
            yield number <= min(upper)

    def _during(self, query: EventQuery) -> Iterator[ColumnElement[bool]]:
        # Publishers' clocks differ, so times only filter: they are in no exact order.
        if query.since:
            yield events.c.time + 0 >= to_micros(query.since)
        if query.until:
            yield events.c.time + 0 <= to_micros(query.until)

    def _number_at(self, position: Position, *, inclusive: bool) -> int:
        """Of the row at the position, or of the last one before it."""
        place = tuple_(events.c.stream, events.c.sequence)
        nearest = select(events.c.number, events.c.stream, events.c.sequence).where(
            self._ours, place <= tuple(position)
        )
        row = self._connection.execute(
            nearest.order_by(events.c.stream.desc(), events.c.sequence.desc()).limit(1)
        ).first()
        if row is None:
            return 0
        return int(row.number) - (not inclusive and position_of(row) == position)

    def gaps(self, query: GapQuery) -> GapPage:
        page = self.events(EventQuery(topic=Gap.topic, after=query.after, limit=query.limit))
        gaps = [gap for record in page.events if isinstance(gap := record.decode().event.data, Gap)]
        return GapPage(gaps=gaps, next=page.next)

    def snapshot(self, query: SnapshotQuery) -> SnapshotAnswer:
        """The latest complete one that ended by the given time."""
        for end in self._marks(SnapshotEnded.event_type, until=query.before):
            found = self.beginning_of(self._number_at(end.position, inclusive=True), end)
            if found and (not query.checkpoint or self._has_checkpoint(end.position)):
                return SnapshotAnswer(snapshot=Snapshot(began=found.position, ended=end.position, time=end.event.time))
        return SnapshotAnswer(snapshot=None)

    def beginning_of(self, number: int, end: Stored) -> Beginning | None:
        """The start of the snapshot that ends in that row, unless the stream lost any of it."""
        ended = end.event.data
        for mark in self._marks(SnapshotBegan.event_type, first=Position(end.position.stream, 0), last=end.position):
            began = mark.event.data
            if (
                isinstance(began, SnapshotBegan)
                and isinstance(ended, SnapshotEnded)
                and began.snapshot == ended.snapshot
            ):
                first = self._number_at(mark.position, inclusive=True)
                whole = number - first == end.position.sequence - mark.position.sequence
                return Beginning(first, mark.position, began) if whole else None
        return None

    def _has_checkpoint(self, ended: Position) -> bool:
        parts: set[tuple[str, int]] = set()
        for mark in self._marks(Checkpoint.event_type, first=ended, order="oldest"):
            if isinstance(data := mark.event.data, Checkpoint) and data.ended == ended:
                parts.add((data.term, data.part))
                if sum(term == data.term for term, _ in parts) == data.parts:
                    return True
            elif isinstance(data, Checkpoint) and data.ended > ended:
                break
        return False

    def _marks(self, event_type: str, **bounds: Any) -> Iterator[Stored]:
        query = EventQuery.model_validate(
            {"uid": "", "type": event_type, "order": "newest", "limit": MARKS_AT_ONCE} | bounds
        )
        while True:
            page = self.events(query)
            yield from (record.decode() for record in page.events)
            if page.next is None:
                return
            query = query.model_copy(update={"after": page.next})

    def chain(self, query: ChainQuery) -> ChainPage:
        return verification.check(self._connection, self.head(), query)
