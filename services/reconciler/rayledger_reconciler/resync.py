"""Makes the view and the ledger agree on which incidents are open, after NATS has lost events."""

from collections.abc import Iterator

from rayledger_proto.base import Basis
from rayledger_proto.incidents import Incident, IncidentChanged
from rayledger_runtime.incident_resync import ResyncRequest

TIME_UNKNOWN = (
    "What became of it while NATS lost events. If it ended then, the time is not known: "
    "its end is dated by when that was noticed."
)


def resync_events(request: ResyncRequest, known: list[Incident], basis: Basis) -> Iterator[IncidentChanged]:
    """Publishes what either side lacks. Once the view has a lost incident again, the rules update or resolve it."""
    by_key = {each.key: each for each in known}
    for incident in known:
        if incident.id not in request.open:
            yield IncidentChanged(change="opened", incident=incident, basis=basis, restored=True)
    for lost in sorted(request.lost, key=lambda each: each.opened_at, reverse=True):
        incident = lost.model_copy(update={"unknown": tuple(dict.fromkeys((*lost.unknown, TIME_UNKNOWN)))})
        successor = by_key.setdefault(incident.key, incident)
        if successor is incident:
            yield IncidentChanged(change="updated", incident=incident, basis=basis, restored=True)
        elif successor.id != incident.id:
            ending = {
                "state": "resolved",
                "resolved_at": basis.now,
                "ending": "superseded",
                "superseded_by": successor.id,
            }
            ended = incident.model_copy(update=ending | {"severity": incident.peak or incident.severity})
            yield IncidentChanged(change="resolved", incident=ended, basis=basis, restored=True)
