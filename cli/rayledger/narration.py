"""Reads a family's events and has them told."""

from datetime import timedelta

from rayledger.history import LedgerReader, Window
from rayledger_core.reports.timeline import Entry, Missing, narrate
from rayledger_query.ledger import EventQuery, ObjectQuery, RecordedObject

RUN_UP = timedelta(hours=1)
"""So that an outage which ends in the window is told with its length."""
RUN_OUT = timedelta(minutes=5)
"""So that a decision in the window is told with its outcome."""


def entries_of(history: LedgerReader, root: RecordedObject, window: Window) -> list[Entry]:
    """A sentence compares a version with the one before, so reading starts at a snapshot, which has one of each."""
    if window.until and root.first_seen > window.until:
        return []
    start = history.snapshot(window.since - RUN_UP) if window.since else None
    missing = [
        Missing(member.gone_position, member.gone_at, member.ref)
        for member in history.objects(ObjectQuery(family=root.uid))
        if member.gone_how == "missing" and member.gone_position and member.gone_at
    ]
    query = EventQuery(family=root.uid, first=start and start.began, until=window.until and window.until + RUN_OUT)
    return [entry for entry in narrate(history.events(query), missing) if window.overlaps(entry.time, entry.time)]
