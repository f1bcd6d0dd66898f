"""Times as people type and read them: in the local zone, which TZ sets."""

import re
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta

from rayledger_proto.base import Position
from rayledger_runtime.errors import UserError

Moment = datetime | Position

SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
AMOUNT = r"(\d+(?:\.\d+)?) ?([smhdw]) ?"
FORMS = "30m, 14:05, '2026-03-01 14:05', 2026-03-01T14:05:00Z or a position"
LONGEST = 100


def parse_moment(text: str, flag: str, now: datetime) -> Moment:
    if len(text) > LONGEST:
        raise UserError(f"{flag} has over {LONGEST} characters, so it is not a time; write it as {FORMS}")
    # So that a time can be pasted as it was printed.
    words = text.strip().upper().replace(" UTC", "Z").removesuffix(f" {now.astimezone().tzname()}")
    with suppress(ValueError, OverflowError, OSError):
        if words == "NOW":
            return now
        if re.fullmatch(r"\d{5,18}:\d{1,18}", words):
            return Position.parse(words)
        if re.fullmatch(rf"-?(?:{AMOUNT})+(?:ago)?", words.lower()):
            amounts = re.findall(AMOUNT, words.lower())
            return _checked(now - timedelta(seconds=sum(float(number) * SECONDS[unit] for number, unit in amounts)))
        if re.match(r"\d\d?:\d\d", words):
            return _latest(time.fromisoformat(words if words[2] == ":" else f"0{words}"), now)
        return _checked(datetime.fromisoformat(words))
    raise UserError(f"{flag} {text!r} is not a time; write it as {FORMS}")


def _latest(clock: time, now: datetime) -> datetime:
    """Just after midnight, 23:50 means yesterday's."""
    today = now.astimezone(clock.tzinfo).date()
    found = datetime.combine(today, clock).astimezone(UTC)
    return found if found <= now else datetime.combine(today - timedelta(days=1), clock).astimezone(UTC)


def _checked(moment: datetime) -> datetime:
    if not 1000 < moment.year < 9000:
        raise ValueError("too far away to convert between zones")
    return moment.astimezone(UTC)


def zone(moment: datetime) -> str:
    local = moment.astimezone()
    return "UTC" if local.tzname() == "UTC" else f"{local:%Z} (UTC{local.isoformat()[-6:]})"


def readable(moment: Moment) -> str:
    return f"position {moment}" if isinstance(moment, Position) else f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def rfc3339(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
