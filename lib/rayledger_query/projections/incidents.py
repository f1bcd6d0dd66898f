"""The latest version of every incident and every gap."""

from collections.abc import Collection
from datetime import datetime, timedelta
from itertools import groupby

from rayledger_proto.base import Position
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import Incident, IncidentChanged
from rayledger_query.gaps import GapLog
from rayledger_query.incidents import SEVERITIES, IncidentLog, IncidentRevision, began, concerns
from rayledger_query.ledger import EventQuery
from rayledger_query.projections.async_ledger import AsyncLedger

SHORTEST_MARGIN = timedelta(seconds=15)
OLDEST_CAUSE = timedelta(minutes=15)


class IncidentProjection(IncidentLog):
    def __init__(self) -> None:
        super().__init__()
        self.gaps = GapLog()
        self._positions: dict[str, Position] = {}

    async def catch_up(self, ledger: AsyncLedger) -> None:
        for topic, apply in ((IncidentChanged.topic, self.apply), (Gap.topic, self.gaps.apply)):
            async for stored in ledger.events(EventQuery(topic=topic, after=self._positions.get(topic))):
                self._positions[topic] = stored.position
                apply(stored)

    def notable_revisions(self, id: str) -> list[IncidentRevision]:
        """Those that changed the incident's state, severity or summary."""
        runs = groupby(self.revisions[id], lambda each: (each.change == "resolved", each.severity, each.summary))
        return [next(run) for _, run in runs]

    def ranked(self) -> list[Incident]:
        """Open ones first, by severity and with a cause before its effects. Ties go to the newest."""
        return sorted(sorted(self.latest.values(), key=lambda each: each.opened_at, reverse=True), key=_rank)

    def concerning(self, uids: Collection[str]) -> list[Incident]:
        return [each for each in self.ranked() if concerns(each, uids)]


def time_around(incident: Incident, now: datetime) -> tuple[datetime, datetime]:
    """The incident's duration with a margin, starting early enough to show its cause."""
    start, end = began(incident), incident.resolved_at or now
    start = min([start, *(claim.at for claim in incident.cause if claim.at and start - claim.at < OLDEST_CAUSE)])
    margin = max(SHORTEST_MARGIN, (end - start) / 4)
    return start - margin, min(end + margin, max(now, end))


def _rank(incident: Incident) -> tuple[int, bool]:
    if incident.state == "resolved":
        return len(SEVERITIES), False
    return SEVERITIES.index(incident.severity), incident.caused_by is not None
