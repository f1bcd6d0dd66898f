"""What is reported of a RayService's revisions. The HTTP API returns these, so fields are only ever added."""

from datetime import datetime
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import PlainSerializer, computed_field

from rayledger_core.kube.diffs import Change
from rayledger_core.ray.requests import failed_of, latency
from rayledger_core.state.revisions import Phase, Revision
from rayledger_proto.base import Model, Position, Time


class Served(Model):
    """The requests that ended on a revision's clusters while they ran it."""

    total: int
    failed: int
    p50_seconds: float | None = None
    p95_seconds: float | None = None
    """The bounds of Ray's buckets, for successful requests. None if unknown, or beyond the last bucket."""
    estimated: bool = False
    """Whether some were counted together with another revision's, and had to be divided."""

    def __str__(self) -> str:
        speed = f", 95% within {latency(self.p95_seconds)}" if self.p95_seconds else ""
        return f"{failed_of(self.failed, self.total)}{speed}{' (estimated)' * self.estimated}"


class Share(Model):
    """From `time` on, a revision was meant to get this much of the traffic."""

    time: Time
    percent: int


class RevisionReport(Model):
    number: int | None
    """None for one that came before those that rayledger has numbered as the operator."""
    recorded: bool = False
    """Whether the number and the phase are from rayledger's record. If not, they are derived from the ledger."""
    generation: int
    phase: Phase = "Progressing"
    position: Annotated[Position, PlainSerializer(str, when_used="json")] | None = None
    """Of its edit or, if that was not seen, of the first event that shows it."""
    found: bool = False
    """Whether it began while nothing was watching, so that `started_at` is only when it was first seen."""
    started_at: Time
    serving_at: Time | None = None
    passed_at: Time | None = None
    failed_at: Time | None = None
    restored_at: Time | None = None
    ended_at: Time | None = None
    failure: str = ""
    """What went wrong, as a clause."""
    error: str = ""
    """Ray's or the kubelet's own words, which are log data."""
    rollback_to: int | None = None
    retry_of: int | None = None
    manager: str = ""
    change_cause: str = ""
    changes: tuple[Annotated[Change, PlainSerializer(lambda it: it._asdict(), when_used="json")], ...] | None = None
    """From the revision before, masked. None if the ledger lacks either spec."""
    changed: tuple[str, ...] = ()
    """The paths of `changes` or, without those, the few that the record has."""
    requests: Served | None = None
    clusters: tuple[str, ...] = ()
    shares: tuple[Share, ...] = ()

    @classmethod
    def of(cls, revision: Revision) -> Self:
        """What the record alone says."""
        failure, counts = revision.failure, revision.requests
        times = ("started_at", "serving_at", "passed_at", "restored_at", "ended_at")
        same = ("number", "generation", "phase", "rollback_to", "retry_of", "manager", "change_cause", "changed")
        return cls(
            **{name: getattr(revision, name) for name in (*times, *same)},
            recorded=True,
            failed_at=failure.at if failure else None,
            failure=failure.summary if failure else "",
            error=failure.error if failure else "",
            requests=Served(total=counts.total, failed=counts.failed) if counts else None,
        )

    @property
    def name(self) -> str:
        return f"revision {self.number}" if self.number else f"the revision of generation {self.generation}"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def outcome(self) -> str:
        return {
            "Progressing": "rolling out",
            "Analyzing": "serving, not yet passed",
            "Complete": "passed" if self.passed_at else "served" if self.ended_at else "serving",
            "RollingBack": f"rolling back to {self.rollback_to}",
            "RolledBack": f"rolled back to {self.rollback_to}",
            "Failed": "failed",
            "Superseded": "not seen to serve",
        }[self.phase]


class ClusterState(Model):
    name: str
    role: Literal["active", "pending", "retiring"]
    revision: int | None
    percent: int
    target_capacity: int | None


class RolloutState(Model):
    """How the latest revision stands."""

    revision: int | None
    phase: Phase
    paused: bool
    observed: bool
    """Whether the operator has acted on the present spec."""
    waiting_for: str
    clusters: tuple[ClusterState, ...]


class TrafficPart(NamedTuple):
    cluster: str
    revision: int | None
    """Its index among the reports, if it is known."""
    percent: int


class TrafficSplit(NamedTuple):
    """It lasts until the next one. Without parts, no cluster had the traffic."""

    time: datetime
    position: Position
    parts: tuple[TrafficPart, ...]
