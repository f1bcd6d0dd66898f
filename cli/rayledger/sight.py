"""How every answer says which cluster it is of, and what rayledger could not see."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from rayledger.terminal import Colour, note, say
from rayledger_core.reports.timeline.text import counted, duration
from rayledger_core.state.coverage import Blindness
from rayledger_proto.base import Json
from rayledger_proto.observations import KubeCluster
from rayledger_query.freshness import UNNAMED
from rayledger_query.times import readable, rfc3339


@dataclass(frozen=True)
class Trust:
    cluster: KubeCluster | None
    now: datetime
    blind: Blindness | None = None
    damaged: int = 0
    """How many events that the answer needed could not be read."""
    lost: dict[str, str] = field(default_factory=dict)
    """The namespaces in question that cannot be watched, each with the reason."""

    @property
    def is_doubtful(self) -> bool:
        """Whether something may be missing from the time that the answer speaks for."""
        return bool((self.blind and not self.blind.stopped) or self.damaged or self.lost)

    @property
    def cluster_name(self) -> str:
        return str(self.cluster or "") or UNNAMED

    def warnings(self) -> Iterator[tuple[str, Colour]]:
        if blind := self.blind:
            age = f" ({duration(self.now - blind.since)})" if blind.since and not blind.until else ""
            colour: Colour = "yellow" if blind.stopped else "red"
            yield f"{blind.label} {blind.extent(readable)}{age}: {blind.reason.rstrip('.')}.", colour
        for namespace, reason in self.lost.items():
            yield f"CANNOT SEE namespace {namespace}: {reason.rstrip('.')}.", "red"
        if self.damaged:
            yield f"DAMAGED: {counted(self.damaged, 'event')} could not be read, so this answer may be wrong.", "red"

    def say(self) -> None:
        for text, colour in self.warnings():
            say(text, colour)

    def note(self) -> None:
        """For an answer whose standard output has no room for it."""
        for text, _ in self.warnings():
            note(text)
        note(f"Cluster: {self.cluster_name}")

    def as_json(self) -> Json:
        blind = self.blind and {
            "since": self.blind.since and rfc3339(self.blind.since),
            "until": self.blind.until and rfc3339(self.blind.until),
            "reason": self.blind.reason,
        }
        cluster = self.cluster and {"name": str(self.cluster), "uid": self.cluster.uid}
        return {"cluster": cluster, "blind": blind, "damaged": self.damaged}
