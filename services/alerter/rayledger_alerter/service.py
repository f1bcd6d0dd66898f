"""The alerter service. It needs NATS and its receivers, and neither SQL nor Kubernetes."""

import asyncio
from collections.abc import Iterator

import structlog
from prometheus_client import Metric

from rayledger_alerter import config_file
from rayledger_alerter.config import Config
from rayledger_alerter.delivery_loop import DeliveryLoop
from rayledger_alerter.heartbeat import HeartbeatRelay
from rayledger_alerter.key_value import KeyValueStream
from rayledger_alerter.leader_lock import LeaderLock
from rayledger_alerter.metrics import delivery_metrics, heartbeat_metrics
from rayledger_runtime.bus import Bus
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.errors import UserError
from rayledger_runtime.retry import retrying
from rayledger_runtime.service import BaseService, first_of
from rayledger_runtime.settings import Settings

log = structlog.get_logger()

HEARTBEAT_SECONDS = 2
HAND_OVER_SECONDS = 2


class Alerter(BaseService):
    name = "alerter"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        cluster = settings.cluster_name or settings.context or ""
        self._config = config_file.load(settings.alerts, cluster) if settings.alerts else None
        self._heartbeats = HeartbeatRelay()
        self._bus: Bus | None = None
        self._delivery: DeliveryLoop | None = None
        self._standing_by = False

    def waiting_for(self) -> str | None:
        if self._bus is None or not self._bus.client.is_connected:
            return "NATS"
        if self._delivery and self._delivery.store.failing:
            return "NATS to take its state"
        # A standby is ready, or a rolling update would wait for it for ever.
        if self._config is None or self._standing_by or (self._delivery and self._delivery.is_caught_up):
            return None
        return "the incidents in NATS"

    def metrics(self) -> Iterator[Metric]:
        yield from heartbeat_metrics(self._heartbeats)
        yield from delivery_metrics(self._delivery.workers if self._delivery else [])

    async def run(self) -> None:
        async with Bus.connect(self.settings, self.name) as bus:
            self._bus = bus
            await self._heartbeats.listen(bus)
            await first_of(self._send_heartbeats(bus), *([self._deliver(bus, self._config)] if self._config else []))

    async def _send_heartbeats(self, bus: Bus) -> None:
        while True:
            if working := not self._standing_by and not self.waiting_for():
                await bus.send_heartbeat()
            await asyncio.sleep(HEARTBEAT_SECONDS if working else 0.2)

    async def _deliver(self, bus: Bus, config: Config) -> None:
        key_values = KeyValueStream(bus)
        lock = LeaderLock(key_values)
        while True:
            await lock.acquire(self._stand_by)
            self._standing_by = False
            delivery = self._delivery = DeliveryLoop(bus, key_values, config, self._heartbeats)
            log.info("delivering alerts", receivers=",".join(each.name for each in config.receivers))
            try:
                heartbeat = self._heartbeats.run(config, delivery.cluster)
                await first_of(delivery.run(), lock.hold(delivery.store.mark_all_changed), heartbeat)
            except asyncio.CancelledError:
                await _hand_over(delivery, lock)
                raise
            self._delivery = None

    def _stand_by(self) -> None:
        if not self._standing_by:
            log.info("another alerter holds the lock; standing by")
        self._standing_by = True


async def _hand_over(delivery: DeliveryLoop, lock: LeaderLock) -> None:
    try:
        async with asyncio.timeout(HAND_OVER_SECONDS):
            async for attempt in retrying(BUS_ERRORS, 0.1):
                with attempt:
                    # Since the last renewal, NATS may have been wiped, or another alerter may have taken over.
                    if await lock.renew(delivery.store.mark_all_changed) and delivery.store.loaded:
                        await delivery.store.save()
                    await lock.release()
    except (UserError, TimeoutError):
        log.warning("stopping without a last save, as NATS is away; some alerts may be sent again")
