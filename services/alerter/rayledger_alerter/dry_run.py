"""The dry run: the live folding, on history's clock, with receivers that take everything at once."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from heapq import merge
from typing import NamedTuple

from rayledger_alerter.aggregation import Aggregator
from rayledger_alerter.blindness import BLIND_AFTER, blind, described, recovered
from rayledger_alerter.config import Config
from rayledger_alerter.records import RANK, Message
from rayledger_proto.base import Position
from rayledger_proto.envelope import Stored
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import Incident, IncidentChanged


class SimulatedMessage(NamedTuple):
    receiver: str
    message: Message
    pages: bool
    """Whether it begins an alert or raises its severity."""


class Change(NamedTuple):
    time: datetime
    incident: Incident
    position: Position | None = None


def simulate_alerts(
    events: Iterable[Stored], config: Config, until: datetime, gaps: Iterable[Gap] = (), installation: str = "default"
) -> Iterator[SimulatedMessage]:
    folder = Aggregator(config)
    latest: datetime | None = None
    recorded = (
        Change(data.basis.now, data.incident, stored.position)
        for stored in events
        if isinstance(data := stored.event.data, IncidentChanged)
    )
    for change in merge(recorded, blindness(gaps, installation, until), key=lambda each: each.time):
        # A round's events reach the live alerter together, so nothing is decided between them.
        time = max(change.time, latest or change.time)
        if latest and time > latest:
            yield from _run(folder, latest, time)
        if change.position:
            folder.take(change.incident, change.position, time)
        else:
            folder.find(change.incident, time)
        latest = time
    if latest:
        yield from _run(folder, latest, until)


def blindness(gaps: Iterable[Gap], installation: str, until: datetime) -> Iterator[Change]:
    """Gaps that overlap are one loss of sight."""
    long = [gap for gap in gaps if min(gap.until or until, until) - gap.since > BLIND_AFTER]
    waiting = sorted(long, key=lambda gap: gap.since, reverse=True)
    while waiting:
        first = waiting.pop()
        start, end = first.since + BLIND_AFTER, first.until or until
        while waiting and waiting[-1].since <= end:
            end = max(end, waiting.pop().until or until)
        yield Change(start, incident := blind(installation, first.since, [described(first)], start))
        if end < until:
            yield Change(end, recovered(incident, end))


def _run(folder: Aggregator, start: datetime, end: datetime) -> Iterator[SimulatedMessage]:
    time: datetime | None = start
    while time and (time == start or time < end):
        folder.advance(time)
        for thread in list(folder.threads.values()):
            while thread.outbox:
                before, message = thread.shown, folder.done(thread)
                thread.shown = None if message.change == "resolved" else message.alert
                pages = before is None or RANK[message.alert.severity] > RANK[before.severity]
                yield SimulatedMessage(thread.receiver, message, pages and message.change != "resolved")
        time = folder.wake_at
