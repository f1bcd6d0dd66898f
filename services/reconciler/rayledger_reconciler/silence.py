"""Turns missed heartbeats into gaps, which make the facts that a silent service supplied unknown."""

import asyncio
import uuid

from rayledger_proto.gaps import Gap, GapCause
from rayledger_runtime.bus import Bus
from rayledger_runtime.clock import now

SILENT_AFTER = 10


class Silence:
    def __init__(self, bus: Bus, service: str, cause: GapCause) -> None:
        self._bus, self._service, self._cause = bus, service, cause
        self._heard_at = now()
        self._quiet_ticks = 0
        self._gap: Gap | None = None

    def _heard(self, _: str) -> None:
        self._heard_at, self._quiet_ticks = now(), 0

    async def watch(self) -> None:
        await self._bus.listen(self._bus.subjects.heartbeat(self._service), self._heard)
        while True:
            await asyncio.sleep(1)
            # Counted in ticks while connected, so that our own stall or a NATS outage blames nobody.
            self._quiet_ticks += self._bus.client.is_connected
            if self._quiet_ticks >= SILENT_AFTER and self._gap is None:
                message = f"the {self._service} stopped, or cannot see"
                self._gap = Gap(id=uuid.uuid4().hex[:12], cause=self._cause, message=message, since=self._heard_at)
                await self._bus.publish(self._bus.event(self._gap))
            elif self._quiet_ticks < SILENT_AFTER and self._gap:
                await self._bus.publish(self._bus.event(self._gap.model_copy(update={"until": self._heard_at})))
                await self._bus.request_snapshot(f"the {self._service} is back")
                self._gap = None
