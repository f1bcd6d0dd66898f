"""Recorded history, whether a running store serves it or a file holds it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

from rayledger.sight import Trust
from rayledger.stores import running_store
from rayledger.terminal import note
from rayledger_core.reports.timeline.text import counted
from rayledger_core.reports.times import BadTime, Calendar
from rayledger_core.state.coverage import blindness
from rayledger_proto.base import Position
from rayledger_proto.envelope import Stored
from rayledger_proto.gaps import Gap
from rayledger_query import pagination
from rayledger_query.freshness import Coverage, Freshness, limits, sight_of
from rayledger_query.ledger import (
    ChainPage,
    ChainQuery,
    EventPage,
    EventQuery,
    Head,
    Ledger,
    ObjectQuery,
    RecordedObject,
    Snapshot,
    SnapshotQuery,
)
from rayledger_query.times import Moment, position_in
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError


class Window(NamedTuple):
    """Both ends are inclusive; None is open."""

    since: datetime | None
    until: datetime | None

    def overlaps(self, start: datetime, end: datetime | None) -> bool:
        return not (self.until and start > self.until) and not (self.since and end and end < self.since)


class _Noting:
    """A source that notes which damaged rows were left out of its pages."""

    def __init__(self, source: Ledger, damaged: set[Position]) -> None:
        self._source, self._damaged = source, damaged

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def events(self, query: EventQuery) -> EventPage:
        self._damaged.update((page := self._source.events(query)).damaged)
        return page


class LedgerReader:
    """Hides the paging. Every failure is a UserError."""

    def __init__(self, source: Ledger, *, live: bool = True) -> None:
        """`live` says that a running store serves it."""
        self.live = live
        self.damaged: set[Position] = set()
        self.source = cast(Ledger, _Noting(source, self.damaged))

    def head(self) -> Head:
        return self.source.head()

    @cached_property
    def sight(self) -> Freshness:
        return sight_of(self.head(), now(), live=self.live)

    def present(self) -> datetime:
        """The time that the history speaks for: the end of an export or of a stopped ledger, or else the clock's."""
        return self.sight.present

    def beginning(self) -> datetime | None:
        first = next(self.events(EventQuery(kept=True, limit=1)), None)
        return first.event.time if first else None

    def trust(self, at: datetime | None = None) -> Trust:
        """Of an answer about that time, or else about the present. Ask last, since it counts the damage so far."""
        head = self.head()
        if at is None and head.export:
            # An export that was cut short still says how the gaps that reach into it ended.
            at = self.present()
        blind = blindness((gap for _, gap in self._gaps), self.sight.silence, at)
        clock = now() if blind and blind.stopped else self.present()
        return Trust(head.cluster, clock, blind, len(self.damaged))

    def objects(self, query: ObjectQuery) -> Iterator[RecordedObject]:
        """Deleted ones too, in no useful order."""
        return pagination.objects(self.source, query)

    def events(self, query: EventQuery) -> Iterator[Stored]:
        """All that match, fetched as they are needed: `limit` is only the size of a page."""
        return (record.decode() for record in pagination.records(self.source, query))

    def latest(self, query: EventQuery) -> Stored | None:
        return next(self.events(query.model_copy(update={"order": "newest", "limit": 1})), None)

    def gaps(self, window: Window) -> list[tuple[Position, Gap]]:
        """The last word on each gap that touches the window, with where it was said."""
        return [(position, gap) for position, gap in self._gaps if window.overlaps(gap.since, gap.until)]

    def gaps_and_silence(self, window: Window) -> list[tuple[Position, Gap]]:
        """Also the gap that nobody could record, if heartbeats are missing and no recorded gap says so."""
        gaps, silence = self.gaps(window), self.sight.gap
        if silence and window.overlaps(silence.since, None) and all(gap.until for _, gap in gaps):
            gaps.append((self.head().position or Position(0, 0), silence))
        return gaps

    @cached_property
    def _gaps(self) -> list[tuple[Position, Gap]]:
        recorded = ((stored.position, stored.event.data) for stored in self.events(EventQuery(topic=Gap.topic)))
        return list({gap.id: (position, gap) for position, gap in recorded if isinstance(gap, Gap)}.values())

    def coverage(self, at: datetime | None = None) -> Coverage:
        if (snapshot := self.snapshot(at)) is None:
            return Coverage()
        return Coverage.of(*(self.latest(EventQuery(first=it, last=it)) for it in (snapshot.began, snapshot.ended)))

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

    def moment(self, text: str, flag: str) -> Moment:
        try:
            return position_in(text) or self._calendar().moment(flag, text)
        except BadTime as error:
            raise UserError(str(error)) from None

    def window(self, since: str | None, until: str | None) -> Window:
        """From --since and --until as they were typed."""
        if not (since or until):
            return Window(None, None)
        start, end = (
            self.time_of(found) if each and (found := position_in(each)) else each or None for each in (since, until)
        )
        try:
            return Window(
                *self._calendar().stretch(("--since", "--until"), start, end, open_end=not self.head().export)
            )
        except BadTime as error:
            raise UserError(str(error)) from None

    def _calendar(self) -> Calendar:
        return Calendar(self.present(), None, self.beginning() or self.present() if self.sight.ended else None)


@contextmanager
def open_history(
    server: str | None,
    ledger: Path | None,
    installation: str | None,
    context: str | None = None,
    *,
    whole: bool = False,
) -> Iterator[LedgerReader]:
    """If both are named, the file wins, unless only the server was named on the command line.

    With `whole`, a store refuses a caller from whom it would otherwise keep something.
    """
    inherited = ledger == Path(os.environ.get("RAYLEDGER_LEDGER", "")) and server != os.environ.get("RAYLEDGER_SERVER")
    if ledger is None or (server and inherited):
        with running_store(server, installation, context, whole=whole) as store:
            for limit in limits(store.head()):
                note(limit)
            yield from _reporting_damage(LedgerReader(store))
        return
    # SQLAlchemy takes half a second to load, which a server's client need not wait for.
    from rayledger_storage.file import open_ledger

    with open_ledger(ledger.expanduser(), installation) as reader:
        yield from _reporting_damage(LedgerReader(reader, live=False))


def _reporting_damage(history: LedgerReader) -> Iterator[LedgerReader]:
    try:
        yield history
    finally:
        if history.damaged:
            note(f"The ledger is damaged: {counted(len(history.damaged), 'event')} left out; run `rayledger verify`.")
