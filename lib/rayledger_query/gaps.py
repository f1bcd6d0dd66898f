"""The stretches of time in which rayledger may have missed something."""

from collections.abc import Iterable
from datetime import datetime

from rayledger_proto.base import Position
from rayledger_proto.envelope import Stored
from rayledger_proto.gaps import Gap
from rayledger_query.freshness import Freshness
from rayledger_query.times import TimeRange


class GapLog:
    """The latest version of each gap, with its position. A gap is published again when it ends."""

    def __init__(self, events: Iterable[Stored] = ()) -> None:
        self._latest: dict[str, tuple[Position, Gap]] = {}
        for stored in events:
            self.apply(stored)

    def apply(self, stored: Stored) -> None:
        if isinstance(gap := stored.event.data, Gap):
            self._latest[gap.id] = stored.position, gap

    def overlapping(self, since: datetime | None = None, until: datetime | None = None) -> list[tuple[Position, Gap]]:
        times = TimeRange(since, until)
        return [(position, gap) for position, gap in self._latest.values() if times.overlaps(gap.since, gap.until)]

    def with_silence(
        self, freshness: Freshness, last: Position | None, since: datetime | None = None, until: datetime | None = None
    ) -> list[tuple[Position, Gap]]:
        """Adds the gap that nobody could record, after the `last` event, if heartbeats are missing and none is open."""
        gaps, silence = self.overlapping(since, until), freshness.gap
        if silence and TimeRange(since, until).overlaps(silence.since, None) and all(gap.until for _, gap in gaps):
            gaps.append((last or Position(0, 0), silence))
        return gaps
