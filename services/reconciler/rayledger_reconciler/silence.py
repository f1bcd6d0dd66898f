"""Turns missed heartbeats into gaps, which make the facts that a silent service supplied unknown."""

import asyncio
import uuid
from contextlib import aclosing
from datetime import datetime

from rayledger_proto.gaps import Gap, GapCause
from rayledger_runtime.bus import Bus, follow
from rayledger_runtime.clock import now

SILENT_AFTER = 10
TICK_SECONDS = 1.0


class Silence:
    def __init__(self, bus: Bus, service: str, cause: GapCause) -> None:
        self._bus, self._service, self._cause = bus, service, cause
        self._heard_at: datetime | None = None
        self._quiet_ticks = 0

    def _heard(self, _: str) -> None:
        self._heard_at, self._quiet_ticks = now(), 0

    async def watch(self) -> None:
        started = now()
        await self._bus.listen(self._bus.subjects.heartbeat(self._service), self._heard)
        gaps = await self._left_open()
        while True:
            await asyncio.sleep(TICK_SECONDS)
            # Counted in ticks while connected, so that our own stall or a NATS outage blames nobody.
            self._quiet_ticks += self._bus.client.is_connected
            if self._quiet_ticks >= SILENT_AFTER and not gaps:
                message, since = f"the {self._service} stopped, or cannot see", self._heard_at or started
                gaps = [Gap(id=uuid.uuid4().hex[:12], cause=self._cause, message=message, since=since)]
                await self._bus.publish(self._bus.event(gaps[0]))
            elif self._quiet_ticks < SILENT_AFTER and self._heard_at and gaps:
                closed, gaps = [gap.model_copy(update={"until": self._heard_at}) for gap in gaps], []
                await self._bus.publish_all(map(self._bus.event, closed))
                await self._bus.request_snapshot(f"the {self._service} is back")

    async def _left_open(self) -> list[Gap]:
        """By earlier reconcilers."""
        latest: dict[str, Gap] = {}
        async with aclosing(follow(self._bus, None, topic=Gap.topic)) as batches:
            async for batch in batches:
                said = (delivery.decode().event.data for delivery in batch)
                latest |= {gap.id: gap for gap in said if isinstance(gap, Gap) and gap.cause == self._cause}
                if not batch or not batch[-1].pending:
                    break
        return [gap for gap in latest.values() if gap.until is None]
