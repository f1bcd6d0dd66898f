"""What can be asked of a ledger, and the answers: the same over HTTP and on a file. Imports no SQL."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, Protocol

from pydantic import BeforeValidator, ConfigDict, Field, PlainSerializer

from rayledger_proto.base import Model, Position, Ref, Time
from rayledger_proto.envelope import Stored, decode
from rayledger_proto.gaps import Gap
from rayledger_proto.observations import KubeCluster
from rayledger_query import omissions
from rayledger_runtime.errors import UserError

API = "/api/v1"
AUDIENCE = "rayledger"
"""Of tokens that are made for the store alone."""
PROXIED_AUTHORIZATION = "X-Rayledger-Authorization"
"""The API server's proxy takes the usual header for itself."""
MAX_PAGE = 1000
MAX_INTEGER = 2**63 - 1


def _read_position(value: Any) -> Any:
    position = Position.parse(value) if isinstance(value, str) else value
    if max(position) > MAX_INTEGER:
        raise ValueError("the position is too large")
    return position


Place = Annotated[Position, BeforeValidator(_read_position), PlainSerializer(str, when_used="json")]
Limit = Annotated[int, Field(ge=1, le=MAX_PAGE)]


class Damaged(UserError):
    """A row, or an event of an export, that is not what was written."""

    def __init__(self, position: Position, reason: str) -> None:
        super().__init__(f"the ledger is damaged at {position} ({reason}); run `rayledger verify`", exit_code=3)
        self.position = position
        self.reason = reason


class Query(Model):
    model_config = ConfigDict(extra="forbid")


class ObjectQuery(Query):
    kind: str | None = None
    namespace: str | None = None
    name: str | None = None
    uid: str | None = None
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
    kept: bool = False
    """Take in the evidence that was kept from pruned history, as any query for an object, topic or type does."""
    order: Literal["oldest", "newest"] = "oldest"
    after: Place | None = None
    """The `next` of the previous page."""
    limit: Limit = MAX_PAGE

    @classmethod
    def until_moment(cls, moment: datetime | Position, *, uid: str, type: str) -> "EventQuery":
        """An object's events of one type, up to a time or a position."""
        if isinstance(moment, Position):
            return cls(uid=uid, type=type, last=moment)
        return cls(uid=uid, type=type, until=moment)

    @property
    def is_selective(self) -> bool:
        return any(field is not None for field in (self.family, self.uid, self.topic, self.type))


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
        stand_in = omissions.read(self.raw, self.time) if self.raw.startswith(omissions.PREFIX) else None
        return Stored(self.position, stand_in or decode(self.raw, self.time))

    @property
    def omits(self) -> int:
        """How many events this stands for, if a narrowed export left them out."""
        data = self.decode().event.data if self.raw.startswith(omissions.PREFIX) else None
        return data.count if isinstance(data, omissions.Omitted) else 0


@dataclass(frozen=True)
class EventPage:
    events: list[Record]
    next: Position | None
    damaged: tuple[Position, ...] = ()
    """Rows that match the query but cannot be read, and so are not among the events."""


class GapPage(Model):
    gaps: list[Gap]
    """A gap that was published again comes again, and the later one counts."""
    next: Place | None
    damaged: tuple[Place, ...] = ()


class Pruned(Model):
    """The prefix that retention has removed."""

    events: int
    position: Place
    hash: str
    """Of its last row, from which the chain goes on."""
    time: Time
    """History is whole from this time on."""
    kept: int
    """How many of its events are kept as evidence."""


class Scope(Model):
    """What an export was narrowed to."""

    since: Time | None = None
    until: Time | None = None
    namespaces: tuple[str, ...] = ()
    incident: str | None = None


class ExportHeader(Model):
    installation: Annotated[str, Field(pattern="^[-a-z0-9]{1,63}$")]
    made_at: Time
    made_by: str
    """The program's version."""
    scope: Scope = Scope()
    source_hash: str
    """The head hash of the ledger that it was taken from."""
    whole_since: Time | None = None
    """If that ledger was pruned or cut, events before this time are only what incidents and gaps need."""
    cluster: KubeCluster | None = None
    seen_at: Time | None = None
    """As in that ledger's head."""


class Usage(Model):
    """How much room the ledger takes, and may take."""

    bytes: int
    """An estimate, for the events that are not pruned."""
    since: Time
    """Of the oldest of them."""
    limit_bytes: int | None = None
    retain_days: float | None = None
    """These two are the running store's settings, where 0 is no limit. None for a file."""


class Head(Model):
    installation: str
    events: int
    """All that were ever stored, the pruned ones too."""
    position: Place | None
    hash: str
    time: Time | None
    lag: int | None = None
    """How many events wait in NATS. None if that is unknown."""
    cluster: KubeCluster | None = None
    """The Kubernetes cluster that the ledger is of. None until a watcher has said."""
    seen_at: Time | None = None
    """Until when the watcher is known to have seen, and the reconciler and the store to have kept up with it."""
    now: Time | None = None
    """By a running store's clock, so that `seen_at` is not judged by the caller's."""
    usage: Usage | None = None
    pruned: Pruned | None = None
    export: ExportHeader | None = None
    user: str | None = None
    """Whom the store took the caller for, if it asks."""
    namespaces: tuple[str, ...] | None = None
    """Those that the caller may read. None is all."""
    log_namespaces: tuple[str, ...] | None = None
    """Those whose log tails the caller may read. None is all."""
    kinds: dict[str, tuple[str, ...] | None] | None = None
    """The kinds that the caller may read, each with its namespaces, where None is all. None if no kind is hidden."""

    def may_read(self, kind: str, namespace: str) -> bool:
        """If not, the absence of such objects, and of their incidents, means nothing."""
        if self.kinds is None:
            return self.namespaces is None or namespace in self.namespaces
        return (places := self.kinds.get(kind, ())) is None or namespace in places

    @property
    def is_behind(self) -> bool:
        """Whether enough events wait in NATS that an answer should say so."""
        return (self.lag or 0) > 100

    @property
    def whole_since(self) -> datetime | None:
        """Before this time there is only incidents' evidence. None if nothing was pruned or left behind."""
        return self.pruned.time if self.pruned else self.export.whole_since if self.export else None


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


class Ledger(Protocol):
    """One installation's ledger. Each call does a bounded amount of work."""

    def head(self) -> Head: ...
    def objects(self, query: ObjectQuery) -> ObjectPage: ...
    def events(self, query: EventQuery) -> EventPage: ...
    def snapshot(self, query: SnapshotQuery) -> SnapshotAnswer: ...
    def chain(self, query: ChainQuery) -> ChainPage: ...
