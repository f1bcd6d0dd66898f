"""Moments and ranges in a ledger, and how they are printed. Readable times are in the local zone, which TZ sets."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from rayledger_core.kube.text import clock
from rayledger_proto.base import Position

Moment = datetime | Position

FORMS = "30m, 14:05, yesterday, '2026-03-01 14:05', 2026-03-01T14:05:00Z or a position"


class TimeRange(NamedTuple):
    """Both ends are inclusive, and None leaves an end open."""

    since: datetime | None = None
    until: datetime | None = None

    def overlaps(self, start: datetime, end: datetime | None) -> bool:
        return not (self.until and start > self.until) and not (self.since and end and end < self.since)


def position_in(text: str) -> Position | None:
    with suppress(ValueError):
        if re.fullmatch(r"\d{5,18}:\d{1,18}", text.strip()):
            return Position.parse(text.strip())
    return None


def zone(moment: datetime) -> str:
    local = moment.astimezone()
    return "UTC" if local.tzname() == "UTC" else f"{local:%Z} (UTC{local.isoformat()[-6:]})"


def readable(moment: Moment) -> str:
    return f"position {moment}" if isinstance(moment, Position) else f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def rfc3339(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def dated(time: datetime) -> str:
    """In the form that incidents use for times of day, with the date before it."""
    return f"{time:%Y-%m-%d} {clock(time)}"
