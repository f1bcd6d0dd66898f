"""The queries behind `watch`: incidents' changes up to now, and then those that follow."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from rayledger_proto.base import Position
from rayledger_proto.incidents import Incident, IncidentChanged
from rayledger_query.ledger import EventQuery
from rayledger_query.reader import LedgerReader


class IncidentUpdate(NamedTuple):
    position: Position
    time: datetime
    change: str
    incident: Incident

    def is_in(self, namespaces: Sequence[str]) -> bool:
        refs = self.incident.owner, *self.incident.affected
        return not namespaces or any(ref.namespace in namespaces for ref in refs)


def updates_until(reader: LedgerReader, last: Position, since: datetime | None) -> Iterable[IncidentUpdate]:
    """Every change since that time or, without one, the last change of each open incident."""
    updates = _updates(reader, EventQuery(topic=IncidentChanged.topic, since=since, last=last))
    if since:
        return updates
    latest: dict[str, IncidentUpdate] = {}
    for update in updates:
        latest.pop(update.incident.id, None)
        if update.incident.state == "open":
            latest[update.incident.id] = update
    return latest.values()


def updates_after(reader: LedgerReader, after: Position | None) -> Iterator[IncidentUpdate]:
    return _updates(reader, EventQuery(topic=IncidentChanged.topic, after=after))


def _updates(reader: LedgerReader, query: EventQuery) -> Iterator[IncidentUpdate]:
    for stored in reader.events(query):
        if isinstance(data := stored.event.data, IncidentChanged):
            yield IncidentUpdate(stored.position, stored.event.time, data.change, data.incident)
