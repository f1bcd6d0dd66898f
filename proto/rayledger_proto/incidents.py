"""Incidents: the problems that the diagnosis rules find."""

from typing import ClassVar, Literal

from rayledger_proto.base import Basis, Model, Payload, Position, Ref, Time

Severity = Literal["critical", "warning", "info"]
Blame = Literal["user", "platform", "unknown"]
CLAIM_FIELDS = ("impact", "cause", "suspects", "stuck", "progress", "effects")
"""The fields of an incident that hold claims."""


class Claim(Model):
    """One statement in an incident, with the events that support it."""

    text: str
    seen: bool = True
    """True if rayledger observed it, false if it is inferred."""
    at: Time | None = None
    evidence: tuple[Position, ...] = ()
    """The positions of the events that support it."""
    output: str = ""
    """What the workload printed, quoted. It is log data, and no other text of an incident holds any."""
    from_log: bool = False
    """Whether it rests on a captured log. Such a claim is shown only to readers who may read logs."""
    about: Ref | None = None
    """In a shared incident, the one Ray object that the claim is about."""


class IncidentRequests(Model):
    """What Serve counted of a service's requests since an incident began, or since it became critical.

    While the incident is open, it is brought up to date only when a count has doubled or the severity has changed.
    """

    since: Time
    until: Time
    total: int = 0
    failed: int = 0
    """Those that ended in a server error or a time-out, or that the caller gave up on."""
    unrouted: int = 0
    """Further requests, which matched no application."""
    lost: int = 0
    """Further requests, which were open at a proxy when its pod went."""
    incomplete: bool = False
    """Whether callers may have failed without reaching a proxy, or at one whose metrics could not be read."""
    per_minute_before: float = 0
    """The rate of requests just before the incident."""


class Incident(Model):
    """A problem and its diagnosis. No text depends on the current time, so it is published only when facts change."""

    id: str
    key: str
    """`KIND/OWNER_UID/DETAIL`. It is the same each time that the problem occurs, whereas `id` is new each time."""
    episode: str = ""
    """The id of the first incident that this one supersedes or repeats, or else its own. Alerts are grouped by it."""
    kind: str
    owner: Ref
    labels: dict[str, str] = {}
    """The owner's labels."""
    shared: bool = False
    """Whether the cause lies outside any one Ray object: in a node, the operator, the CRDs or our own access."""
    affected: tuple[Ref, ...] = ()
    """Ray objects and pods, as many as fit."""
    severity: Severity
    """The current severity while the incident is open, and the highest that it reached once it is resolved."""
    peak: Severity | None = None
    state: Literal["open", "resolved"] = "open"
    since: Time | None = None
    """When the problem began. `opened_at` is when it was detected."""
    opened_at: Time
    quiet_since: Time | None = None
    """When the symptoms stopped, for an incident that is kept open because it has been flapping."""
    awaits_recovery: bool = False
    """Whether its signs have gone, and it is open only because its object does not work yet. `progress` says how."""
    resolved_at: Time | None = None
    ending: Literal["recovered", "deleted", "superseded"] | None = None
    superseded_by: str | None = None
    repeats: int = 0
    """How many times in a row it has come back soon after recovering."""
    blame: Blame | None = None
    """Whose fault it is that a job failed."""
    summary: str
    impact: tuple[Claim, ...] = ()
    requests: IncidentRequests | None = None
    """None unless the owner is a RayService whose metrics could be read."""
    cause: tuple[Claim, ...] = ()
    """The chain of causes, earliest first."""
    suspects: tuple[Claim, ...] = ()
    """What else was abnormal or had changed, the likeliest cause first. None of it is established as the cause."""
    stuck: tuple[Claim, ...] = ()
    """Why waiting will not help."""
    progress: tuple[Claim, ...] = ()
    """What is being done about it."""
    effects: tuple[Claim, ...] = ()
    ruled_out: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    not_allowed: tuple[str, ...] = ()
    """What rayledger was not allowed to see, and how to allow it."""
    remedy: str
    """The first safe step to take."""
    command: str = ""
    """A shell command for that step."""
    prevention: str = ""
    runbook: str = ""
    caused_by: str | None = None
    """The id of the incident that caused this one."""
    evidence: tuple[Position, ...] = ()
    output_separated: bool = False
    """Whether log data is only in its claims' `output`. If not, its other texts may quote what a workload printed."""


class IncidentChanged(Payload):
    event_type: ClassVar[str] = "io.rayledger.incident.changed.v1"
    topic: ClassVar[str] = "incident"

    change: Literal["opened", "updated", "resolved"]
    incident: Incident
    basis: Basis
    restored: bool = False
    """Whether it only makes the ledger and the reconciler agree again after NATS lost events. No rule concluded it."""

    @property
    def about(self) -> Ref:
        return self.incident.owner
