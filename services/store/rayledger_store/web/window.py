"""The time range that a chart shows, and its axis."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

from rayledger_proto.incidents import Incident
from rayledger_query.projections.incidents import time_around

MARGIN = 0.015
SHORTEST = timedelta(seconds=1)
WIDEST_MARGIN = timedelta(days=365)
MOST_TICKS = 8
DAY = 86400
STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, DAY, 2 * DAY, 7 * DAY)


class Tick(NamedTuple):
    x: float
    label: str


class Window(NamedTuple):
    start: datetime
    end: datetime

    @classmethod
    def between(cls, start: datetime, end: datetime) -> "Window":
        return cls(start, max(end, start + SHORTEST))

    @classmethod
    def around(cls, incident: Incident, now: datetime) -> "Window":
        return cls.between(*time_around(incident, now)).moved(0, MARGIN)

    @property
    def length(self) -> timedelta:
        return self.end - self.start

    def x(self, time: datetime) -> float:
        """Where a time is on the axis, from 0 to 100."""
        return round(min(100.0, max(0.0, (time - self.start) / self.length * 100)), 2)

    def overlaps(self, start: datetime, end: datetime | None) -> bool:
        return start <= self.end and (end is None or end >= self.start)

    def moved(self, start: float, end: float) -> "Window":
        """With each end shifted by that fraction of the length."""
        shifts = (max(-WIDEST_MARGIN, min(WIDEST_MARGIN, self.length * share)) for share in (start, end))
        return Window.between(self.start + next(shifts), self.end + next(shifts))

    def ticks(self, zone: tzinfo) -> list[Tick]:
        least = self.length.total_seconds() / MOST_TICKS
        step = next((each for each in STEPS if each >= least), (int(least) // DAY + 1) * DAY)
        form = "%H:%M:%S" if step < 60 else "%H:%M" if step < 10800 else "%b %d %H:%M" if step < DAY else "%b %d"
        offset = int((self.start.astimezone(zone).utcoffset() or timedelta()).total_seconds())
        first = (int(self.start.timestamp()) + offset) // step * step + step - offset
        times = (datetime.fromtimestamp(second, UTC) for second in range(first, int(self.end.timestamp()) + 1, step))
        return [Tick(self.x(time), time.astimezone(zone).strftime(form)) for time in times]
