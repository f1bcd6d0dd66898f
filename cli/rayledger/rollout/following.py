"""Follows a release until it has passed or failed."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta

from rayledger.rollout.live import REQUEST_SECONDS, Unavailable
from rayledger.rollout.progress import Progress
from rayledger.rollout.readings import Reading, Readings
from rayledger_core.kube.text import duration

POLL_SECONDS = 1
"""Polling needs only the right to get the object, and has no connection to lose."""
ROLLBACK_PATIENCE_SECONDS = 120
"""How long a rollback is followed. The release has failed whether or not that finishes."""


@dataclass(frozen=True)
class Wish:
    """What the caller waits for."""

    watch: bool = True
    timeout: timedelta | None = None
    revision: int | None = None
    drained: bool = False


def follow(readings: Readings, wish: Wish) -> Iterator[Reading | Unavailable]:
    """The result of each look, or why there is none. If it watches, the last has succeeded or failed."""
    deadline = time.monotonic() + wish.timeout.total_seconds() if wish.timeout else math.inf
    patience, first, last = math.inf, None, None
    while True:
        try:
            reading = readings.take(min(REQUEST_SECONDS, max(deadline - time.monotonic(), 2)))
        except Unavailable as trouble:
            if not wish.watch:
                raise
            yield trouble
        else:
            if first is None and reading.latest:
                first = reading.progress.revision or reading.latest + 1
            last = judged(reading, wish, first)
            yield replace(reading, progress=last)
            if last.phase == "RollingBack":
                patience = min(patience, time.monotonic() + ROLLBACK_PATIENCE_SECONDS)
            elif last.outcome != "pending":
                return
            if not wish.watch:
                return
            if not readings.can_change:
                yield Reading(_unfinished(last, "Unfinished", "the ledger ends"))
                return
        if time.monotonic() >= min(deadline, patience):
            waited = duration(wish.timeout) if wish.timeout else ""
            yield Reading(_unfinished(last, "TimedOut", f"timed out after {waited}"))
            return
        time.sleep(max(0, min(POLL_SECONDS, deadline - time.monotonic())))


def judged(reading: Reading, wish: Wish, first: int | None) -> Progress:
    """`first` is the first revision that was waited for. Its failure counts even if another has begun since."""
    progress, pinned = reading.progress, wish.revision
    if progress.phase == "Deleted":
        return progress
    if pinned and pinned < reading.latest:
        superseded = Progress("failed", "Superseded", f"revision {reading.latest} has taken its place", pinned)
        return reading.failures.get(pinned, superseded)
    if pinned and progress.revision and pinned > progress.revision:
        return Progress("failed", "Unknown", f"there is no revision {pinned}: the latest is {progress.revision}")
    since = pinned or first or math.inf
    if missed := [each for number, each in reading.failures.items() if number >= since and number != progress.revision]:
        return replace(missed[0], clusters=progress.clusters)
    if wish.drained and progress.outcome == "succeeded" and progress.draining:
        return replace(progress, outcome="pending", phase="Draining")
    return progress


def _unfinished(last: Progress | None, phase: str, event: str) -> Progress:
    if last is None:
        return Progress("failed", phase, f"{event} with no answer")
    if last.outcome == "failed":
        return last
    state = f"{event} in phase {last.phase}" + (f": {last.message}" if last.message else "")
    return replace(last, outcome="failed", phase=phase, message=state)
