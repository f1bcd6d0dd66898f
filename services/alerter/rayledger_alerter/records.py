"""What the alerter remembers."""

from datetime import datetime, timedelta

from pydantic import BaseModel

from rayledger_proto.base import Model, Position, Time
from rayledger_proto.deliveries import Alert, Change
from rayledger_proto.incidents import Incident, Severity
from rayledger_proto.observations import KubeCluster

RANK: dict[Severity, int] = {"info": 0, "warning": 1, "critical": 2}
HANDOVER = timedelta(seconds=5)
"""A superseded incident's end can arrive just before its successor."""
IDS_KEPT = 32
BLIND = "RayledgerBlind"
"""The kind of the one alert that is not of a recorded incident."""


class Episode(BaseModel):
    """An incident with those that supersede or repeat it."""

    id: str
    incidents: list[Incident] = []
    """The open ones or, if there is none, the last to end."""
    ids: list[str] = []
    """Of earlier ones too, which an effect may still name as its cause."""
    position: Position = Position(0, 0)
    began: Time
    ended: Time | None = None
    severity: Severity = "info"
    """The worst since it began. Following each dip would page again at each rise."""
    owed: set[str] = set()
    """The receivers that are yet to hear of it."""

    @property
    def lead(self) -> Incident:
        return max(self.incidents, key=lambda each: (RANK[each.severity], each.opened_at))

    @property
    def cause(self) -> str | None:
        return self.lead.superseded_by or self.lead.caused_by

    def settles_at(self, settle: timedelta) -> datetime | None:
        return self.ended and self.ended + (max(settle, HANDOVER) if self.lead.ending == "superseded" else settle)

    def note(self, incident: Incident, time: datetime) -> None:
        # The same key under another id is the same trouble, found again by a reconciler that lost its memory.
        others = [each for each in self.incidents if each.id != incident.id and each.key != incident.key]
        self.incidents = [each for each in (*others, incident) if each.state == "open"] or [incident]
        self.ids = [*(each for each in self.ids if each != incident.id), incident.id][-IDS_KEPT:]
        self.ended = None if self.lead.state == "open" else self.ended or time
        self.severity = max(self.severity, incident.severity, key=RANK.__getitem__)


class Message(Model):
    id: str
    change: Change
    alert: Alert
    queued_at: Time


class AlertState(BaseModel):
    """One alert, as one receiver hears of it."""

    receiver: str
    alert: Alert
    """As it stands, which the receiver may not know yet."""
    episodes: list[str] = []
    """Those that keep it firing."""
    outbox: list[Message] = []
    attempts: int = 0
    """At the first message in the outbox."""
    shown: Alert | None = None
    """What the receiver takes to be firing."""
    shown_at: Time | None = None
    logs: bool = True
    """Whether its alerts may hold log data. State that does not say so may."""

    @property
    def key(self) -> tuple[str, str]:
        return self.receiver, self.alert.id


class Cursor(Model):
    first_start: Time
    """What was over well before the alerter first ran is history, not news."""
    position: Position | None = None
    time: Time | None = None
    cluster: KubeCluster | None = None
    """As the last snapshot had it."""
