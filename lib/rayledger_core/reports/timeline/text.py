"""Wording that the timeline's sentences share."""

import json
import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
NOTICEABLE_DELAY = timedelta(seconds=30)


def duration(span: timedelta) -> str:
    """In its two largest units, such as `2m5s`."""
    rest = max(0, round(span.total_seconds()))
    parts: list[str] = []
    for unit, size in UNITS:
        amount, rest = divmod(rest, size)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return "".join(parts[:2]) or "0s"


def earlier(time: datetime | None, seen: datetime) -> str:
    """A remark for what was recorded well after it happened, so that it is not taken for news."""
    return f" ({duration(seen - time)} earlier)" if time and seen - time > NOTICEABLE_DELAY else ""


def brief(text: Any, limit: int = 300) -> str:
    """One line. Of a Python traceback that is the last, which names the error."""
    text = COLOUR.sub("", str(text or "")).strip()
    if "Traceback (most recent call last)" in text:
        text = text.splitlines()[-1]
    text = " ".join(text.split())
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def detail(text: Any) -> str:
    """To be appended to a sentence."""
    return f": {shortened}" if (shortened := brief(text)) else ""


def value(item: Any) -> str:
    return brief(item if item and isinstance(item, str) else json.dumps(item, default=str), 60)


def some(items: Iterable[str], limit: int = 4, between: str = ", ") -> str:
    listed = list(items)
    return between.join(listed[:limit]) + (f" and {len(listed) - limit} more" if len(listed) > limit else "")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def dig(body: Any, *keys: str) -> Any:
    for key in keys:
        body = body.get(key) if isinstance(body, dict) else None
    return body
