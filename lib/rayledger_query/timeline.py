"""The query behind `timeline`: what happened to an object and its descendants."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from rayledger_core.reports.timeline import Entry, MissingObject, build_timeline, collapse, with_gaps
from rayledger_proto.observations import ObjectObserved
from rayledger_query.ledger import EventQuery, LedgerHead, ObjectQuery, RecordedObject
from rayledger_query.lookup import ObjectSelector, find_objects, require_recorded
from rayledger_query.reader import LedgerReader
from rayledger_query.reliability import QueryResult
from rayledger_query.times import TimeRange, readable

READ_BEFORE = timedelta(hours=1)
"""So that an outage which ends in the time range is reported with its length."""
READ_AFTER = timedelta(minutes=5)
"""So that a decision in the time range is reported with its outcome."""


class ObjectTimeline(NamedTuple):
    root: RecordedObject
    entries: list[Entry]


@dataclass(frozen=True)
class Timelines(QueryResult):
    newest: RecordedObject
    """The last object to have had the name."""
    timelines: list[ObjectTimeline]
    """One for each object that has had the name and has entries in the time range, oldest first."""


def timelines(reader: LedgerReader, target: ObjectSelector, times: TimeRange, *, verbose: bool = False) -> Timelines:
    """Without `verbose`, routine entries are left out and similar ones are merged."""
    roots = find_objects(reader, target)
    found = [(root, _entries_with_gaps(reader, root, times)) for root in roots]
    if not any(entries for _, entries in found):
        require_recorded(reader, times)
    return Timelines(
        roots[-1],
        [
            ObjectTimeline(root, shown)
            for root, entries in found
            if (shown := entries if verbose else collapse(entries))
        ],
        reliability=reader.reliability([roots[-1].namespace], reader.end_if_past(times)),
        notes=list(_notes(reader.head(), roots[0], times)),
    )


def family_entries(reader: LedgerReader, root: RecordedObject, times: TimeRange) -> list[Entry]:
    """An entry compares a version with the one before, so reading starts at a snapshot, which lists every object."""
    if times.until and root.first_seen > times.until:
        return []
    start = reader.snapshot(times.since - READ_BEFORE) if times.since else None
    missing = missing_members(reader.objects(ObjectQuery(family=root.uid)))
    query = EventQuery(family=root.uid, first=start and start.began, until=times.until and times.until + READ_AFTER)
    versions = EventQuery(uid=root.uid, type=ObjectObserved.event_type, last=start and start.began)
    recalled = reader.events(versions) if start and root.kind == "RayService" else ()
    entries = build_timeline(reader.events(query), missing, recalled)
    return [entry for entry in entries if times.overlaps(entry.time, entry.time)]


def missing_members(members: Iterable[RecordedObject]) -> list[MissingObject]:
    """The objects whose deletion has no event, because it only showed when a snapshot lacked them."""
    return [
        MissingObject(member.gone_position, member.gone_at, member.ref)
        for member in members
        if member.gone_how == "missing" and member.gone_position and member.gone_at
    ]


def _entries_with_gaps(reader: LedgerReader, root: RecordedObject, times: TimeRange) -> list[Entry]:
    if times.until and root.first_seen > times.until:
        return []
    lifetime = TimeRange(root.first_seen, root.gone_at)
    gaps = [(at, gap) for at, gap in reader.gaps_and_silence(times) if lifetime.overlaps(gap.since, gap.until)]
    return with_gaps(family_entries(reader, root, times), gaps)


def _notes(head: LedgerHead, oldest: RecordedObject, times: TimeRange) -> Iterator[str]:
    if head.is_behind:
        yield f"The store is {head.lag} events behind, so the latest are not shown."
    whole = head.whole_since
    if whole and oldest.first_seen < whole and times.overlaps(oldest.first_seen, whole):
        yield f"Of the time before {readable(whole)}, only incidents' evidence is kept."
