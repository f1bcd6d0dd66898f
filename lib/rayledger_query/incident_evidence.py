"""Which events make an incident's case. Pruning keeps them, an export takes them along, a postmortem tells them."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from rayledger_core.reports.timeline.objects import substance
from rayledger_core.state.objects import OWNER_KINDS
from rayledger_proto.base import Position
from rayledger_proto.decisions import TermBegan
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import Incident, IncidentChanged
from rayledger_proto.observations import ObjectObserved
from rayledger_query import pagination
from rayledger_query.ledger import EventQuery, Ledger, Record, RecordedObject, SnapshotQuery

LEAD = timedelta(minutes=15)
TAIL = timedelta(minutes=5)
EACH_END = timedelta(hours=2)
MOST_FAMILIES = 5
MOST_AT_EACH_END = 2500
MOST_VERSIONS_SEARCHED = 5000


@dataclass
class IncidentEvidence:
    incident: Incident
    """As it last stood."""
    changes: list[Record]

    @property
    def began(self) -> datetime:
        return min(self.incident.since or self.incident.opened_at, self.incident.opened_at)

    @property
    def since(self) -> datetime:
        return self.began - LEAD

    @property
    def until(self) -> datetime | None:
        return self.incident.resolved_at and self.incident.resolved_at + TAIL


def cases(source: Ledger) -> dict[str, IncidentEvidence]:
    """By id, the oldest first."""
    found: dict[str, IncidentEvidence] = {}
    for record in pagination.records(source, EventQuery(topic=IncidentChanged.topic)):
        if isinstance(changed := record.decode().event.data, IncidentChanged):
            case = found.setdefault(changed.incident.id, IncidentEvidence(changed.incident, []))
            case.incident = changed.incident
            case.changes.append(record)
    return found


def roots(source: Ledger, incident: Incident) -> list[RecordedObject]:
    """The topmost owners of what the incident concerns, its own owner's first."""
    found: dict[str, RecordedObject] = {}
    for each in (incident.owner, *incident.affected):
        if len(found) < MOST_FAMILIES and (root := pagination.root_of(source, each.uid)):
            found[root.uid] = root
    return list(found.values())


def evidence(source: Ledger, case: IncidentEvidence) -> Iterator[Record]:
    """In no order, and some more than once."""
    yield from cited(source, case)
    for root in roots(source, case.incident):
        yield from story(source, root.uid, case)
    yield from (record for record, _ in gaps(source, case.since, case.until))


def cited(source: Ledger, case: IncidentEvidence) -> Iterator[Record]:
    """What a report needs however long before the incident it was recorded."""
    yield from case.changes
    changes = (record.decode().event.data for record in case.changes)
    incidents = [changed.incident for changed in changes if isinstance(changed, IncidentChanged)]
    positions: set[Position] = {position for incident in incidents for position in incident.evidence}
    yield from filter(None, (pagination.record_at(source, position) for position in positions))
    yield from term(source, case.incident.opened_at)
    yield from last_edit(source, roots(source, case.incident), case.incident.opened_at) or ()


def term(source: Ledger, at: datetime) -> list[Record]:
    """The event that says in which mode, and with which settings, the reconciler ran at the time."""
    found = pagination.latest(source, EventQuery(uid="", type=TermBegan.event_type, until=at))
    return [found] if found else []


def story(source: Ledger, uid: str, case: IncidentEvidence) -> list[Record]:
    """What happened to a family around the incident. Of a long one, only the start and the end."""
    onset_ends = case.incident.opened_at + EACH_END
    if case.until is None:
        return _stretch(source, uid, case.since, onset_ends)
    if case.until - EACH_END <= onset_ends:
        return _stretch(source, uid, case.since, case.until)
    return _stretch(source, uid, case.since, onset_ends) + _stretch(source, uid, case.until - EACH_END, case.until)


def _stretch(source: Ledger, uid: str, since: datetime, until: datetime) -> list[Record]:
    """How the family stood at the start, and its events from then on."""
    start = source.snapshot(SnapshotQuery(before=since)).snapshot
    before: dict[tuple[str, str], Record] = {}
    opening: list[Record] = []
    closing: deque[Record] = deque(maxlen=MOST_AT_EACH_END)
    for record in pagination.records(source, EventQuery(family=uid, first=start and start.began, until=until)):
        if record.time >= since:
            (opening if len(opening) < MOST_AT_EACH_END else closing).append(record)
            continue
        data = record.decode().event.data
        if data.about and data.topic in ("observed", "probed"):
            before.pop(key := (data.about.uid, data.event_type), None)
            if not (isinstance(data, ObjectObserved) and (data.change == "deleted" or data.ref.kind == "Event")):
                before[key] = record
    return [*before.values(), *opening, *closing]


def last_edit(source: Ledger, among: Iterable[RecordedObject], before: datetime) -> tuple[Record, Record] | None:
    """The versions before and after the last change of a Ray object's spec. A pod's changes when it is scheduled."""
    edits = (_last_edit_of(source, each.uid, before) for each in among if each.kind in OWNER_KINDS)
    return max(filter(None, edits), key=lambda edit: edit[1].position, default=None)


def _last_edit_of(source: Ledger, uid: str, before: datetime) -> tuple[Record, Record] | None:
    query = EventQuery(uid=uid, type=ObjectObserved.event_type, until=before, order="newest", limit=100)
    versions = zip(range(MOST_VERSIONS_SEARCHED), _specs(pagination.records(source, query)), strict=False)
    for (_, (new, new_spec)), (_, (old, old_spec)) in pairwise(versions):
        if old_spec != new_spec:
            return old, new
    return None


def _specs(records: Iterable[Record]) -> Iterator[tuple[Record, object]]:
    for record in records:
        if isinstance(data := record.decode().event.data, ObjectObserved) and not data.omitted:
            yield record, substance(data.body.get("spec"))


def gaps(source: Ledger, since: datetime | None, until: datetime | None) -> list[tuple[Record, Gap]]:
    """Every word on each gap that touches the time."""
    said = ((record, record.decode().event.data) for record in pagination.records(source, EventQuery(topic=Gap.topic)))
    words = [(record, gap) for record, gap in said if isinstance(gap, Gap)]
    last = {gap.id: gap for _, gap in words}
    touching = {
        gap.id
        for gap in last.values()
        if not (until and gap.since > until) and not (since and gap.until and gap.until < since)
    }
    return [(record, gap) for record, gap in words if gap.id in touching]
