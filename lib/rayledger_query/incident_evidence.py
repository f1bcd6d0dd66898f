"""Which events are an incident's evidence. Pruning keeps them, an export includes them, and a postmortem uses them."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from rayledger_core.ray.kinds import RAY_KINDS
from rayledger_core.ray.spec_changes import without_empty_fields
from rayledger_proto.base import Position
from rayledger_proto.decisions import TermBegan
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import Incident, IncidentChanged
from rayledger_proto.observations import ObjectObserved
from rayledger_query import pagination
from rayledger_query.gaps import GapLog
from rayledger_query.incidents import began
from rayledger_query.ledger import EventQuery, Ledger, RawEvent, RecordedObject, SnapshotQuery

LEAD = timedelta(minutes=15)
TAIL = timedelta(minutes=5)
EACH_END = timedelta(hours=2)
MAX_FAMILIES = 5
MAX_EVENTS_AT_EACH_END = 2500
MAX_VERSIONS_SEARCHED = 5000


@dataclass
class RecordedIncident:
    incident: Incident
    """As it last stood."""
    changes: list[RawEvent]


def incidents_with_changes(ledger: Ledger) -> list[RecordedIncident]:
    """Oldest first."""
    found: dict[str, RecordedIncident] = {}
    for record in pagination.records(ledger, EventQuery(topic=IncidentChanged.topic)):
        if isinstance(changed := record.decode().event.data, IncidentChanged):
            recorded = found.setdefault(changed.incident.id, RecordedIncident(changed.incident, []))
            recorded.incident = changed.incident
            recorded.changes.append(record)
    return list(found.values())


def evidence_range(incident: Incident) -> tuple[datetime, datetime | None]:
    """From a little before it began until a little after it ended."""
    return began(incident) - LEAD, incident.resolved_at and incident.resolved_at + TAIL


def roots(ledger: Ledger, incident: Incident) -> list[RecordedObject]:
    """The topmost owners of what the incident concerns, its own owner's first."""
    found: dict[str, RecordedObject] = {}
    for each in (incident.owner, *incident.affected):
        if len(found) < MAX_FAMILIES and (root := pagination.root_of(ledger, each.uid)):
            found[root.uid] = root
    return list(found.values())


def evidence(ledger: Ledger, recorded: RecordedIncident) -> Iterator[RawEvent]:
    """In no order, and some more than once."""
    yield from cited(ledger, recorded)
    for root in roots(ledger, recorded.incident):
        yield from _family_events(ledger, root.uid, recorded.incident)
    yield from (record for record, _ in gaps(ledger, *evidence_range(recorded.incident)))


def cited(ledger: Ledger, recorded: RecordedIncident) -> Iterator[RawEvent]:
    """What a report needs however long before the incident it was recorded."""
    yield from recorded.changes
    changes = (record.decode().event.data for record in recorded.changes)
    incidents = [changed.incident for changed in changes if isinstance(changed, IncidentChanged)]
    positions: set[Position] = {position for incident in incidents for position in incident.evidence}
    yield from filter(None, (pagination.record_at(ledger, position) for position in positions))
    yield from term_at(ledger, recorded.incident.opened_at)
    yield from last_edit(ledger, roots(ledger, recorded.incident), recorded.incident.opened_at) or ()


def term_at(ledger: Ledger, at: datetime) -> list[RawEvent]:
    """The event that says in which mode, and with which settings, the reconciler ran at the time."""
    found = pagination.latest(ledger, EventQuery(uid="", type=TermBegan.event_type, until=at))
    return [found] if found else []


def _family_events(ledger: Ledger, uid: str, incident: Incident) -> list[RawEvent]:
    """What happened to a family around the incident. Of a long incident, only the start and the end."""
    (since, until), onset_ends = evidence_range(incident), incident.opened_at + EACH_END
    if until is None:
        return _events_between(ledger, uid, since, onset_ends)
    if until - EACH_END <= onset_ends:
        return _events_between(ledger, uid, since, until)
    return _events_between(ledger, uid, since, onset_ends) + _events_between(ledger, uid, until - EACH_END, until)


def _events_between(ledger: Ledger, uid: str, since: datetime, until: datetime) -> list[RawEvent]:
    """How the family stood at the start, and its events from then on."""
    start = ledger.snapshot(SnapshotQuery(before=since)).snapshot
    before: dict[tuple[str, str], RawEvent] = {}
    opening: list[RawEvent] = []
    closing: deque[RawEvent] = deque(maxlen=MAX_EVENTS_AT_EACH_END)
    for record in pagination.records(ledger, EventQuery(family=uid, first=start and start.began, until=until)):
        if record.time >= since:
            (opening if len(opening) < MAX_EVENTS_AT_EACH_END else closing).append(record)
            continue
        data = record.decode().event.data
        if data.about and data.topic in ("observed", "probed"):
            before.pop(key := (data.about.uid, data.event_type), None)
            if not (isinstance(data, ObjectObserved) and (data.change == "deleted" or data.ref.kind == "Event")):
                before[key] = record
    return [*before.values(), *opening, *closing]


def last_edit(ledger: Ledger, among: Iterable[RecordedObject], before: datetime) -> tuple[RawEvent, RawEvent] | None:
    """The versions before and after the last edit of a Ray object's spec. Scheduling changes a pod's."""
    edits = (_last_edit_of(ledger, each.uid, before) for each in among if each.kind in RAY_KINDS)
    return max(filter(None, edits), key=lambda edit: edit[1].position, default=None)


def _last_edit_of(ledger: Ledger, uid: str, before: datetime) -> tuple[RawEvent, RawEvent] | None:
    query = EventQuery(uid=uid, type=ObjectObserved.event_type, until=before, order="newest", limit=100)
    versions = zip(range(MAX_VERSIONS_SEARCHED), _specs(pagination.records(ledger, query)), strict=False)
    for (_, (new, new_spec)), (_, (old, old_spec)) in pairwise(versions):
        if old_spec != new_spec:
            return old, new
    return None


def _specs(records: Iterable[RawEvent]) -> Iterator[tuple[RawEvent, object]]:
    for record in records:
        if isinstance(data := record.decode().event.data, ObjectObserved) and not data.omitted:
            yield record, without_empty_fields(data.body.get("spec"))


def gaps(ledger: Ledger, since: datetime | None, until: datetime | None) -> list[tuple[RawEvent, Gap]]:
    """Every version of each gap that overlaps the time range."""
    records = list(pagination.records(ledger, EventQuery(topic=Gap.topic)))
    events = [record.decode() for record in records]
    wanted = {gap.id for _, gap in GapLog(events).overlapping(since, until)}
    versions = zip(records, (stored.event.data for stored in events), strict=True)
    return [(record, gap) for record, gap in versions if isinstance(gap, Gap) and gap.id in wanted]
