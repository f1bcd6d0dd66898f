"""The entries of a timeline. Code goes by an entry's kind and fields; its text is only for people."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from rayledger_core.kube.text import counted, detail, duration
from rayledger_proto.base import Position, Ref
from rayledger_proto.decisions import Outcome

Tone = Literal["routine", "change", "trouble", "recovery"]
Origin = Literal["kubernetes", "ray", "decision", "incident", "revision", "other"]

NOTICEABLE_DELAY = timedelta(seconds=30)


class Line(NamedTuple):
    """One thing that an event shows. The builder adds the event's time and position to make it an `Entry`."""

    kind: str
    description: str
    tone: Tone = "change"
    object: Ref | None = None
    """Set if it differs from the object that the event is about."""
    app: str = ""
    action_index: int | None = None


@dataclass(frozen=True, slots=True)
class Entry:
    time: datetime
    position: Position
    object: Ref | None
    kind: str
    """The reason for the entry, such as `head-died`. Scripts rely on it, so it never changes."""
    description: str
    """What happened, without the remarks that `text` adds."""
    tone: Tone
    origin: Origin = "other"
    app: str = ""
    """The Serve application, if the entry is about exactly one."""
    action_index: int | None = None
    """Which of a decision's actions the entry is about. None for every other entry."""
    outcome: Outcome | None = None
    """That action's outcome, if one was recorded."""
    outcome_message: str = ""
    noticed: bool = False
    """Whether the watcher learned of the change late, so that it may have happened earlier."""
    count: int = 1
    """How many entries this one stands for after collapsing."""
    repeats: tuple[int, timedelta] | None = None
    """How many times it happened, and within how long."""
    other_pods: int = 0
    """How many more pods the same thing happened to."""

    @property
    def text(self) -> str:
        text = self.description
        if self.action_index is not None:
            text += f" ({self.outcome}{detail(self.outcome_message)})" if self.outcome else " (no outcome recorded)"
        if self.noticed and self.tone != "routine" and self.kind not in ("first-seen", "missing"):
            text += " (only noticed at this time)"
        if self.repeats:
            text += f" [{self.repeats[0]} times in {duration(self.repeats[1])}]"
        if self.other_pods:
            text += f" [and so for {counted(self.other_pods, 'more pod')}]"
        return text


def earlier(happened: datetime | None, recorded: datetime) -> str:
    """A remark for something that was recorded well after it happened, so that it is not taken for news."""
    return f" ({duration(recorded - happened)} earlier)" if happened and recorded - happened > NOTICEABLE_DELAY else ""
