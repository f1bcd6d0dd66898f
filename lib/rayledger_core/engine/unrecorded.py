"""Tracks what today's code would have done while the recorded code did nothing.

A live reconciler handles a burst of changes in one pass, a moment late, so it never sees some of the states that replay
passes through. An output therefore counts as a difference only if today's code keeps producing it for some seconds
while a reconciler was keeping up.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from rayledger_core.engine.engine import Output

GRACE = timedelta(seconds=5)
Interval = tuple[datetime, datetime]


@dataclass(frozen=True)
class _Span:
    """How long today's code kept producing an output."""

    since: datetime
    until: datetime
    output: Output | None
    """Its first version. None if it has been reported already."""


class UnrecordedOutputs:
    def __init__(self) -> None:
        self.current: dict[str, Output] = {}
        """By key, what today's code produced in its last pass."""
        self.lags: list[Interval] = []
        """When no reconciler is known to have kept up."""
        self._open: dict[str, _Span] = {}
        self._closed: list[_Span] = []

    def update(self, outputs: Mapping[str, Output], now: datetime) -> None:
        """Starts a span for each new output, and ends the span of each one that is no longer produced."""
        for key in [key for key in self._open if key not in outputs]:
            span = self._open.pop(key)
            if span.output and now - span.since >= GRACE:
                self._closed.append(replace(span, until=now))
        self._open = {key: self._open.get(key) or _Span(now, now, output) for key, output in outputs.items()}
        self.current = dict(outputs)

    def mark_reported(self, key: str) -> bool:
        """Returns False if it was reported before. Every pass produces it again, since nothing carries it out."""
        span = self._open[key]
        self._open[key] = replace(span, output=None)
        return span.output is not None

    def confirmed(self, since: datetime | None, until: datetime | None) -> Iterator[Output]:
        """The outputs that lasted long enough, at least partly between the two times."""
        lags = sorted(self.lags)
        for span in self._closed:
            within = not (since and span.until < since) and not (until and span.since > until)
            if span.output and within and _longest_outside(span, lags) >= GRACE:
                yield span.output


def _longest_outside(span: _Span, lags: list[Interval]) -> timedelta:
    longest, start = timedelta(), span.since
    for since, until in lags:
        if since < span.until and until > start:
            longest, start = max(longest, since - start), until
    return max(longest, span.until - start)
