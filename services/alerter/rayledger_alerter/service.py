"""The alerter service. It needs NATS and its receivers, and neither SQL nor Kubernetes."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

import structlog
from prometheus_client import Metric

from rayledger_alerter import config_file
from rayledger_alerter.config import Config
from rayledger_alerter.delivery_loop import DeliveryLoop
from rayledger_alerter.heartbeat import Heartbeats
from rayledger_alerter.key_value import KeyValueStream
from rayledger_alerter.leader_lock import LeaderLock
from rayledger_alerter.metrics import delivery_metrics, pulse_metrics
from rayledger_runtime.bus import Bus
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.errors import UserError
from rayledger_runtime.service import Service, first_of
from rayledger_runtime.settings import Settings

log = structlog.get_logger()

BEAT_SECONDS = 2
FAREWELL_SECONDS = 2


class Alerter(Service):
    name = "alerter"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        cluster = settings.cluster_name or settings.context or ""
        self._config = config_file.load(settings.alerts, cluster) if settings.alerts else None
        self._pulse = Heartbeats()
        self._bus: Bus | None = None
        self._shift: DeliveryLoop | None = None
        self._standing_by = False

    def waiting_for(self) -> str | None:
        if self._bus is None or not self._bus.client.is_connected:
            return "NATS"
        if self._shift and self._shift.saver.failing:
            return "NATS to take its state"
        # A standby is ready, or a rolling update would wait for it for ever.
        if self._config is None or self._standing_by or (self._shift and self._shift.current):
            return None
        return "the incidents in NATS"

    def metrics(self) -> Iterator[Metric]:
        yield from pulse_metrics(self._pulse)
        yield from delivery_metrics(self._shift.couriers if self._shift else [])

    async def run(self) -> None:
        async with Bus.connect(self.settings, self.name) as bus:
            self._bus = bus
            await self._pulse.listen(bus)
            await first_of(self._beat(bus), *([self._deliver(bus, self._config)] if self._config else []))

    async def _beat(self, bus: Bus) -> None:
        while True:
            if working := not self._standing_by and not self.waiting_for():
                await bus.send_heartbeat()
            await asyncio.sleep(BEAT_SECONDS if working else 0.2)

    async def _deliver(self, bus: Bus, config: Config) -> None:
        shelf = KeyValueStream(bus)
        turn = LeaderLock(shelf)
        while True:
            await turn.take(self._stand_by)
            self._standing_by = False
            shift = self._shift = DeliveryLoop(bus, shelf, config, self._pulse)
            log.info("delivering alerts", receivers=",".join(each.name for each in config.receivers))
            try:
                heartbeat = self._pulse.pass_on(config, shift.cluster)
                await first_of(shift.run(), turn.keep(shift.saver.save_everything), heartbeat)
            except asyncio.CancelledError:
                await _hand_over(shift, turn)
                raise
            self._shift = None

    def _stand_by(self) -> None:
        if not self._standing_by:
            log.info("another alerter has the turn; standing by")
        self._standing_by = True


async def _hand_over(shift: DeliveryLoop, turn: LeaderLock) -> None:
    try:
        async with asyncio.timeout(FAREWELL_SECONDS):
            while True:
                with suppress(*BUS_ERRORS):
                    # Since the last renewal, NATS may have been wiped, or another alerter may have taken over.
                    if await turn.renew(shift.saver.save_everything) and shift.saver.loaded:
                        await shift.saver.save()
                    await turn.release()
                    return
                await asyncio.sleep(0.1)
    except (UserError, TimeoutError):
        log.warning("stopping without a last save, as NATS is away; some alerts may be sent again")
