"""Sends heartbeats while the watches are current, and records a gap for the time that they were not."""

from datetime import datetime

import structlog

from rayledger_proto.gaps import Gap, GapCause
from rayledger_runtime.bus import Bus
from rayledger_runtime.clock import now

log = structlog.get_logger()


class Heartbeat:
    """A gap starts at the last heartbeat's proof and takes its id from it, so a new process can close an old gap."""

    def __init__(self, bus: Bus, last_heartbeat: datetime | None) -> None:
        self.gap: Gap | None = None
        """No heartbeat is sent until it has been closed."""
        self._bus = bus
        self._proof = last_heartbeat or now()
        self._opened_for: object = None
        if last_heartbeat:
            self.note_gap("downtime", "the watcher was not running")

    def note_gap(self, cause: GapCause, message: str) -> None:
        """The first cause is kept, except that a specific one replaces `watcher-silent`."""
        if self.gap is None or (self.gap.cause == "watcher-silent" and cause != self.gap.cause):
            self.gap = Gap.from_proof("watcher", self._proof, cause, message)

    async def open_gap(self, stream_and_snapshot: object) -> None:
        """Publishes the open gap once for each stream and snapshot, since it must mark every new view incomplete."""
        if self.gap and self._opened_for != stream_and_snapshot:
            log.warning("cannot see the cluster", since=self.gap.since.isoformat(timespec="seconds"))
            await self._bus.publish(self._bus.event(self.gap))
            self._opened_for = stream_and_snapshot

    async def send(self, proof: datetime) -> None:
        if gap := self.gap:
            self.gap = self._opened_for = None
            await self._bus.publish(self._bus.event(gap.closed(now())))
        if self.gap is None and await self._bus.send_heartbeat(at=proof):
            self._proof = proof
