"""Placeholders for the events that an export of some namespaces leaves out.

A view takes a jump in sequence numbers for lost events. So a run of omitted events is stored as one row, at the run's
last position, and whoever reads the whole stream is given a placeholder at each of its positions.
"""

from datetime import datetime
from functools import lru_cache
from typing import ClassVar

import orjson

from rayledger_proto.base import Payload
from rayledger_proto.envelope import Event, wrap

PREFIX = b'{"specversion":"1.0","id":"omitted",'


class Omitted(Payload):
    """Never published."""

    event_type: ClassVar[str] = "io.rayledger.omitted.v1"
    topic: ClassVar[str] = "omitted"

    count: int


def placeholder(count: int, time: datetime) -> Event:
    return wrap(Omitted(count=count), id="omitted", source="/rayledger", time=time)


@lru_cache(maxsize=1)
def read(raw: bytes, time: datetime) -> Event | None:
    try:
        fields = orjson.loads(raw)
        count = fields["data"]["count"] if fields["type"] == Omitted.event_type else None
    except (orjson.JSONDecodeError, KeyError, TypeError):
        return None
    return placeholder(count, time) if isinstance(count, int) and count > 0 else None
