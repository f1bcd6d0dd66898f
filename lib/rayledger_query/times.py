"""Times as people read them: in the local zone, which TZ sets."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from rayledger_proto.base import Position

Moment = datetime | Position

FORMS = "30m, 14:05, yesterday, '2026-03-01 14:05', 2026-03-01T14:05:00Z or a position"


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
