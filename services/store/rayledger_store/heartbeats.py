"""Tracks up to what time the ledger is complete. Its last event cannot say, since an idle cluster produces none."""

from collections import deque
from contextlib import suppress
from datetime import datetime

from rayledger_proto.base import Position
from rayledger_runtime.bus import Bus
from rayledger_runtime.bus.connection import BUS_ERRORS

MOST_PENDING = 100


class Heartbeats:
    """A heartbeat counts once everything that was published before it has been stored."""

    def __init__(self) -> None:
        self._pending: deque[tuple[datetime, Position]] = deque()
        self._seen_at: datetime | None = None

    async def read(self, bus: Bus) -> None:
        with suppress(*BUS_ERRORS):
            bus.require_connection()
            if len(self._pending) < MOST_PENDING and (watcher := await bus.last_heartbeat("watcher")):
                # A stopped reconciler leaves incidents missing, so it counts too, unless there never was one.
                time = min(watcher, await bus.last_heartbeat("reconciler") or watcher)
                head = (await bus.stream()).head
                self._pending = deque(each for each in self._pending if each[1].stream == head.stream)
                self._pending.append((time, head))

    def seen_at(self, stored: Position | None) -> datetime | None:
        while self._pending and _has_reached(stored, self._pending[0][1]):
            self._seen_at = self._pending.popleft()[0]
        return self._seen_at


def _has_reached(stored: Position | None, head: Position) -> bool:
    return stored is not None and stored.stream == head.stream and stored.sequence >= head.sequence
