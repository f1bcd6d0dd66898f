"""Kubernetes Events. They outlive what they describe, so a rule must check that one is recent enough to count."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from rayledger_core.kube import nested
from rayledger_core.kube.timestamps import parse_time
from rayledger_core.masking.outlines import outline
from rayledger_core.masking.output import rewrite_output
from rayledger_core.state import KubeObject, View
from rayledger_proto.base import Position

ROUNDING = timedelta(seconds=1)


@dataclass(frozen=True)
class KubeEvent:
    reason: str
    message: str
    """The message, with an outline in place of any log data."""
    whole: str
    """The message as recorded. It may hold log data, so it is only for matching and for `quoted`."""
    at: datetime
    """The time of its last recorded repeat. The watcher reports a repeat only when the count has doubled."""
    position: Position
    first: datetime
    count: int


def events_about(view: View, obj: KubeObject, *reasons: str, since: datetime | None = None) -> list[KubeEvent]:
    """The object's Events whose reason begins with one of `reasons`, the latest first."""
    events = (
        each for each in view.objects.children(obj, "Event") if nested.string(each.body, "reason").startswith(reasons)
    )
    wanted = (each for each in map(_parse, events) if not (since and each.at < since - ROUNDING))
    return sorted(wanted, key=lambda each: each.at, reverse=True)


def _parse(event: KubeObject) -> KubeEvent:
    body = event.body
    times = (nested.at(body, "series", "lastObservedTime"), body.get("lastTimestamp"), body.get("eventTime"))
    at = next(filter(None, map(parse_time, times)), event.created)
    first = parse_time(body.get("firstTimestamp")) or min(at, event.created)
    count = nested.integer(body, "series", "count") or nested.integer(body, "count", default=1)
    message, whole = (nested.string(each, "message") for each in (rewrite_output("Event", body, outline), body))
    return KubeEvent(nested.string(body, "reason"), message, whole, at, event.position, first, count)
