"""Types that every event is made of."""

from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict

Json = dict[str, Any]
Time = Annotated[datetime, AwareDatetime, AfterValidator(lambda value: value.astimezone(UTC))]


class Model(BaseModel):
    """Immutable, and tolerant of fields that a later release adds."""

    model_config = ConfigDict(frozen=True, extra="ignore")


class Position(NamedTuple):
    """An event's place in history. A stream that is wiped starts again at 1, under a later `stream`."""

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
