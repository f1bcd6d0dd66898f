"""Reads all the pages of a ledger's answer."""

from collections.abc import Iterator

from rayledger_proto.base import Position
from rayledger_proto.logs import LogChunk
from rayledger_query.ledger import EventQuery, Ledger, LogQuery, ObjectQuery, RawEvent, RecordedObject


def records(ledger: Ledger, query: EventQuery) -> Iterator[RawEvent]:
    """All that match, fetched as they are needed: `limit` is only the size of a page."""
    while True:
        page = ledger.events(query)
        yield from page.events
        if page.next is None:
            return
        query = query.model_copy(update={"after": page.next})


def latest(ledger: Ledger, query: EventQuery) -> RawEvent | None:
    return next(records(ledger, query.model_copy(update={"order": "newest", "limit": 1})), None)


def record_at(ledger: Ledger, position: Position) -> RawEvent | None:
    found = latest(ledger, EventQuery(first=position, last=position))
    return found if found and found.position == position else None


def objects(ledger: Ledger, query: ObjectQuery) -> Iterator[RecordedObject]:
    while True:
        page = ledger.objects(query)
        yield from page.objects
        if page.next is None:
            return
        query = query.model_copy(update={"after": page.next})


def log_chunks(ledger: Ledger, query: LogQuery) -> Iterator[LogChunk]:
    while True:
        page = ledger.logs(query)
        yield from page.chunks
        if not page.more:
            return
        query = query.model_copy(update={"after": page.last})


def root_of(ledger: Ledger, uid: str) -> RecordedObject | None:
    """The object's topmost recorded owner, or the object itself. A RayCronJob's jobs stand alone."""
    chain: dict[str, RecordedObject] = {}
    while uid and uid not in chain and (found := ledger.objects(ObjectQuery(uid=uid)).objects):
        if chain and found[0].kind == "RayCronJob":
            break
        chain[uid], uid = found[0], found[0].parent_uid
    return next(reversed(chain.values()), None)
