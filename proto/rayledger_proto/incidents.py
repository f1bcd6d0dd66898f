"""What the diagnoses concluded."""

from typing import ClassVar, Literal

from rayledger_proto.base import Basis, Model, Payload, Position, Ref, Time

Severity = Literal["critical", "warning", "info"]


class Claim(Model):
    text: str
    seen: bool = True
    """False if it is inferred."""
    at: Time | None = None
    evidence: tuple[Position, ...] = ()


class Incident(Model):
    id: str
    key: str
    """Kind, owner UID and detail. The id adds the opening time."""
    kind: str
    owner: Ref
    severity: Severity
    state: Literal["open", "resolved"] = "open"
    opened_at: Time
    resolved_at: Time | None = None
    ending: Literal["recovered", "deleted", "superseded"] | None = None
    summary: str
    remedy: str
    caused_by: str | None = None
    evidence: tuple[Position, ...] = ()


class IncidentChanged(Payload):
    event_type: ClassVar[str] = "io.rayledger.incident.changed.v1"
    topic: ClassVar[str] = "incident"

    change: Literal["opened", "updated", "resolved"]
    incident: Incident
    basis: Basis

    @property
    def about(self) -> Ref:
        return self.incident.owner
