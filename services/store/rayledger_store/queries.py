"""What can be asked of a ledger, and the answers: the same over HTTP and on a file. Imports no SQL."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, Protocol

from pydantic import BeforeValidator, ConfigDict, Field, PlainSerializer

from rayledger_proto.base import Model, Position, Ref, Time
from rayledger_proto.envelope import Stored, decode
from rayledger_proto.gaps import Gap

API = "/api/v1"
MAX_PAGE = 1000
MAX_INTEGER = 2**63 - 1


def _read_position(value: Any) -> Any:
    position = Position.parse(value) if isinstance(value, str) else value
    if max(position) > MAX_INTEGER:
        raise ValueError("the position is too large")
    return position


Place = Annotated[Position, BeforeValidator(_read_position), PlainSerializer(str, when_used="json")]
Limit = Annotated[int, Field(ge=1, le=MAX_PAGE)]


class Query(Model):
    model_config = ConfigDict(extra="forbid")


class ObjectQuery(Query):
    kind: str | None = None
    namespace: str | None = None
    name: str | None = None
    family: str | None = None
    """A UID: that object and all its descendants."""
    after: str | None = None
    """The `next` of the previous page."""
    limit: Limit = MAX_PAGE


class GapQuery(Query):
    after: Place | None = None
    limit: Limit = MAX_PAGE


class EventQuery(Query):
    family: str | None = None
    uid: str | None = None
    """Empty selects the events about the whole installation: snapshot marks, terms, checkpoints and gaps."""
    topic: str | None = None
    type: str | None = None
    since: Time | None = None
    until: Time | None = None
    first: Place | None = None
    last: Place | None = None
    """All four bounds are inclusive."""
    order: Literal["oldest", "newest"] = "oldest"
    after: Place | None = None
    """The `next` of the previous page."""
    limit: Limit = MAX_PAGE


class SnapshotQuery(Query):
    before: Time | None = None
    checkpoint: bool = False
    """Only a snapshot whose checkpoint is whole in the ledger."""


class ChainQuery(Query):
    after: Annotated[int, Field(ge=0, le=MAX_INTEGER)] = 0
    """The number of rows already checked."""
    find: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    """A hash to look out for."""


class RecordedObject(Model):
    kind: str
    namespace: str
    name: str
    uid: str
    parent_uid: str
    first_seen: Time
    gone_at: Time | None = None
    gone_position: Place | None = None
    gone_how: Literal["deleted", "missing"] | None = None
    """`missing`: a snapshot lacked it, so it went at some time before `gone_at`."""

    @property
    def ref(self) -> Ref:
        return Ref(kind=self.kind, namespace=self.namespace, name=self.name, uid=self.uid)


class ObjectPage(Model):
    objects: list[RecordedObject]
    next: str | None


@dataclass(frozen=True, slots=True)
class Record:
    """An event's exact bytes."""

    position: Position
    time: datetime
    hash: str
    raw: bytes
    readable: bool

    def decode(self) -> Stored:
        return Stored(self.position, decode(self.raw, self.time))


@dataclass(frozen=True)
class EventPage:
    events: list[Record]
    next: Position | None


class GapPage(Model):
    gaps: list[Gap]
    """A gap that was published again comes again, and the later one counts."""
    next: Place | None


class Head(Model):
    installation: str
    events: int
    position: Place | None
    hash: str
    time: Time | None
    lag: int | None = None
    """How many events wait in NATS. None if that is unknown."""


class Snapshot(Model):
    began: Place
    ended: Place
    time: Time
    """Of its end."""


class SnapshotAnswer(Model):
    snapshot: Snapshot | None


class Fault(Model):
    position: Place | None
    reason: str


class ChainPage(Model):
    checked: int
    """How many rows are sound, counting from the first."""
    position: Place | None
    hash: str
    """Of the last sound row."""
    found: Place | None = None
    """Where the hash to look out for is, if on this page."""
    fault: Fault | None = None
    more: bool = False


class Source(Protocol):
    """One installation's ledger. Each call does a bounded amount of work."""

    def head(self) -> Head: ...
    def objects(self, query: ObjectQuery) -> ObjectPage: ...
    def events(self, query: EventQuery) -> EventPage: ...
    def snapshot(self, query: SnapshotQuery) -> SnapshotAnswer: ...
    def chain(self, query: ChainQuery) -> ChainPage: ...
