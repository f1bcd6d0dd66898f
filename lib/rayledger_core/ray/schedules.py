"""Cron schedules, with the meaning that robfig/cron v3 gives them, since KubeRay reads them with that library.

Python's cron libraries follow Vixie cron instead, which differs on `*/2` in a day field, on 7 as Sunday, on `@every`
and on daylight saving. No error quotes the schedule.
"""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

from rayledger_core.kube.durations import parse_duration

SECOND, MINUTE, DAY = timedelta(seconds=1), timedelta(minutes=1), timedelta(days=1)
_LONGEST_WAIT_DAYS = 8 * 366
"""From one 29 February to the next, across a year such as 2100."""
_LARGEST_OFFSET = timedelta(hours=15)
_DESCRIPTORS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_EVERY = "@every "
_GO_DURATION = re.compile(r"[-+]?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)([nuµμm]?s|m|h))+)")


class ScheduleError(ValueError):
    """Its message continues a sentence that starts with the field's name."""


@dataclass(frozen=True)
class Interval:
    """`@every`, which counts from the tick before and knows no time zone."""

    length: timedelta

    def next(self, after: datetime) -> datetime | None:
        return after.replace(microsecond=0) + self.length

    def latest(self, tick: datetime, until: datetime) -> datetime:
        """The last tick from `tick` to `until`."""
        return tick + (until - tick) // self.length * self.length


@dataclass(frozen=True)
class Calendar:
    """Ticks whenever the zone's clocks show a matching time: never in an hour they skip, twice in one they repeat."""

    minutes: frozenset[int]
    hours: frozenset[int]
    days: frozenset[int]
    months: frozenset[int]
    weekdays: frozenset[int]
    either_day: bool
    """Whether both day fields are restricted. A day then needs to match only one of them."""
    zone: tzinfo

    def has_day(self, day: date) -> bool:
        matches = day.day in self.days, day.isoweekday() % 7 in self.weekdays
        return day.month in self.months and (any(matches) if self.either_day else all(matches))

    def matches(self, wall: datetime) -> bool:
        return wall.minute in self.minutes and wall.hour in self.hours and self.has_day(wall)

    def next(self, after: datetime) -> datetime | None:
        """The first tick after that time, in UTC. None if there never is one."""
        at = after.astimezone(UTC).replace(second=0, microsecond=0) + MINUTE
        end = at + _LONGEST_WAIT_DAYS * DAY
        while at < end and self.minutes and self.hours:
            wall = at.astimezone(self.zone)
            if self.matches(wall):
                return at
            # Clocks change only on a quarter of an hour.
            in_hour = wall.hour in self.hours and self.has_day(wall)
            at += MINUTE if in_hour else (15 - wall.minute % 15) * MINUTE
            if not (self.has_day(wall) or self.has_day(wall + DAY)):
                days = (wall.date() + count * DAY for count in range(_LONGEST_WAIT_DAYS))
                if (day := next(filter(self.has_day, days), None)) is None:
                    return None
                at = max(at, datetime.combine(day, time(), UTC) - _LARGEST_OFFSET)
        return None

    def latest(self, tick: datetime, until: datetime) -> datetime:
        """The last tick from `tick` to `until`. It is found by halving, since there can be years of them."""
        none_after = until
        while (following := self.next(tick)) and following <= until:
            middle = following + (none_after - following) / 2
            if (later := self.next(middle)) and later <= until:
                tick = later
            else:
                tick, none_after = following, middle
        return tick


Schedule = Interval | Calendar


class _Field(NamedTuple):
    name: str
    low: int
    high: int
    words: tuple[str, ...] = ()
    """The names of its values, from `low` on."""


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31),
    _Field("month", 1, 12, ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")),
    _Field("day of the week", 0, 6, ("sun", "mon", "tue", "wed", "thu", "fri", "sat")),
)


@lru_cache(maxsize=1024)
def parse(text: str, zone: tzinfo = UTC) -> Schedule:
    if "TZ" in text:
        raise ScheduleError("cannot have TZ or CRON_TZ; name the zone in spec.timeZone")
    if text.startswith(_EVERY):
        return _interval(text.removeprefix(_EVERY))
    if text.startswith("@") and text not in _DESCRIPTORS:
        raise ScheduleError(f"has an unknown descriptor; there are {', '.join(_DESCRIPTORS)} and @every DURATION")
    parts = _DESCRIPTORS.get(text, text).split()
    if len(parts) != len(_FIELDS):
        raise ScheduleError(f"must have 5 fields ({', '.join(each.name for each in _FIELDS)}), and has {len(parts)}")
    ranges = [
        [_range(each, field) for each in part.split(",") if each] for part, field in zip(parts, _FIELDS, strict=True)
    ]
    minutes, hours, days, months, weekdays = (frozenset(n for values, _ in each for n in values) for each in ranges)
    either_day = not any(is_wildcard for _, is_wildcard in (*ranges[2], *ranges[4]))
    return Calendar(minutes, hours, days, months, weekdays, either_day, zone)


def _interval(text: str) -> Interval:
    if not _GO_DURATION.fullmatch(text):
        raise ScheduleError("must have a duration in h, m or s after @every, such as 90m or 1h30m")
    try:
        return Interval(max(parse_duration(text) // SECOND, 1) * SECOND)
    except ValueError:
        raise ScheduleError("has too long a duration after @every") from None


def _range(text: str, field: _Field) -> tuple[range, bool]:
    """Its values, and whether it is a wildcard. With a step above 1 it is not."""
    span, slash, step_text = text.partition("/")
    first, hyphen, last = span.partition("-")
    step = _number(step_text) if slash else 1
    if not step:
        raise ScheduleError(f"has a step in the {field.name} that is not a positive number")
    if first in ("*", "?"):
        return range(field.low, field.high + 1, step), step == 1
    start = _value(first, field)
    end = _value(last, field) if hyphen else field.high if slash else start
    if start > end:
        raise ScheduleError(f"has a range in the {field.name} that ends before it begins")
    return range(start, end + 1, step), False


def _value(text: str, field: _Field) -> int:
    value = field.low + field.words.index(text.lower()) if text.lower() in field.words else _number(text)
    if value is None or not field.low <= value <= field.high:
        words = f" or {field.words[0]} to {field.words[-1]}" if field.words else ""
        raise ScheduleError(f"has a value in the {field.name} that is not {field.low} to {field.high}{words}")
    return value


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"\+?[0-9]{1,18}", text) else None
