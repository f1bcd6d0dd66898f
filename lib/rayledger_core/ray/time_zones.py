"""Time zones, from the `tzdata` package and never from the host, so that every replica and every replay agree."""

from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from importlib.resources import files
from typing import NamedTuple
from zoneinfo import ZoneInfo

_QUARTER, _WEEK = timedelta(minutes=15), timedelta(days=7)
_SAMPLE_YEARS = datetime(2040, 1, 1, tzinfo=UTC), datetime(2051, 1, 1, tzinfo=UTC)
"""Far enough ahead that only a zone's standing rule applies, and enough of them for each date that it can give."""


class ClockChange(NamedTuple):
    """The times of day, with their date and no zone, that clocks skip or show twice."""

    start: datetime
    end: datetime
    skipped: bool


def named(name: str) -> tzinfo | None:
    """None if there is no such zone. Go's `Local` is the operator's zone, which is UTC in KubeRay's image."""
    if name in ("", "Local"):
        return UTC
    return _load(name) if name in names() else None


@cache
def names() -> frozenset[str]:
    return frozenset(files("tzdata").joinpath("zones").read_text().split())


@cache
def _load(name: str) -> ZoneInfo:
    with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return ZoneInfo.from_file(file, key=name)


@cache
def clock_changes(zone: tzinfo) -> tuple[ClockChange, ...]:
    """Examples of those that the zone has every year."""

    def offset(at: datetime) -> timedelta:
        return at.astimezone(zone).utcoffset() or timedelta(0)

    found, (at, end) = [], _SAMPLE_YEARS
    while at < end:
        before = offset(at)
        at += next((step for step in (_WEEK, 24 * _QUARTER) if offset(at + step) == before), _QUARTER)
        if (after := offset(at)) != before:
            wall = at.replace(tzinfo=None)
            found.append(ClockChange(wall + min(before, after), wall + max(before, after), after > before))
    return tuple(found)
