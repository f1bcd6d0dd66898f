"""Finds an app that holds requests and answers none.

Ray's metrics do not show a stream's progress, so a long stream looks like a request that hangs. What tells them
apart is a queue, or that requests pile up at the pace at which they used to be answered.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile

from rayledger_core.ray.requests import Figures, Outcome, figures_of, has_answers
from rayledger_core.state.history.records import RequestRecord
from rayledger_proto.requests import DeploymentLoad

SHORTEST_SECONDS = 18
"""Two of Ray's exports."""
SHORT_QUEUE_SECONDS = 60
NO_QUEUE_SECONDS = 300
QUICK_SECONDS, FEWEST_QUICK = 5, 20
"""An app is known to be quick once it has answered this many requests, 99% of them within this time."""
LONG_QUEUE, MANY_WAITING = 5, 10


@dataclass(frozen=True)
class Stall:
    app: str
    records: tuple[RequestRecord, ...]
    """Those since its last answer at whose end requests waited."""
    before: tuple[RequestRecord, ...]
    """Up to that answer."""
    waits: bool
    """Whether requests still did at the end of the last period."""

    @property
    def since(self) -> datetime:
        first = self.records[0].period
        return first.since if (first.until - first.since).total_seconds() < NO_QUEUE_SECONDS else first.until

    @property
    def loads(self) -> list[DeploymentLoad]:
        return _loads(self.records[-1], self.app)

    @property
    def seconds(self) -> float:
        return (self.records[-1].period.until - self.since).total_seconds()

    @property
    def harmful(self) -> bool:
        if not self._lasts(SHORTEST_SECONDS):
            return False
        waiting = [waiting_in(each, self.app) for each in self.records]
        growing = waiting[0] < waiting[-1] == max(waiting)
        if self._queued >= LONG_QUEUE:
            # A single burst can straddle two exports, but not three.
            return self._was_busy or (growing and len(set(waiting)) > 2)
        at_former_pace = waiting[-1] >= max(MANY_WAITING, self._former_rate * self.seconds / 4)
        return growing and self._was_busy and at_former_pace

    @property
    def suspicious(self) -> bool:
        if self._queued:
            return self._lasts(SHORT_QUEUE_SECONDS)
        return self._was_busy and waiting_in(self.records[-1], self.app) > 1 and self._lasts(NO_QUEUE_SECONDS)

    @property
    def _queued(self) -> int:
        return sum(load.queued for load in self.loads)

    def _lasts(self, seconds: float) -> bool:
        usual = figures_of((each.period for each in self.before), (self.app,))
        return self.waits and self.seconds >= max(seconds, 2 * usual.mean_seconds(Outcome.SUCCEEDED))

    @property
    def _was_busy(self) -> bool:
        """Whether it gave quick answers until the stall began."""
        usual = figures_of((each.period for each in self.before), (self.app,))
        return is_quick(usual) and (self.since - self.before[-1].period.until).total_seconds() <= SHORTEST_SECONDS

    @property
    def _former_rate(self) -> float:
        periods = [each.period for each in self.before[-3:]]
        seconds = (periods[-1].until - periods[0].since).total_seconds() if periods else 0
        return figures_of(periods, (self.app,)).total / max(seconds, 1)


def is_quick(figures: Figures) -> bool:
    return figures.succeeded >= FEWEST_QUICK and (figures.quantile_seconds(0.99) or 0) <= QUICK_SECONDS


def stall_of(records: Sequence[RequestRecord], app: str, cluster: str) -> Stall | None:
    """`cluster` is the one that gets the traffic. An answer from any other ends a stall too."""
    silent = list(takewhile(lambda each: not has_answers(each.period, app), reversed(records)))
    own = [each for each in reversed(silent) if each.cluster == cluster]
    # Requests that waited before a time when none did are another matter.
    while own and not waiting_in(own[-1], app):
        own.pop()
    waiting = list(takewhile(lambda each: waiting_in(each, app), reversed(own)))[::-1]
    if not waiting:
        return None
    last = next(each for each in silent if each.cluster == cluster)
    return Stall(app, tuple(waiting), tuple(records[: len(records) - len(silent)]), waits=last is waiting[-1])


def _loads(record: RequestRecord, app: str) -> list[DeploymentLoad]:
    """Ray goes on showing a dead replica's gauges for a while, so they count only if a proxy has requests open."""
    loads = record.period.deployments if record.period.open else ()
    return [load for load in loads if load.app == app and (load.queued or load.running)]


def waiting_in(record: RequestRecord, app: str) -> int:
    """A request that one deployment passes to another is in both."""
    return max((load.queued + load.running for load in _loads(record, app)), default=0)
