"""Detects events that the stream lost, from the jump between two successive positions."""

from datetime import datetime

from rayledger_proto.base import Position
from rayledger_proto.gaps import Gap, GapCause
from rayledger_storage.tables import from_micros


def gap_between(last: Position | None, last_time: datetime, position: Position, time: datetime) -> Gap | None:
    if last is None:
        last, last_time = Position(position.stream, 0), from_micros(position.stream)
    missing = position.sequence - last.sequence - 1
    cause: GapCause
    if position.stream != last.stream:
        cause, message = "stream-reset", "the NATS stream was made anew, and whatever had not been stored went with it"
    elif missing > 0:
        cause, message = "stream-loss", f"NATS dropped {missing} event{'s' * (missing > 1)} before the store read them"
    else:
        return None
    return Gap(
        id=f"{cause}-{last}-{position}",
        cause=cause,
        message=message,
        since=min(last_time, time),
        until=time,
        after=last,
        before=position,
    )
