"""A view's URL, which holds all of its state."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, tzinfo
from urllib.parse import urlencode
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from rayledger_proto.base import Position
from rayledger_store.queries import MAX_INTEGER
from rayledger_store.refusal import Refusal

SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
AMOUNT = r"(\d{1,6})([smhdw])"
SELECTION = dict.fromkeys(("event", "lane", "at"))


@dataclass(frozen=True)
class Address:
    """Links are relative, so the page also works behind a proxy that adds a prefix."""

    page: str
    parameters: dict[str, str]

    def __str__(self) -> str:
        query = urlencode(self.parameters, safe=":/")
        return f"./{self.page}?{query}" if query else f"./{self.page}"

    def get(self, name: str) -> str:
        return self.parameters.get(name, "")

    def but(self, **changes: object) -> "Address":
        """None removes a parameter."""
        merged = {**self.parameters, **changes}
        return Address(self.page, {name: _written(value) for name, value in merged.items() if value})

    def to(self, page: str, **parameters: object) -> "Address":
        return Address(page, {}).but(**parameters, tz=self.get("tz"))

    def selecting(self, **selection: object) -> "Address":
        return self.but(**{**SELECTION, **selection})

    def zone(self) -> tzinfo:
        name = self.get("tz")
        try:
            return UTC if name in ("", "UTC") else ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise Refusal(400, f"There is no time zone {name!r}. Write it like Europe/Berlin.") from None

    def position(self, name: str) -> Position:
        with suppress(ValueError):
            if max(position := Position.parse(self.get(name))) <= MAX_INTEGER:
                return position
        raise Refusal(400, f"{name}={self.get(name)} is not a position, which reads STREAM:SEQUENCE.")

    def time(self, name: str, now: datetime) -> datetime | None:
        if not (text := self.get(name).strip()):
            return None
        with suppress(ValueError, OverflowError):
            if 1970 < (found := _parse_time(text, now, self.zone())).year < 9000:
                return found.astimezone(UTC)
        raise Refusal(400, f"{name}={text} is not a time. Write 30m, 14:05, 2026-03-01 14:05 or 2026-03-01T14:05:00Z.")

    def moment(self, name: str, now: datetime) -> datetime | Position:
        return self.position(name) if re.match(r"\d{5,}:", self.get(name)) else self.time(name, now) or now


def _parse_time(text: str, now: datetime, zone: tzinfo) -> datetime:
    if text == "now":
        return now
    if re.fullmatch(f"(?:{AMOUNT})+", text):
        return now - timedelta(seconds=sum(int(number) * SECONDS[unit] for number, unit in re.findall(AMOUNT, text)))
    text = text.replace(" UTC", "Z")
    if re.match(r"\d\d?:\d\d", text):
        clock = time.fromisoformat(text if text[2] == ":" else f"0{text}")
        found = datetime.combine(now.astimezone(clock.tzinfo or zone).date(), clock, clock.tzinfo or zone)
        return found if found <= now else found - timedelta(days=1)
    found = datetime.fromisoformat(text)
    return found if found.tzinfo else found.replace(tzinfo=zone)


def _written(value: object) -> str:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="milliseconds").replace(".000", "").replace("+00:00", "Z")
    return str(value)
