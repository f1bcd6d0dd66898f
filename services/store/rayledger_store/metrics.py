"""The store's Prometheus metrics: its lag behind the stream, and its disk usage."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from rayledger_proto.base import Position
from rayledger_runtime.bus import Bus
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.clock import now


@dataclass(frozen=True)
class Lag:
    events: int
    since: datetime | None = None
    """When NATS received the oldest of them."""


async def measure_lag(bus: Bus | None, stored: Position | None) -> Lag | None:
    """None if NATS cannot be reached."""
    if bus is None or not bus.client.is_connected:
        return None
    try:
        state = await bus.stream()
        reached = max(stored.sequence if stored and stored.stream == state.created else 0, state.first - 1)
        if state.last <= reached:
            return Lag(0)
        return Lag(state.last - reached, (await bus.message(bus.subjects.stream, seq=reached + 1)).time)
    except BUS_ERRORS:
        return None


@dataclass
class StoreMetrics:
    """The latest measurements. One that is None is unknown, and has no sample."""

    lag: Lag | None = None
    size: int | None = None
    free: int | None = None

    def metrics(self, writable: bool) -> Iterator[Metric]:
        lag = self.lag
        waited = None if lag is None else max(0.0, (now() - lag.since).total_seconds()) if lag.since else 0
        for name, meaning, value in (
            ("lag_events", "Events in NATS that are not yet in the ledger.", lag.events if lag else None),
            ("lag_seconds", "How long the oldest event that is not yet in the ledger has waited.", waited),
            ("size_bytes", "What the ledger's database takes on disk.", self.size),
            ("disk_free_bytes", "Free space on the disk that holds a SQLite ledger.", self.free),
            ("writable", "1 if the store can write the ledger.", int(writable)),
        ):
            yield GaugeMetricFamily(f"rayledger_store_{name}", meaning, value=value)
