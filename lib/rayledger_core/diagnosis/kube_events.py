"""Kubernetes Events. They outlive what they describe, so a rule must check that one is recent enough to count."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from rayledger_core.masking.output import outline, rewrite_output
from rayledger_core.ray import specs
from rayledger_core.state import KubeObject, View
from rayledger_core.state.objects import parse_time
from rayledger_proto.base import Position

ROUNDING = timedelta(seconds=1)


@dataclass(frozen=True)
class KubeEvent:
    reason: str
    message: str
    """With an outline in place of any log data."""
    whole: str
    """The message as recorded. It is for matching, and for `quoted`."""
    at: datetime
    """Of its last repeat that we know of. The watcher reports a repeat only when the count has doubled."""
    position: Position
    first: datetime
    count: int


def notices(view: View, obj: KubeObject, *reasons: str, since: datetime | None = None) -> list[KubeEvent]:
    """Those whose reason begins with one of these, the latest first."""
    events = (
        each for each in view.objects.children(obj, "Event") if specs.string(each.body, "reason").startswith(reasons)
    )
    wanted = (each for each in map(_notice, events) if not (since and each.at < since - ROUNDING))
    return sorted(wanted, key=lambda each: each.at, reverse=True)


def _notice(event: KubeObject) -> KubeEvent:
    body = event.body
    times = (specs.at(body, "series", "lastObservedTime"), body.get("lastTimestamp"), body.get("eventTime"))
    at = next(filter(None, map(parse_time, times)), event.created)
    first = parse_time(body.get("firstTimestamp")) or min(at, event.created)
    count = specs.integer(body, "series", "count") or specs.integer(body, "count", default=1)
    message, whole = (specs.string(each, "message") for each in (rewrite_output("Event", body, outline), body))
    return KubeEvent(specs.string(body, "reason"), message, whole, at, event.position, first, count)
