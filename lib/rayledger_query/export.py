"""The query behind `export`: what an export is to cover. rayledger_storage.exports selects the events and writes it."""

from collections.abc import Sequence
from importlib.metadata import version

from rayledger_query.incident_evidence import evidence_range
from rayledger_query.incidents import find_incident, recorded_incidents
from rayledger_query.ledger import ExportHeader, ExportScope, ObjectQuery
from rayledger_query.reader import LedgerReader
from rayledger_query.times import TimeRange
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError


def export_header(
    reader: LedgerReader, times: TimeRange, namespaces: Sequence[str] = (), incident_id: str | None = None
) -> ExportHeader:
    """An incident adds its namespace, and sets each end that `times` leaves open."""
    scope, head = _scope(reader, times, set(namespaces), incident_id), reader.head()
    start = reader.snapshot(scope.since, checkpoint=True) if scope.since else None
    if head.export and not scope.namespaces:
        scope = scope.model_copy(update={"namespaces": head.export.scope.namespaces})
    return ExportHeader(
        installation=head.installation,
        made_at=now(),
        made_by=version("rayledger"),
        scope=scope,
        source_hash=head.hash,
        cluster=head.cluster,
        seen_at=head.seen_at,
        whole_since=reader.time_of(start.began) if start else head.whole_since,
    )


def _scope(reader: LedgerReader, times: TimeRange, namespaces: set[str], incident_id: str | None) -> ExportScope:
    for name in sorted(namespaces):
        if next(reader.objects(ObjectQuery(namespace=name, limit=1)), None) is None:
            raise UserError(f"the ledger has nothing in the namespace {name!r}", "check -n")
    if incident_id is None:
        return ExportScope(since=times.since, until=times.until, namespaces=tuple(sorted(namespaces)))
    incident = find_incident(recorded_incidents(reader), incident_id)
    if not incident.shared:
        namespaces.add(incident.owner.namespace)
    since, until = evidence_range(incident)
    return ExportScope(
        since=times.since or since,
        until=times.until or until,
        namespaces=tuple(sorted(namespaces - {""})),
        incident=incident.id,
    )
