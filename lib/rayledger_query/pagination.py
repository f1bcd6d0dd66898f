"""Goes through a source's pages."""

from collections.abc import Iterator

from rayledger_proto.base import Position
from rayledger_query.ledger import EventQuery, Ledger, ObjectQuery, Record, RecordedObject


def records(source: Ledger, query: EventQuery) -> Iterator[Record]:
    """All that match, fetched as they are needed: `limit` is only the size of a page."""
    while True:
        page = source.events(query)
        yield from page.events
        if page.next is None:
            return
        query = query.model_copy(update={"after": page.next})


def latest(source: Ledger, query: EventQuery) -> Record | None:
    return next(records(source, query.model_copy(update={"order": "newest", "limit": 1})), None)


def record_at(source: Ledger, position: Position) -> Record | None:
    found = latest(source, EventQuery(first=position, last=position))
    return found if found and found.position == position else None


def objects(source: Ledger, query: ObjectQuery) -> Iterator[RecordedObject]:
    while True:
        page = source.objects(query)
        yield from page.objects
        if page.next is None:
            return
        query = query.model_copy(update={"after": page.next})


def root_of(source: Ledger, uid: str) -> RecordedObject | None:
    """The object's topmost recorded owner, or the object itself."""
    line: dict[str, RecordedObject] = {}
    while uid and uid not in line and (found := source.objects(ObjectQuery(uid=uid)).objects):
        line[uid], uid = found[0], found[0].parent_uid
    return next(reversed(line.values()), None)
