"""Makes the view and the ledger agree on which incidents are open, after NATS has lost events."""

from collections.abc import Iterator

from rayledger_proto.base import Basis
from rayledger_proto.incidents import Incident, IncidentChanged
from rayledger_runtime.incident_resync import ResyncRequest

TIME_UNKNOWN = (
    "What became of it while NATS lost events. If it ended then, the time is not known: "
    "its end is dated by when that was noticed."
)


def restorations(call: ResyncRequest, known: list[Incident], basis: Basis) -> Iterator[IncidentChanged]:
    """An incident that only the ledger has goes back into the view, where the rules carry it on or end it."""
    by_key = {each.key: each for each in known}
    for incident in known:
        if incident.id not in call.open:
            yield IncidentChanged(change="opened", incident=incident, basis=basis, restored=True)
    for lost in sorted(call.lost, key=lambda each: each.opened_at, reverse=True):
        incident = lost.model_copy(update={"unknown": tuple(dict.fromkeys((*lost.unknown, TIME_UNKNOWN)))})
        heir = by_key.setdefault(incident.key, incident)
        if heir is incident:
            yield IncidentChanged(change="updated", incident=incident, basis=basis, restored=True)
        elif heir.id != incident.id:
            ending = {"state": "resolved", "resolved_at": basis.now, "ending": "superseded", "superseded_by": heir.id}
            ended = incident.model_copy(update=ending | {"severity": incident.peak or incident.severity})
            yield IncidentChanged(change="resolved", incident=ended, basis=basis, restored=True)
