"""The order in which capacity and traffic move from one cluster to another.

No change gives a cluster more traffic than it has capacity for, or both together more than 100 plus the surge.
The cluster that gives up its traffic keeps some capacity to the end, for the callers that bypass the route.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto


@dataclass(frozen=True)
class Split:
    """All in percent."""

    source: int
    """The capacity of the cluster that the traffic leaves."""
    target: int
    """The capacity of the cluster that it goes to."""
    traffic: int
    """The target's share."""

    def reversed(self) -> "Split":
        return Split(self.target, self.source, 100 - self.traffic)


@dataclass(frozen=True)
class Seen:
    routed: bool
    """Whether the route is in force with this split."""
    served: int
    """The share for which the target has running replicas."""
    freed: bool = True
    """Whether the workers that the source no longer needs are gone."""
    passed: bool = True
    """Whether the present step has lasted long enough, and its requests have gone well."""


class Wait(Enum):
    ROUTE = auto()
    STEP = auto()
    REPLICAS = auto()
    WORKERS = auto()
    DONE = auto()


def advance(split: Split, seen: Seen, *, surge: int, step: int) -> Split | Wait:
    """The next change of an upgrade. The source shrinks only after a step has passed, so a rollback finds it whole."""
    if split.source < 100 - split.traffic:
        # The traffic went back to the source while the target was down.
        room = split.traffic + surge
        return replace(split, target=room) if split.target > room else replace(split, source=100 - split.traffic)
    if split.target and not seen.routed:
        return Wait.ROUTE
    if not seen.passed:
        return Wait.STEP
    if split.traffic >= split.target < 100:
        return _grow(split, seen, surge)
    if seen.served < split.target:
        return Wait.REPLICAS
    return Wait.DONE if split.traffic == 100 else replace(split, traffic=min(split.target, split.traffic + step))


def roll_back(split: Split, seen: Seen, *, surge: int) -> Split | Wait:
    """The next change of a rollback, whose target takes at once whatever it has replicas for.

    It does not wait for the source's workers to go. Where room is short, the target's pods start as soon as they have.
    """
    if (served := min(seen.served, split.target)) > split.traffic:
        return replace(split, traffic=served)
    if split.target < min(100, split.traffic + surge):
        if split.source + split.target < 100 + surge:
            return replace(split, target=min(100, 100 + surge - split.source))
        return replace(split, source=max(surge, 100 - split.traffic)) if seen.routed else Wait.ROUTE
    if split.traffic < 100:
        return Wait.REPLICAS
    return Wait.DONE if seen.routed else Wait.ROUTE


def _grow(split: Split, seen: Seen, surge: int) -> Split | Wait:
    wanted = min(100, split.traffic + surge)
    if split.source > (room := 100 + surge - wanted):
        return replace(split, source=room)
    return replace(split, target=wanted) if seen.freed else Wait.WORKERS
