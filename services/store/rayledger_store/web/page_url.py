"""A page's URL. Its parameters hold all of the page's state."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from urllib.parse import urlencode
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from rayledger_core.reports.times import BadTime, Calendar
from rayledger_proto.base import Position
from rayledger_query.ledger import MAX_INTEGER
from rayledger_store.errors import HttpError

SELECTION = dict.fromkeys(("event", "lane", "at"))


@dataclass(frozen=True)
class PageUrl:
    """Links are relative, so the page also works behind a proxy that adds a prefix."""

    page: str
    parameters: dict[str, str]

    def __str__(self) -> str:
        query = urlencode(self.parameters, safe=":/")
        return f"./{self.page}?{query}" if query else f"./{self.page}"

    def get(self, name: str) -> str:
        return self.parameters.get(name, "")

    def but(self, **changes: object) -> "PageUrl":
        """The same page with these parameters changed. None removes one."""
        merged = {**self.parameters, **changes}
        return PageUrl(self.page, {name: _format(value) for name, value in merged.items() if value})

    def to(self, page: str, **parameters: object) -> "PageUrl":
        return PageUrl(page, {}).but(**parameters, tz=self.get("tz"))

    def selecting(self, **selection: object) -> "PageUrl":
        return self.but(**{**SELECTION, **selection})

    def zone(self) -> tzinfo:
        name = self.get("tz")
        try:
            return UTC if name in ("", "UTC") else ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise HttpError(400, f"There is no time zone {name!r}. Write it like Europe/Berlin.") from None

    def position(self, name: str) -> Position:
        with suppress(ValueError):
            if max(position := Position.parse(self.get(name))) <= MAX_INTEGER:
                return position
        raise HttpError(400, f"{name}={self.get(name)} is not a position, which reads STREAM:SEQUENCE.")

    def time_range(self, calendar: Calendar) -> tuple[datetime | None, datetime | None]:
        """Its end may be in the future."""
        since, until = (self.get(name).strip() or None for name in ("since", "until"))
        try:
            return calendar.stretch(("since", "until"), since, until, open_end=True)
        except BadTime as error:
            raise HttpError(400, f"The parameter {error}.") from None

    def moment(self, name: str, calendar: Calendar) -> datetime | Position:
        if re.match(r"\d{5,}:", self.get(name)):
            return self.position(name)
        try:
            return calendar.moment(name, self.get(name).strip() or "now")
        except BadTime as error:
            raise HttpError(400, f"The parameter {error}.") from None


def _format(value: object) -> str:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="milliseconds").replace(".000", "").replace("+00:00", "Z")
    return str(value)
