"""Incidents as the ledger holds them, and as JSON."""

from datetime import datetime

from rayledger.history import LedgerReader
from rayledger.terminal import plain
from rayledger_proto.base import Json, Position
from rayledger_proto.incidents import Claim, Incident, IncidentChanged
from rayledger_query.ledger import EventQuery
from rayledger_query.times import rfc3339
from rayledger_runtime.errors import UserError

_CLAIMS = ("impact", "cause", "stuck", "progress", "effects")
_TIMES = ("since", "opened_at", "quiet_since", "resolved_at")


def recorded(history: LedgerReader, at: datetime | None = None, last: Position | None = None) -> list[Incident]:
    """The last word on each by then, oldest first. One that had begun, and was recognised only later, counts too."""
    known: dict[str, Incident] = {}
    for stored in history.events(EventQuery(topic=IncidentChanged.topic)):
        if not isinstance(changed := stored.event.data, IncidentChanged):
            continue
        incident = changed.incident
        said_by_then = stored.position <= last if last else at is None or changed.basis.now <= at
        if said_by_then or (at and changed.change == "opened" and began(incident) <= at):
            known[incident.id] = incident
    return list(known.values())


def began(incident: Incident) -> datetime:
    return min(incident.since or incident.opened_at, incident.opened_at)


def concerns(incident: Incident, uids: set[str]) -> bool:
    return any(each.uid in uids for each in (incident.owner, *incident.affected))


def in_namespaces(incident: Incident, namespaces: list[str]) -> bool:
    concerned = incident.owner, *incident.affected
    homes = {each.name if each.kind == "Namespace" else each.namespace for each in concerned}
    return homes == {""} or not homes.isdisjoint(namespaces)


def by_urgency(incidents: list[Incident]) -> list[Incident]:
    order = ("critical", "warning", "info")
    return sorted(incidents, key=lambda each: (order.index(each.severity), bool(each.caused_by), began(each)))


def with_id(incidents: list[Incident], prefix: str) -> Incident:
    found = [each for each in incidents if each.id.startswith(prefix.lower())]
    if len(found) > 1:
        raise UserError(f"several incidents begin with {prefix}: {', '.join(each.id for each in found[:5])}")
    if not found:
        hint = "`rayledger incidents -A` lists them, and an object is written KIND/NAME"
        raise UserError(plain(f"the ledger has no incident {prefix!r}; {hint}"))
    return found[0]


def as_json(incident: Incident) -> Json:
    times = {name: rfc3339(time) if (time := getattr(incident, name)) else None for name in _TIMES}
    return {
        **incident.model_dump(mode="json", exclude={"owner"}),
        **{name: [claim_as_json(claim) for claim in getattr(incident, name)] for name in _CLAIMS},
        **times,
        "namespace": incident.owner.namespace,
        "object": str(incident.owner),
        "uid": incident.owner.uid,
        "evidence": [str(position) for position in incident.evidence],
    }


def claim_as_json(claim: Claim) -> Json:
    at = rfc3339(claim.at) if claim.at else None
    evidence = [str(each) for each in claim.evidence]
    return {"text": claim.text, "seen": claim.seen, "at": at, "evidence": evidence, "output": claim.output}
