"""The times at which rayledger could not see the cluster, and what that means for its answers."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import NamedTuple

from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import Claim, Incident
from rayledger_proto.observations import ObjectObserved, SnapshotEnded


class CoverageGap(NamedTuple):
    """A time without observations, whether a `Gap` event records it or missing heartbeats show it."""

    since: datetime | None
    """The last proof that the watches were alive. None if there has never been one."""
    until: datetime | None
    """None if it has not ended."""
    reason: str
    stopped: bool = False
    """Whether it is only that a ledger file is no longer written."""

    @property
    def label(self) -> str:
        return "NOT CURRENT" if self.stopped else "COULD NOT SEE" if self.until else "CANNOT SEE"

    def extent(self, stamp: Callable[[datetime], str]) -> str:
        if self.since is None:
            return "so far"
        return f"from {stamp(self.since)} to {stamp(self.until)}" if self.until else f"since {stamp(self.since)}"


def find_coverage_gap(
    gaps: Iterable[Gap], silence: CoverageGap | None, at: datetime | None = None
) -> CoverageGap | None:
    """At that time, or else at present. `silence` is what missing heartbeats show, where no gap could be recorded."""
    found = [CoverageGap(gap.since, gap.until, gap.message) for gap in gaps] + ([silence] if silence else [])
    found = [each for each in found if (_covers(each, at) if at else each.until is None)]
    if not found:
        return None
    starts, ends = (
        [each for each in times if each] for times in zip(*((it.since, it.until) for it in found), strict=True)
    )
    until = max(ends) if len(ends) == len(found) else None
    # A recorded gap names its cause, which silence cannot.
    return CoverageGap(min(starts, default=None), until, found[0].reason, found[0].stopped)


def _covers(gap: CoverageGap, at: datetime) -> bool:
    return (gap.since is None or gap.since < at) and (gap.until is None or at < gap.until)


def as_unconfirmed(incident: Incident, gap: CoverageGap | None) -> Incident:
    """While rayledger cannot see, what an open incident says of the present is marked as not observed."""
    if gap is None or gap.stopped or incident.state != "open":
        return incident
    parts = {name: getattr(incident, name) for name in ("impact", "stuck", "progress")}
    return incident.model_copy(
        update={
            name: tuple(each if each.at else as_unobserved(each) for each in claims) for name, claims in parts.items()
        }
    )


def as_unobserved(claim: Claim) -> Claim:
    return claim.model_copy(update={"seen": False})


def is_only_noticed(data: object) -> bool:
    """Whether the change that this payload shows may have come some time before its event."""
    if isinstance(data, ObjectObserved):
        return data.late or data.change == "listed"
    return isinstance(data, SnapshotEnded)


def is_in_gap(time: datetime, gaps: Iterable[Gap]) -> bool:
    """Whether an observation with this time may be of a change that came earlier."""
    return any(gap.cause != "prober-silent" and gap.since < time <= (gap.until or time) for gap in gaps)
