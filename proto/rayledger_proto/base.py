"""Types that every event is made of."""

from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict


def _in_utc(value: datetime) -> datetime:
    try:
        return value.astimezone(UTC)
    except OverflowError:
        # Only a ValueError becomes a ValidationError, which is what readers catch.
        raise ValueError("the time is out of range") from None


Json = dict[str, Any]
Time = Annotated[datetime, AwareDatetime, AfterValidator(_in_utc)]


class Model(BaseModel):
    """Immutable, and tolerant of fields that a later release adds."""

    model_config = ConfigDict(frozen=True, extra="ignore")


class Position(NamedTuple):
    """An event's place in history. A recreated stream starts again at 1, with a greater `stream`."""

    stream: int
    """When the JetStream stream was created, in microseconds since 1970."""
    sequence: int

    def __str__(self) -> str:
        return f"{self.stream}:{self.sequence}"

    @classmethod
    def parse(cls, text: str) -> Self:
        stream, _, sequence = text.partition(":")
        if not (stream.isdecimal() and sequence.isdecimal()):
            raise ValueError(f"{text!r} is not a position, which reads STREAM:SEQUENCE")
        return cls(int(stream), int(sequence))


class Ref(Model):
    """Names a Kubernetes object. `namespace` is empty if it has none, `uid` if it does not exist yet."""

    kind: str
    namespace: str = ""
    name: str
    uid: str = ""

    def __str__(self) -> str:
        return f"{self.kind.lower()}/{self.name}"


class Payload(Model):
    """The `data` of an event."""

    event_type: ClassVar[str]
    topic: ClassVar[str]

    @property
    def about(self) -> Ref | None:
        """The object that this event is about, or None if it concerns the whole installation."""
        return None

    @property
    def parent_uid(self) -> str:
        """The object that `about` belongs to, where the event says so."""
        return ""


class Basis(Model):
    """Identifies a reconcile pass, and holds what it depended on apart from the events before it."""

    term: str
    """The reconciler's term: one unbroken period as the leader."""
    position: Position
    """The last event applied to the view."""
    now: Time
    version: str
    """The version of rayledger."""
    count: int
    """How many events the pass produced. If the ledger has fewer, the reconciler was interrupted."""
    crowded: bool = False
    """Whether some owners had to wait for a later pass, because too many decisions were under way."""
