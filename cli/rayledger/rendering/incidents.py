"""Incidents as JSON."""

from rayledger_proto.base import Json
from rayledger_proto.incidents import CLAIM_FIELDS, Claim, Incident
from rayledger_query.times import rfc3339

_TIMES = ("since", "opened_at", "quiet_since", "resolved_at")


def incident_json(incident: Incident) -> Json:
    return {
        **incident.model_dump(mode="json", exclude={"owner"}),
        **{name: [claim_json(claim) for claim in getattr(incident, name)] for name in CLAIM_FIELDS},
        **{name: rfc3339(time) if (time := getattr(incident, name)) else None for name in _TIMES},
        "namespace": incident.owner.namespace,
        "object": str(incident.owner),
        "uid": incident.owner.uid,
        "evidence": [str(position) for position in incident.evidence],
    }


def claim_json(claim: Claim) -> Json:
    at = rfc3339(claim.at) if claim.at else None
    evidence = [str(each) for each in claim.evidence]
    return {"text": claim.text, "seen": claim.seen, "at": at, "evidence": evidence, "output": claim.output}
