"""Recorded history, whether a running store serves it or a file holds it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from rayledger.stores import running_store
from rayledger.terminal import note
from rayledger.times import Moment, parse_moment
from rayledger_proto.base import Position
from rayledger_proto.envelope import Stored
from rayledger_proto.gaps import Gap
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_store import walking
from rayledger_store.queries import (
    ChainPage,
    ChainQuery,
    EventQuery,
    Head,
    ObjectQuery,
    RecordedObject,
    Snapshot,
    SnapshotQuery,
    Source,
)


class Window(NamedTuple):
    """Both ends are inclusive; None is open."""

    since: datetime | None
    until: datetime | None

    def overlaps(self, start: datetime, end: datetime | None) -> bool:
        return not (self.until and start > self.until) and not (self.since and end and end < self.since)


class History:
    """Hides the paging. Every failure is a UserError."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def head(self) -> Head:
        return self.source.head()

    def present(self) -> datetime:
        """The time that the history speaks for: for an export, when it ends, and otherwise the clock's."""
        head = self.head()
        return min(head.export.made_at, head.export.scope.until or head.export.made_at) if head.export else now()

    def objects(self, query: ObjectQuery) -> Iterator[RecordedObject]:
        """Deleted ones too, in no useful order."""
        return walking.objects(self.source, query)

    def events(self, query: EventQuery) -> Iterator[Stored]:
        """All that match, fetched as they are needed: `limit` is only the size of a page."""
        return (record.decode() for record in walking.records(self.source, query))

    def latest(self, query: EventQuery) -> Stored | None:
        return next(self.events(query.model_copy(update={"order": "newest", "limit": 1})), None)

    def gaps(self, window: Window) -> list[tuple[Position, Gap]]:
        """The last word on each gap that touches the window, with where it was said."""
        recorded = ((stored.position, stored.event.data) for stored in self.events(EventQuery(topic=Gap.topic)))
        latest = {gap.id: (position, gap) for position, gap in recorded if isinstance(gap, Gap)}
        return [(position, gap) for position, gap in latest.values() if window.overlaps(gap.since, gap.until)]

    def snapshot(self, before: datetime | None, *, checkpoint: bool = False) -> Snapshot | None:
        """The latest complete one that ended by then. With `checkpoint`, one that a fold can start from."""
        return self.source.snapshot(SnapshotQuery(before=before, checkpoint=checkpoint)).snapshot

    def chain(self, find: str | None = None) -> Iterator[ChainPage]:
        page = self.source.chain(ChainQuery(find=find))
        yield page
        while page.more:
            yield (page := self.source.chain(ChainQuery(after=page.checked, find=find)))

    def time_of(self, moment: Moment) -> datetime:
        if not isinstance(moment, Position):
            return moment
        stored = self.latest(EventQuery(first=moment, last=moment))
        if stored is None or stored.position != moment:
            raise UserError(f"the ledger has no event at position {moment}; `timeline --verbose` shows positions")
        return stored.event.time

    def window(self, since: str | None, until: str | None) -> Window:
        """From --since and --until as they were typed."""
        start = self.time_of(parse_moment(since, "--since", now())) if since else None
        end = self.time_of(parse_moment(until, "--until", now())) if until else None
        if start and end and start > end:
            raise UserError(f"--since {since} is later than --until {until}")
        return Window(start, end)


@contextmanager
def open_history(
    server: str | None,
    ledger: Path | None,
    installation: str | None,
    context: str | None = None,
    *,
    whole: bool = False,
) -> Iterator[History]:
    """If both are named, the file wins, unless only the server was named on the command line.

    With `whole`, a store refuses a caller from whom it would otherwise keep something.
    """
    inherited = ledger == Path(os.environ.get("RAYLEDGER_LEDGER", "")) and server != os.environ.get("RAYLEDGER_SERVER")
    if ledger is None or (server and inherited):
        with running_store(server, installation, context, whole=whole) as store:
            if (head := store.head()).namespaces is not None:
                note(f"{head.user} may read only these namespaces: {', '.join(head.namespaces)}.")
            yield History(store)
        return
    # SQLAlchemy takes half a second to load, which a server's client need not wait for.
    from rayledger_store.file import open_ledger

    with open_ledger(ledger.expanduser(), installation) as reader:
        yield History(reader)
