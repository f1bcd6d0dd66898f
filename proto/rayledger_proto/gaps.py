"""What the ledger missed."""

from typing import ClassVar, Literal

from rayledger_proto.base import Payload, Position, Time

GapCause = Literal[
    "downtime", "watch-expired", "bus-outage", "watcher-silent", "prober-silent", "stream-reset", "stream-loss"
]


class Gap(Payload):
    """A stretch of time whose changes may be missing. An open gap is published again, under its id, when it ends."""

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
