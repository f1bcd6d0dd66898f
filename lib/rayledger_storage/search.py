"""Finds the rows that a query for events asks for, among the events and the evidence that outlived pruning."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Table, Text, cast, func, literal, select, tuple_

from rayledger_proto.base import Position
from rayledger_query.ledger import MAX_INTEGER, EventQuery
from rayledger_storage.rows import EventRow, position_of
from rayledger_storage.tables import events, evidence, floors, key, objects, to_micros


class EventSearch:
    def __init__(self, connection: Connection, installation: str) -> None:
        self._connection = connection
        self._installation = installation

    def floor(self) -> int:
        """The number of the last pruned row. Rows up to it count as gone, also while they are being deleted."""
        return self._connection.scalar(select(floors.c.number).filter_by(installation=self._installation)) or 0

    def rows(self, query: EventQuery) -> list[EventRow]:
        floor, (lower, upper) = self.floor(), self._bounds(query)
        parts = [(events, max(lower, floor + 1), upper)]
        if query.kept or query.is_selective or (query.first and query.first == query.last):
            parts.insert(0 if query.order == "oldest" else 1, (evidence, lower, min(upper, floor)))
        rows: list[EventRow] = []
        for table, first, last in parts:
            if first <= last and len(rows) < query.limit:
                rows += self._rows_of(table, query, first, last, query.limit - len(rows))
        return rows

    def _rows_of(self, table: Table, query: EventQuery, first: int, last: int, limit: int) -> list[EventRow]:
        ours = table.c.installation == self._installation
        if query.since and not (query.is_selective or query.first or query.after) and table is events:
            earliest = select(func.min(table.c.number + 0)).where(ours, table.c.time >= to_micros(query.since))
            first = max(first, self._connection.scalar(earliest) or last)
        # Ordering by an expression keeps the query planner on the index that narrows the search.
        number = table.c.number + 0 if query.family is not None else table.c.number
        conditions = [table.c.number.between(first, last), *self._about(table, query), *_during(table, query)]
        numbers = select(table.c.number).where(ours, *conditions)
        # In two steps, so that a family's bodies are not read only to be sorted away.
        wanted = self._connection.scalars(
            numbers.order_by(number.desc() if query.order == "newest" else number).limit(limit)
        ).all()
        rows = self._connection.execute(select(table).where(ours, table.c.number.in_(wanted))).all()
        return sorted(rows, key=lambda row: row.number, reverse=query.order == "newest")

    def family(self, uid: str) -> Select[Any]:
        family = select(cast(literal(key(uid)), Text).label("uid")).cte("family", recursive=True)
        child = objects.alias("child")
        children = select(child.c.uid).where(
            child.c.installation == self._installation, child.c.parent_uid == family.c.uid
        )
        # UNION, unlike UNION ALL, ends on a cycle of owners.
        return select(family.union(children).c.uid)

    def _about(self, table: Table, query: EventQuery) -> Iterator[ColumnElement[bool]]:
        if query.family is not None:
            yield table.c.uid.in_(self.family(query.family))
        if query.uid is not None:
            yield table.c.uid == key(query.uid)
        if query.topic is not None:
            by_object = query.family is not None or query.uid is not None
            yield (table.c.topic + "" if by_object else table.c.topic) == key(query.topic)
        if query.type is not None:
            yield table.c.type == key(query.type)

    def _bounds(self, query: EventQuery) -> tuple[int, int]:
        """The tightest row number on each side. Given two bounds, SQLite may seek by the looser and scan from it."""
        lower, upper = [1], [MAX_INTEGER]
        if query.first:
            lower.append(self.number_at(query.first, inclusive=False) + 1)
        if query.last:
            upper.append(self.number_at(query.last, inclusive=True))
        if query.after and query.order == "oldest":
            lower.append(self.number_at(query.after, inclusive=True) + 1)
        elif query.after:
            upper.append(self.number_at(query.after, inclusive=False))
        return max(lower), min(upper)

    def number_at(self, position: Position, *, inclusive: bool) -> int:
        """The number of the row at the position, or of the last row before it."""
        row = self._nearest(events, position)
        if row is None or row.number <= self.floor():
            row = self._nearest(evidence, position)
        return 0 if row is None else int(row.number) - (not inclusive and position_of(row) == position)

    def _nearest(self, table: Table, position: Position) -> EventRow | None:
        place = table.c.stream, table.c.sequence
        earlier = select(table.c.number, *place).where(
            table.c.installation == self._installation, tuple_(*place) <= tuple(position)
        )
        return self._connection.execute(earlier.order_by(*(each.desc() for each in place)).limit(1)).first()


def _during(table: Table, query: EventQuery) -> Iterator[ColumnElement[bool]]:
    # Publishers' clocks differ, so times only filter: they are in no exact order.
    if query.since:
        yield table.c.time + 0 >= to_micros(query.since)
    if query.until:
        yield table.c.time + 0 <= to_micros(query.until)
