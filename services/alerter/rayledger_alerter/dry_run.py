"""Shows which alerts a config would have sent: the live aggregation on the ledger's clock, with instant delivery."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from heapq import merge
from typing import NamedTuple

from rayledger_alerter.aggregation import Aggregator
from rayledger_alerter.blindness import BLIND_AFTER, blind_incident, describe_gap, recovered
from rayledger_alerter.config import Config
from rayledger_alerter.records import SEVERITY_RANK, Message
from rayledger_proto.base import Position
from rayledger_proto.envelope import Stored
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import Incident, IncidentChanged


class SimulatedMessage(NamedTuple):
    receiver: str
    message: Message
    pages: bool
    """Whether it begins an alert or raises its severity."""


class TimedIncident(NamedTuple):
    time: datetime
    incident: Incident
    position: Position | None = None


def simulate_alerts(
    events: Iterable[Stored], config: Config, until: datetime, gaps: Iterable[Gap] = (), installation: str = "default"
) -> Iterator[SimulatedMessage]:
    aggregator = Aggregator(config)
    latest: datetime | None = None
    recorded = (
        TimedIncident(data.basis.now, data.incident, stored.position)
        for stored in events
        if isinstance(data := stored.event.data, IncidentChanged)
    )
    for change in merge(recorded, blind_updates(gaps, installation, until), key=lambda each: each.time):
        # The events of one reconcile pass reach the live alerter together, so nothing is decided between them.
        time = max(change.time, latest or change.time)
        if latest and time > latest:
            yield from _advance(aggregator, latest, time)
        if change.position:
            aggregator.apply_event(change.incident, change.position, time)
        else:
            aggregator.apply(change.incident, time)
        latest = time
    if latest:
        yield from _advance(aggregator, latest, until)


def blind_updates(gaps: Iterable[Gap], installation: str, until: datetime) -> Iterator[TimedIncident]:
    """The RayledgerBlind incidents that these gaps would have caused. Overlapping gaps make one."""
    long = [gap for gap in gaps if min(gap.until or until, until) - gap.since > BLIND_AFTER]
    waiting = sorted(long, key=lambda gap: gap.since, reverse=True)
    while waiting:
        first = waiting.pop()
        start, end = first.since + BLIND_AFTER, first.until or until
        while waiting and waiting[-1].since <= end:
            end = max(end, waiting.pop().until or until)
        yield TimedIncident(start, incident := blind_incident(installation, first.since, [describe_gap(first)], start))
        if end < until:
            yield TimedIncident(end, recovered(incident, end))


def _advance(aggregator: Aggregator, start: datetime, end: datetime) -> Iterator[SimulatedMessage]:
    time: datetime | None = start
    while time and (time == start or time < end):
        aggregator.advance(time)
        for state in list(aggregator.states.values()):
            while state.outbox:
                before, message = state.shown, aggregator.pop_message(state)
                state.shown = None if message.change == "resolved" else message.alert
                pages = before is None or SEVERITY_RANK[message.alert.severity] > SEVERITY_RANK[before.severity]
                yield SimulatedMessage(state.receiver, message, pages and message.change != "resolved")
        time = aggregator.wake_at
