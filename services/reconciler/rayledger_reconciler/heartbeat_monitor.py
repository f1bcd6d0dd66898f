"""Turns missed heartbeats into gaps, which make the facts that a silent service supplied unknown."""

import asyncio
import time
from contextlib import aclosing, suppress

from rayledger_proto.gaps import Gap, GapCause
from rayledger_runtime.bus import Bus, follow
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.clock import now
from rayledger_runtime.service import first_of

SILENT_AFTER = 10
FIRST_BEAT_WITHIN = 24
"""A service that starts together with this one may have a slow API server to wait for."""
SECOND_CHANCE = 3
"""The last seconds of either. A service that was frozen or cut off together with this one beats again in them."""
LOOK_SECONDS = 1.0


async def watch_silences(bus: Bus) -> None:
    """Several processes may do this at once, since they all give a gap the same id."""
    watcher = HeartbeatMonitor(bus, "watcher", "watcher-silent", ("downtime", "watch-expired", "bus-outage"))
    await first_of(watcher.watch(), HeartbeatMonitor(bus, "prober", "prober-silent").watch())


class HeartbeatMonitor:
    def __init__(self, bus: Bus, service: str, cause: GapCause, own_causes: tuple[GapCause, ...] = ()) -> None:
        """`own_causes` are those of the gaps that the service opens itself."""
        self._bus, self._service, self._cause, self._causes = bus, service, cause, (cause, *own_causes)
        self._beats = 0
        self._proof = now()
        self._deadline = time.monotonic() + FIRST_BEAT_WITHIN
        self._opened_in: int | None = None
        """The stream in which this silence is known to have an open gap."""
        self._settled = False
        """Whether it is known that no gap is open, of this process or an earlier one."""

    def _heard(self, _: str) -> None:
        self._beats, self._deadline = self._beats + 1, time.monotonic() + SILENT_AFTER

    @property
    def _suspect(self) -> bool:
        return time.monotonic() >= self._deadline - SECOND_CHANCE

    async def watch(self) -> None:
        await self._bus.listen(self._bus.subjects.heartbeat(self._service), self._heard)
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            with suppress(*BUS_ERRORS):
                if self._suspect:
                    await self._open()
                elif self._beats and not self._settled:
                    await self._close()

    async def _open(self) -> None:
        self._settled, bus = False, self._bus
        bus.require_connection()
        stream, reconnects = (await bus.stream()).created, bus.reconnects
        if self._opened_in == stream:
            return
        await asyncio.sleep(SECOND_CHANCE)
        self._proof = await bus.last_heartbeat(self._service) or self._proof
        already_open = await self._open_gaps()
        if not self._suspect or bus.reconnects != reconnects:
            return
        if not already_open:
            message = f"the {self._service} stopped, or cannot see"
            await bus.publish(bus.event(Gap.from_proof(self._service, self._proof, self._cause, message)))
        self._opened_in = stream

    async def _close(self) -> None:
        self._opened_in, gaps = None, await self._open_gaps()
        self._proof = await self._bus.last_heartbeat(self._service) or self._proof
        # The beat that was heard may be the very one that a gap starts at.
        ended = [gap for gap in gaps if gap.since != self._proof]
        await self._bus.publish_all(self._bus.event(gap.closed(now())) for gap in ended)
        self._settled = len(ended) == len(gaps)

    async def _open_gaps(self) -> list[Gap]:
        latest: dict[str, Gap] = {}
        async with aclosing(follow(self._bus, None, topic=Gap.topic)) as batches:
            async for batch in batches:
                said = (delivery.decode().event.data for delivery in batch)
                latest |= {gap.id: gap for gap in said if isinstance(gap, Gap) and gap.cause in self._causes}
                if not batch or not batch[-1].pending:
                    break
        return [gap for gap in latest.values() if gap.until is None]
