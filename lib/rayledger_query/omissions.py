"""What stands for the events that a narrowed export leaves out.

The fold takes a jump in sequence for a loss. So a run of omitted events is one row, at the run's last position, and
whoever reads the whole stream is given a stand-in at each of its positions.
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


def stand_in(count: int, time: datetime) -> Event:
    return wrap(Omitted(count=count), id="omitted", source="/rayledger", time=time)


@lru_cache(maxsize=1)
def read(raw: bytes, time: datetime) -> Event | None:
    try:
        fields = orjson.loads(raw)
        count = fields["data"]["count"] if fields["type"] == Omitted.event_type else None
    except (orjson.JSONDecodeError, KeyError, TypeError):
        return None
    return stand_in(count, time) if isinstance(count, int) and count > 0 else None
