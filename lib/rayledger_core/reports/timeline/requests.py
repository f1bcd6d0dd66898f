"""Timeline entries for changes in what a cluster's callers get. A period like the last is a routine entry."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import sqrt

from rayledger_core.kube.text import clock, counted, detail, some
from rayledger_core.ray.requests import Figures, describe, failed_of, figures_of
from rayledger_core.reports.timeline.entries import Line
from rayledger_proto.requests import RequestPeriod

FEW_FAILED = 0.05
"""A smaller share of failures is told once, and then counts as usual."""
SILENCE = timedelta(hours=1)
"""After this long without a request, the next is news."""
STALL = timedelta(seconds=20)
APPS_DESCRIBED = 20


@dataclass
class _Count:
    total: int = 0
    failed: int = 0

    def add(self, figures: Figures) -> None:
        self.total, self.failed = self.total + figures.total, self.failed + figures.failed


class _AppTimeline:
    def __init__(self) -> None:
        self._usual = _Count()
        self._failing: _Count | None = None
        self._most_failed = self._stalled = False
        self._last_ended: datetime | None = None

    def describe(self, name: str, period: RequestPeriod) -> Iterator[Line]:
        figures, last = figures_of([period], (name,)), self._last_ended
        if not figures.total:
            yield from self._stall(name, period)
            return
        stalled, self._stalled, self._last_ended = self._stalled, False, period.until
        text = f"{describe(figures, period.until - period.since)}, since {clock(period.since)}"
        unusual = self._is_unusual(figures)
        if unusual and figures.failed_share >= FEW_FAILED:
            most = figures.failed_share > 0.5
            news = self._failing is None or (most and not self._most_failed)
            self._failing, self._most_failed = self._failing or _Count(), self._most_failed or most
            self._failing.add(figures)
            yield Line("requests-failing", f'App "{name}": {text}', "trouble" if news else "routine", app=name)
            return
        self._usual.add(figures)
        if failing := self._failing:
            self._failing, self._most_failed = None, False
            text = f"answers again, after {failed_of(failing.failed, failing.total)}: {text}"
            yield Line("requests-recovered", f'App "{name}" {text}', "recovery", app=name)
        elif unusual:
            yield Line("requests-failed", f'App "{name}": {text}', "trouble", app=name)
        elif stalled or last is None or period.since - last > SILENCE:
            yield Line("requests-began", f'App "{name}" answers requests: {text}', app=name)
        else:
            yield Line("requests", f'App "{name}": {text}', "routine", app=name)

    def _is_unusual(self, figures: Figures) -> bool:
        """More failures than the usual share would give by chance: four standard deviations of a Poisson count."""
        expected = figures.total * self._usual.failed / max(self._usual.total, 1)
        return figures.failed > expected + 4 * sqrt(expected) + bool(expected)

    def _stall(self, name: str, period: RequestPeriod) -> Iterator[Line]:
        """It is no trouble in itself, since long streams look the same."""
        waiting = sum(load.queued + load.running for load in period.deployments if load.app == name)
        if waiting and not self._stalled and self._last_ended and period.until - self._last_ended >= STALL:
            self._stalled = True
            text = (
                f'App "{name}" holds {counted(waiting, "request")}, and has ended none since {clock(self._last_ended)}'
            )
            yield Line("requests-waiting", text, app=name)


class RequestTimeline:
    """Of one cluster."""

    def __init__(self) -> None:
        self._apps: defaultdict[str, _AppTimeline] = defaultdict(_AppTimeline)
        self._only_unrouted = self._unread = False

    def describe(self, period: RequestPeriod) -> list[Line]:
        names = sorted({each.app for each in period.apps} | {each.app for each in period.deployments})
        lines = [line for name in names if name for line in self._apps[name].describe(name, period)]
        lines.sort(key=lambda line: line.tone == "routine")
        lines = [*lines[:APPS_DESCRIBED], *self._uncounted(period)]
        return lines or [Line("requests", f"No request to an app has ended since {clock(period.since)}", "routine")]

    def _uncounted(self, period: RequestPeriod) -> Iterator[Line]:
        if period.lost:
            text = f"At least {counted(period.lost, 'open request')} went with a proxy's pod"
            yield Line("requests-lost", text, "trouble")
        # Beside requests that find an app, these are only callers that ask for a wrong path.
        unrouted, routed = figures_of([period], ("",)).total, figures_of([period]).total
        if unrouted and not routed and not self._only_unrouted:
            yield Line("requests-unrouted", f"{counted(unrouted, 'request')} matched no app, and got 404")
        self._only_unrouted = bool(unrouted or self._only_unrouted) and not routed
        if period.unread and not self._unread:
            why = detail(period.unread[min(period.unread)])
            yield Line("requests-unread", f"The requests at {some(sorted(period.unread), 2)} are not counted{why}")
        self._unread = bool(period.unread)
