"""What a timeline is made of."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from rayledger_proto.base import Position, Ref
from rayledger_proto.decisions import Outcome

Tone = Literal["routine", "change", "trouble", "recovery"]


class Line(NamedTuple):
    kind: str
    """A slug that scripts may rely on. The text is for people, and may change."""
    text: str
    tone: Tone = "change"
    object: Ref | None = None
    """If other than the object that the event is about."""


@dataclass(frozen=True, slots=True)
class Entry:
    time: datetime
    position: Position
    object: Ref | None
    kind: str
    text: str
    tone: Tone
    outcome: Outcome | None = None
    """Of a decision, if one was recorded."""
    count: int = 1
    """How many entries were folded into this one."""
    observed: bool = False
    """Whether it tells of a change in Kubernetes, which is dated by when the watcher learned of it."""
    noticed: bool = False
    """Whether the watcher learned of it late, so that the change may have come earlier."""
