"""What the alerter told its receivers, or could not."""

from typing import ClassVar, Literal

from rayledger_proto.base import Model, Payload, Ref, Time
from rayledger_proto.incidents import IncidentRequests, Severity

Change = Literal["firing", "updated", "resolved"]

INSTALLATION = "Installation"
"""The kind of the `owner` of an alert about rayledger itself."""


class Alert(Model):
    """One alert covers an incident, the incidents that it causes, and its repeats."""

    id: str
    """Stays the same when a more precise incident replaces the first, and when the problem soon returns."""
    labels: dict[str, str]
    """Its identity in Alertmanager. Fixed when it fires, apart from `severity`."""
    cluster: str
    """The Kubernetes cluster, as the receivers file or else the watcher names it."""
    owner: Ref
    incident: str
    """The id of the incident that explains it best at present."""
    kind: str
    severity: Severity
    summary: str
    impact: str
    requests: IncidentRequests | None = None
    """What Serve has counted during the incident. `impact` says the same in words."""
    since: Time
    cause: str
    effects: tuple[str, ...] = ()
    output: str = ""
    """What the workload printed. Empty unless the receiver has `logs: true`."""
    remedy: str
    """The first safe step to take."""
    command: str = ""
    """A shell command for that step."""
    runbook: str
    why: str
    """A shell command that prints the whole diagnosis."""
    page: str = ""
    """The incident on the store's web page, if the receivers file names the `server`."""
    ended_at: Time | None = None
    """Also set on a message that says `firing`, if the problem was over before that could be delivered."""
    ending: str = ""
    """`recovered`, `deleted`, `superseded`, or `unknown` if the incident's record was lost."""


class WebhookMessage(Model):
    """The body of a signed webhook."""

    type: Literal["alert.firing", "alert.updated", "alert.resolved"]
    timestamp: Time
    """When the message was queued."""
    data: Alert


class DeliveryAttempted(Payload):
    """An attempt to deliver a message to a receiver.

    Failures are recorded only at attempts 1, 2, 4, 8 and so on. Periodic resends and heartbeats are never recorded.
    """

    event_type: ClassVar[str] = "io.rayledger.delivery.attempted.v1"
    topic: ClassVar[str] = "delivery"

    message: str
    """The message's id, which is the same on every attempt. A webhook gets it as `webhook-id`."""
    receiver: str
    """The receiver's name, never its address."""
    alert: str
    incident: str
    owner: Ref
    kind: str
    severity: Severity
    change: Change
    outcome: Literal["delivered", "failed", "abandoned"]
    """A message that has `failed` is tried again."""
    attempt: int
    queued_at: Time
    error: str = ""

    @property
    def about(self) -> Ref:
        return self.owner
