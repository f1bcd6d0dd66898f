"""Beats while the watcher can see, and records a gap for the time that it could not."""

from datetime import datetime

import structlog

from rayledger_proto.gaps import Gap, GapCause
from rayledger_runtime.bus import Bus
from rayledger_runtime.clock import now

log = structlog.get_logger()


class Heartbeat:
    """A gap starts at the last beat's proof, and is named after it. So any process can close what another opened."""

    def __init__(self, bus: Bus, last_beat: datetime | None) -> None:
        self.gap: Gap | None = None
        """Until it has been closed, nothing beats."""
        self._bus = bus
        self._proof = last_beat or now()
        self._opened_for: object = None
        if last_beat:
            self.miss("downtime", "the watcher was not running")

    def miss(self, cause: GapCause, message: str) -> None:
        """The first cause stands, unless it is no more than silence."""
        if self.gap is None or (self.gap.cause == "watcher-silent" and cause != self.gap.cause):
            self.gap = Gap.from_proof("watcher", self._proof, cause, message)

    async def open_gap(self, view: object) -> None:
        """An open gap makes a view incomplete, so it is published anew whenever `view` is another."""
        if self.gap and self._opened_for != view:
            log.warning("cannot see the cluster", since=self.gap.since.isoformat(timespec="seconds"))
            await self._bus.publish(self._bus.event(self.gap))
            self._opened_for = view

    async def beat(self, proof: datetime) -> None:
        if gap := self.gap:
            self.gap = self._opened_for = None
            await self._bus.publish(self._bus.event(gap.closed(now())))
        if self.gap is None and await self._bus.send_heartbeat(at=proof):
            self._proof = proof
