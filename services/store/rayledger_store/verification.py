"""Checks a stretch of the chain against the rows as they are now."""

from sqlalchemy import Connection, select

from rayledger_proto.envelope import Unreadable
from rayledger_store import chain, codec
from rayledger_store.queries import ChainPage, ChainQuery, Fault, Head, Record
from rayledger_store.rows import Damaged, EventRow, position_of, restore
from rayledger_store.tables import events, index_columns

ROWS = 1000


def check(connection: Connection, head: Head, query: ChainQuery) -> ChainPage:
    """Rows that were added after `head` was read are left for the next call."""
    stretch = select(events).where(events.c.installation == head.installation, events.c.number >= query.after)
    rows = list(connection.execute(stretch.order_by(events.c.number).limit(ROWS + 1)))
    page = ChainPage(checked=0, position=None, hash=chain.ORIGIN.hex())
    if query.after and rows:
        page = _advanced(page, rows.pop(0), None)
    try:
        # Nothing remembered is trusted: a row may have been damaged since it was last read.
        for row, record in zip(rows, restore(connection, rows, codec.Recent()), strict=True):
            if reason := _fault_in(row, record, page):
                raise Damaged(record.position, reason)
            page = _advanced(page, row, query.find)
            if row.number == head.events:
                break
    except Damaged as damage:
        return page.model_copy(update={"fault": Fault(position=damage.position, reason=damage.reason)})
    if rows and page.checked < head.events:
        return page.model_copy(update={"more": True})
    if page.hash != head.hash and page.checked <= head.events:
        reason = f"the rows do not lead to the head, row {head.events}: the newest were removed or replaced"
        return page.model_copy(update={"fault": Fault(position=head.position, reason=reason)})
    return page


def _advanced(page: ChainPage, row: EventRow, find: str | None) -> ChainPage:
    found = position_of(row) if row.hash.hex() == find else page.found
    return ChainPage(checked=row.number, position=position_of(row), hash=row.hash.hex(), found=found)


def _fault_in(row: EventRow, record: Record, before: ChainPage) -> str | None:
    if row.number != before.checked + 1:
        return f"row {before.checked + 1}, which came before it, is missing"
    if chain.link(bytes.fromhex(before.hash), record.position, record.raw) != row.hash:
        return "its hash does not follow from its content and the row before it"
    event = record.decode().event
    # Another release may read other types than the one that wrote the row.
    if record.readable and not isinstance(event.data, Unreadable):
        for name, value in index_columns(event).items():
            if getattr(row, name) != value:
                return f"its column {name} does not match its content"
    return None
