"""Tells a real change in an application's requests from chance."""

from collections import deque
from dataclasses import dataclass
from datetime import datetime

from rayledger_core.ray.requests import Outcome, figures_of, has_answers, log_likelihood_ratio
from rayledger_proto.requests import RequestPeriod

SAMPLES_COMPARED = 40
SURPRISE = 13.0
"""The log-likelihood ratio that counts as a change. Chance reaches it in well under one comparison in a million."""
SHORTEST_RUN = 3
SMALLEST_CHANGE = 0.01
SHORTEST_STALL = 15.0
"""Seconds. More than one of Ray's exports."""


@dataclass(frozen=True)
class _Sample:
    since: datetime
    hits: int
    total: int


class ShareWatch:
    """Watches the share of requests that have some property, such as failing."""

    def __init__(self) -> None:
        self._hits = self._total = 0
        """Since the last change."""
        self._samples: deque[_Sample] = deque(maxlen=SAMPLES_COMPARED)

    def add(self, since: datetime, hits: int, total: int) -> datetime | None:
        """When the share changed, if this sample shows that it has."""
        if not total:
            return None
        self._samples.append(_Sample(since, hits, total))
        self._hits, self._total = self._hits + hits, self._total + total
        if self._hits in (0, self._total):
            return None
        best, hits, total = (0.0, 0, 0, 0), 0, 0
        for length, sample in enumerate(reversed(self._samples), 1):
            hits, total = hits + sample.hits, total + sample.total
            best = max(best, (_surprise(self._hits - hits, self._total - total, hits, total), length, hits, total))
        if best[0] < SURPRISE:
            return None
        _, length, self._hits, self._total = best
        self._samples = deque(list(self._samples)[-length:], maxlen=SAMPLES_COMPARED)
        return self._samples[0].since


def _surprise(hits_before: int, before: int, hits: int, total: int) -> float:
    if not before:
        return 0.0
    old, new = hits_before / before, hits / total
    low, high = sorted((old, new))
    if high - low < SMALLEST_CHANGE or high * (1 - low) < 2 * low * (1 - high):
        return 0.0
    # With few requests, a run that is all of the other sort is as good a sign as there will be.
    if hits in (0, total) and min(total, before) >= SHORTEST_RUN and (old if hits else 1 - old) ** total < 1e-6:
        return SURPRISE + total
    return log_likelihood_ratio(hits_before, before, hits, total)


class StallWatch:
    """Watches for requests that wait while none is answered, for longer than the application usually takes."""

    def __init__(self, app: str, now: datetime) -> None:
        self._app, self._since = app, now
        self._usual_seconds = 0.0
        self._waiting = 0
        """How many waited when this stall was last reported, or zero if there is none."""

    @property
    def stalled(self) -> bool:
        return self._waiting > 0

    def add(self, sample: RequestPeriod) -> datetime | None:
        """Since when things have been different, if a stall has begun, doubled or ended."""
        figures, loads = figures_of([sample], (self._app,)), sample.deployments if sample.open else ()
        waiting = max((load.queued + load.running for load in loads if load.app == self._app), default=0)
        if figures.succeeded:
            self._usual_seconds = max(figures.mean_seconds(Outcome.SUCCEEDED), 0.99 * self._usual_seconds)
        if not waiting or has_answers(sample, self._app):
            stalled, self._since, self._waiting = self._waiting, sample.until, 0
            return sample.since if stalled else None
        overdue = (sample.until - self._since).total_seconds() >= max(SHORTEST_STALL, 2 * self._usual_seconds)
        if not overdue or waiting < max(2 * self._waiting, 2):
            return None
        self._waiting = waiting
        return self._since
