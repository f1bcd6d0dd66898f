"""Periods in which changes may not have been recorded."""

from datetime import datetime
from typing import ClassVar, Literal, Self

from rayledger_proto.base import Payload, Position, Time

GapCause = Literal[
    "downtime", "watch-expired", "bus-outage", "watcher-silent", "prober-silent", "stream-reset", "stream-loss"
]


class Gap(Payload):
    """A period whose changes may be missing. A gap is published again, with the same id and `until`, when it ends."""

    event_type: ClassVar[str] = "io.rayledger.gap.recorded.v1"
    topic: ClassVar[str] = "gap"

    id: str
    cause: GapCause
    message: str
    since: Time
    until: Time | None = None
    after: Position | None = None
    before: Position | None = None
    """If events were lost from the stream, they lay between `after` and `before`."""
    spares_snapshot: bool = False
    """Whether a snapshot in progress stays valid despite this gap. A snapshot ends only once every watch is open."""

    @classmethod
    def from_proof(cls, service: str, proof: datetime, cause: GapCause, message: str) -> Self:
        """An open gap that starts at a service's last heartbeat. Every process computes the same id for it."""
        gap_id = f"{service}-{proof:%Y%m%dT%H%M%S.%f}"
        return cls(id=gap_id, cause=cause, message=message, since=proof, spares_snapshot=True)

    def closed(self, at: datetime) -> Self:
        return self.model_copy(update={"until": max(at, self.since)})
