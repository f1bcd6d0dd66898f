"""Checks one page of the hash chain against the rows as they are now."""

from collections.abc import Sequence

from sqlalchemy import Connection, Table, func, select

from rayledger_proto.envelope import Unreadable
from rayledger_query.ledger import ChainFault, ChainPage, ChainQuery, Damaged, LedgerHead, Pruned, RawEvent
from rayledger_storage import chain, codec
from rayledger_storage.rows import EventRow, position_of, restore
from rayledger_storage.tables import events, evidence, index_columns

ROWS_PER_PAGE = 1000


def check(connection: Connection, head: LedgerHead, query: ChainQuery) -> ChainPage:
    """Rows that were added after `head` was read are left for the next call."""
    if head.pruned and query.after < head.pruned.events:
        return _check_evidence(connection, head.installation, head.pruned, query)
    page = _floor(head.pruned, None) if head.pruned else ChainPage(checked=0, position=None, hash=chain.ORIGIN.hex())
    resumed = query.after > page.checked
    rows = _rows(connection, events, head.installation, query.after - resumed)
    if resumed and rows:
        page = _advanced(page, rows.pop(0), None)
    rows = [row for row in rows if row.number <= head.events] or rows
    page = _check_rows(connection, rows, page, query.find)
    if page.fault:
        return page
    if rows and page.checked < head.events:
        return page.model_copy(update={"more": True})
    if page.hash != head.hash and page.checked <= head.events:
        reason = f"the rows do not lead to the head, row {head.events}: the newest were removed or replaced"
        return page.model_copy(update={"fault": ChainFault(position=head.position, reason=reason)})
    return page


def _check_evidence(connection: Connection, installation: str, pruned: Pruned, query: ChainQuery) -> ChainPage:
    """The rows around them are pruned, so each is checked against its saved previous hash, and all are counted."""
    rows = [row for row in _rows(connection, evidence, installation, query.after) if row.number <= pruned.events]
    if rows:
        page = ChainPage(checked=query.after, position=None, hash=chain.ORIGIN.hex())
        page = _check_rows(connection, rows, page, query.find)
        if page.fault or page.checked < pruned.events:
            return page.model_copy(update={"more": not page.fault})
    held = select(func.count()).where(evidence.c.installation == installation, evidence.c.number <= pruned.events)
    floor = _floor(pruned, query.find).model_copy(update={"found": page.found} if rows and page.found else {})
    if (count := connection.scalar(held)) != pruned.kept:
        reason = f"{pruned.kept} events up to it were kept as incidents' evidence, and there are {count}"
        return floor.model_copy(update={"fault": ChainFault(position=pruned.position, reason=reason)})
    return floor.model_copy(update={"more": True})


def _floor(pruned: Pruned, find: str | None) -> ChainPage:
    found = pruned.position if pruned.hash == find else None
    return ChainPage(checked=pruned.events, position=pruned.position, hash=pruned.hash, found=found)


def _rows(connection: Connection, table: Table, installation: str, after: int) -> list[EventRow]:
    stretch = select(table).where(table.c.installation == installation, table.c.number > after)
    return list(connection.execute(stretch.order_by(table.c.number).limit(ROWS_PER_PAGE + 1)))


def _check_rows(connection: Connection, rows: Sequence[EventRow], page: ChainPage, find: str | None) -> ChainPage:
    try:
        # No cache is used: a row may have been damaged since it was last read.
        for row, record in zip(rows, restore(connection, rows, codec.VersionCache()), strict=True):
            if isinstance(record, Damaged):
                raise record
            if reason := _fault_in(row, record, page):
                raise Damaged(record.position, reason)
            page = _advanced(page, row, find)
    except Damaged as damage:
        return page.model_copy(update={"fault": ChainFault(position=damage.position, reason=damage.reason)})
    return page


def _advanced(page: ChainPage, row: EventRow, find: str | None) -> ChainPage:
    found = position_of(row) if row.hash.hex() == find else page.found
    return ChainPage(checked=row.number, position=position_of(row), hash=row.hash.hex(), found=found)


def _fault_in(row: EventRow, record: RawEvent, before: ChainPage) -> str | None:
    is_evidence = "previous" in row._fields
    if not is_evidence and row.number != before.checked + 1:
        return f"row {before.checked + 1}, which came before it, is missing"
    previous = row.previous if is_evidence else bytes.fromhex(before.hash)
    if not isinstance(previous, bytes) or chain.link(previous, record.position, record.raw) != row.hash:
        return "its hash does not follow from its content and the row before it"
    event = record.decode().event
    # Another release may read other types than the one that wrote the row.
    if record.readable and not isinstance(event.data, Unreadable):
        for name, value in index_columns(event).items():
            if getattr(row, name) != value:
                return f"its column {name} does not match its content"
    return None
