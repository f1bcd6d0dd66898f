"""The last word on every incident and every gap."""

from collections.abc import Collection
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple

from rayledger_proto.base import Position
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import Incident, IncidentChanged
from rayledger_query.ledger import EventQuery
from rayledger_store.web.ledger import RequestLedger
from rayledger_store.web.window import MARGIN, Window

SEVERITIES = ("critical", "warning", "info")
LEAST_LEAD = timedelta(seconds=15)
LONGEST_FUSE = timedelta(minutes=15)


class IncidentVersion(NamedTuple):
    position: Position
    time: datetime
    change: str
    severity: str
    summary: str


class IncidentProjection:
    def __init__(self) -> None:
        self.incidents: dict[str, Incident] = {}
        self.revisions: dict[str, list[IncidentVersion]] = {}
        self.gaps: dict[str, tuple[Position, Gap]] = {}
        self._read: dict[str, Position] = {}

    async def catch_up(self, ledger: RequestLedger) -> None:
        for topic in (IncidentChanged.topic, Gap.topic):
            async for stored in ledger.events(EventQuery(topic=topic, after=self._read.get(topic))):
                self._read[topic] = stored.position
                match data := stored.event.data:
                    case IncidentChanged(incident=incident):
                        self.incidents[incident.id] = incident
                        self.revisions.setdefault(incident.id, []).append(
                            IncidentVersion(
                                stored.position, stored.event.time, data.change, incident.severity, incident.summary
                            )
                        )
                    case Gap():
                        self.gaps[data.id] = stored.position, data

    def turns(self, id: str) -> list[IncidentVersion]:
        """The revisions that changed an incident's state, severity or summary."""
        runs = groupby(self.revisions[id], lambda each: (each.change == "resolved", each.severity, each.summary))
        return [next(run) for _, run in runs]

    def ranked(self) -> list[Incident]:
        """Open ones first, the gravest on top and a cause before its effects; then the newest."""
        newest = sorted(self.incidents.values(), key=lambda each: each.opened_at, reverse=True)
        return sorted(newest, key=_urgency)

    def concerning(self, uids: Collection[str]) -> list[Incident]:
        return [each for each in self.ranked() if any(ref.uid in uids for ref in (each.owner, *each.affected))]


def began(incident: Incident) -> datetime:
    return incident.since or incident.opened_at


def around(incident: Incident, now: datetime) -> Window:
    """With enough of what came before to show the cause."""
    start, end = began(incident), incident.resolved_at or now
    start = min([start, *(claim.at for claim in incident.cause if claim.at and start - claim.at < LONGEST_FUSE)])
    lead = max(LEAST_LEAD, (end - start) / 4)
    return Window.between(start - lead, min(end + lead, max(now, end))).moved(0, MARGIN)


def _urgency(incident: Incident) -> tuple[int, bool]:
    if incident.state == "resolved":
        return len(SEVERITIES), False
    return SEVERITIES.index(incident.severity), incident.caused_by is not None
