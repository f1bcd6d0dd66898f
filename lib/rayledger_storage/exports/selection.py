"""Selects an export's events: an unbroken range from a snapshot on, preceded by the earlier events that it needs."""

from collections.abc import Iterator
from datetime import datetime
from itertools import chain

from rayledger_proto.base import Position
from rayledger_proto.decisions import Checkpoint
from rayledger_proto.logs import LogChunk
from rayledger_query import incident_evidence, pagination
from rayledger_query.incidents import began
from rayledger_query.ledger import EventQuery, ExportScope, Ledger, LogQuery, RawEvent, SnapshotBounds, SnapshotQuery
from rayledger_query.times import TimeRange
from rayledger_storage.exports.namespace_filter import NamespaceFilter, merge_placeholders


def select_events(ledger: Ledger, scope: ExportScope) -> Iterator[RawEvent]:
    records = _all_namespaces(ledger, scope)
    return merge_placeholders(map(NamespaceFilter(scope.namespaces).narrow, records) if scope.namespaces else records)


def select_logs(ledger: Ledger, scope: ExportScope) -> Iterator[LogChunk]:
    """Each log that was being written in that time, from its start."""
    for namespace in scope.namespaces or (None,):
        yield from pagination.log_chunks(ledger, LogQuery(namespace=namespace, since=scope.since, until=scope.until))


def _all_namespaces(ledger: Ledger, scope: ExportScope) -> Iterator[RawEvent]:
    # Up to the present head, or a busy store could keep this going for ever.
    head = ledger.head().position
    start = ledger.snapshot(SnapshotQuery(before=scope.since, checkpoint=True)).snapshot if scope.since else None
    last = _last_position(ledger, scope, scope.until, start) if scope.until else head
    in_range = pagination.records(ledger, EventQuery(first=start and start.began, last=last)) if last else iter(())
    first = next(in_range, None)
    earlier = {record.position: record for record in _earlier_events(ledger, scope, start, first)}
    yield from (earlier[position] for position in sorted(earlier) if first is None or position < first.position)
    yield from chain([first] if first else [], in_range)


def _last_position(
    ledger: Ledger, scope: ExportScope, until: datetime, start: SnapshotBounds | None
) -> Position | None:
    """Late enough to include the first version of each gap, and the checkpoint, which both come after their time."""
    first_versions = {gap.id: record for record, gap in reversed(incident_evidence.gaps(ledger, scope.since, until))}
    ends = [pagination.latest(ledger, EventQuery(until=until, kept=True)), *first_versions.values()]
    if start:
        ends += _checkpoint(ledger, start)
    return max((record.position for record in ends if record), default=None)


def _checkpoint(ledger: Ledger, snapshot: SnapshotBounds) -> Iterator[RawEvent]:
    for record in pagination.records(ledger, EventQuery(topic=Checkpoint.topic, first=snapshot.ended, limit=8)):
        if isinstance(part := record.decode().event.data, Checkpoint) and part.ended > snapshot.ended:
            return
        yield record


def _earlier_events(
    ledger: Ledger, scope: ExportScope, start: SnapshotBounds | None, first: RawEvent | None
) -> Iterator[RawEvent]:
    """The gaps and incidents that overlap the time range, and the evidence from it that outlived pruning."""
    yield from (record for record, _ in incident_evidence.gaps(ledger, scope.since, scope.until))
    yield from incident_evidence.term_at(ledger, start.time) if start else ()
    for each in incident_evidence.incidents_with_changes(ledger) if scope.since else ():
        if each.incident.id == scope.incident:
            yield from incident_evidence.cited(ledger, each) if start else incident_evidence.evidence(ledger, each)
        elif TimeRange(scope.since, scope.until).overlaps(began(each.incident), each.incident.resolved_at):
            yield from each.changes
    if start is None and ledger.head().pruned:
        kept = EventQuery(kept=True, since=scope.since, until=scope.until, last=first and first.position)
        yield from pagination.records(ledger, kept)
