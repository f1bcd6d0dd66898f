"""Wording that the timeline's sentences share."""

from datetime import datetime, timedelta
from typing import Any

from rayledger_core.kube.text import COLOUR, brief, counted, detail, duration, some, value

__all__ = ["COLOUR", "brief", "counted", "detail", "dig", "duration", "earlier", "some", "value"]

NOTICEABLE_DELAY = timedelta(seconds=30)


def earlier(time: datetime | None, seen: datetime) -> str:
    """A remark for what was recorded well after it happened, so that it is not taken for news."""
    return f" ({duration(seen - time)} earlier)" if time and seen - time > NOTICEABLE_DELAY else ""


def dig(body: Any, *keys: str) -> Any:
    for key in keys:
        body = body.get(key) if isinstance(body, dict) else None
    return body
