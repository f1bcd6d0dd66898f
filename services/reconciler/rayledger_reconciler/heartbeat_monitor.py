"""Opens a gap when the watcher or the prober stops sending heartbeats, so that what it reported counts as unknown."""

import asyncio
import time
from contextlib import aclosing, suppress

from rayledger_proto.gaps import Gap, GapCause
from rayledger_runtime.bus import Bus, follow
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.clock import now
from rayledger_runtime.service import first_of

SILENT_AFTER = 10
FIRST_HEARTBEAT_WITHIN = 24
"""A service that starts together with this one may have a slow API server to wait for."""
SECOND_CHANCE = 3
"""The last seconds of either timeout. A service that was frozen or cut off along with this one recovers in them."""
POLL_SECONDS = 1.0


async def monitor_heartbeats(bus: Bus) -> None:
    """Several processes may do this at once, since they all give a gap the same id."""
    watcher = HeartbeatMonitor(bus, "watcher", "watcher-silent", ("downtime", "watch-expired", "bus-outage"))
    await first_of(watcher.watch(), HeartbeatMonitor(bus, "prober", "prober-silent").watch())


class HeartbeatMonitor:
    def __init__(self, bus: Bus, service: str, cause: GapCause, own_causes: tuple[GapCause, ...] = ()) -> None:
        """`own_causes` are those of the gaps that the service opens itself."""
        self._bus, self._service, self._cause, self._causes = bus, service, cause, (cause, *own_causes)
        self._heartbeats = 0
        self._last_heartbeat = now()
        self._deadline = time.monotonic() + FIRST_HEARTBEAT_WITHIN
        self._gap_stream: int | None = None
        """The stream that is known to hold an open gap for this outage."""
        self._no_gap_open = False
        """Whether it is known that no gap is open, whether this process or an earlier one opened it."""

    def _on_heartbeat(self, _: str) -> None:
        self._heartbeats, self._deadline = self._heartbeats + 1, time.monotonic() + SILENT_AFTER

    @property
    def _overdue(self) -> bool:
        return time.monotonic() >= self._deadline - SECOND_CHANCE

    async def watch(self) -> None:
        await self._bus.listen(self._bus.subjects.heartbeat(self._service), self._on_heartbeat)
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(*BUS_ERRORS):
                if self._overdue:
                    await self._open()
                elif self._heartbeats and not self._no_gap_open:
                    await self._close()

    async def _open(self) -> None:
        self._no_gap_open, bus = False, self._bus
        bus.require_connection()
        stream, reconnects = (await bus.stream()).created, bus.reconnects
        if self._gap_stream == stream:
            return
        await asyncio.sleep(SECOND_CHANCE)
        self._last_heartbeat = await bus.last_heartbeat(self._service) or self._last_heartbeat
        already_open = await self._open_gaps()
        if not self._overdue or bus.reconnects != reconnects:
            return
        if not already_open:
            message = f"the {self._service} stopped, or cannot see"
            await bus.publish(bus.event(Gap.from_proof(self._service, self._last_heartbeat, self._cause, message)))
        self._gap_stream = stream

    async def _close(self) -> None:
        self._gap_stream, gaps = None, await self._open_gaps()
        self._last_heartbeat = await self._bus.last_heartbeat(self._service) or self._last_heartbeat
        # A gap that starts at the latest heartbeat is not over: that may be the heartbeat that was received.
        ended = [gap for gap in gaps if gap.since != self._last_heartbeat]
        await self._bus.publish_all(self._bus.event(gap.closed(now())) for gap in ended)
        self._no_gap_open = len(ended) == len(gaps)

    async def _open_gaps(self) -> list[Gap]:
        latest: dict[str, Gap] = {}
        async with aclosing(follow(self._bus, None, topic=Gap.topic)) as batches:
            async for batch in batches:
                payloads = (delivery.decode().event.data for delivery in batch)
                latest |= {gap.id: gap for gap in payloads if isinstance(gap, Gap) and gap.cause in self._causes}
                if not batch or not batch[-1].pending:
                    break
        return [gap for gap in latest.values() if gap.until is None]
