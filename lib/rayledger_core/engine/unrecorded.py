"""What today's code would have done while the recorded code did nothing.

A live reconciler looks at a burst of changes once, and a moment late, so it never sees some of the states that replay
passes through. Only what stays wanted for some seconds, while a reconciler was keeping up, is therefore a difference.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from rayledger_core.engine.engine import Output

GRACE = timedelta(seconds=5)


@dataclass(frozen=True)
class _Span:
    since: datetime
    until: datetime
    verdict: Output | None
    """As it first was. None if it has been reported already."""


class Unrecorded:
    def __init__(self) -> None:
        self.wanted: dict[str, Output] = {}
        """By key, what today's code wanted at its last look."""
        self._open: dict[str, _Span] = {}
        self._closed: list[_Span] = []
        self.lags: list[tuple[datetime, datetime]] = []
        """When no reconciler is known to have kept up."""

    def look(self, wanted: Mapping[str, Output], now: datetime) -> None:
        """Whatever is not among these is no longer wanted."""
        for key in [key for key in self._open if key not in wanted]:
            span = self._open.pop(key)
            if span.verdict and now - span.since >= GRACE:
                self._closed.append(replace(span, until=now))
        self._open = {key: self._open.get(key) or _Span(now, now, verdict) for key, verdict in wanted.items()}
        self.wanted = dict(wanted)

    def report(self, key: str) -> bool:
        """Marks it as reported, and says whether that is news. It is wanted until the ledger shows it done."""
        span = self._open[key]
        self._open[key] = replace(span, verdict=None)
        return span.verdict is not None

    def confirmed(self, since: datetime | None, until: datetime | None) -> Iterator[Output]:
        """Those that were wanted for long enough, at least in part between the two times."""
        lags = sorted(self.lags)
        for span in self._closed:
            within = not (since and span.until < since) and not (until and span.since > until)
            if span.verdict and within and _longest_outside(span, lags) >= GRACE:
                yield span.verdict


def _longest_outside(span: _Span, lags: list[tuple[datetime, datetime]]) -> timedelta:
    longest, start = timedelta(), span.since
    for since, until in lags:
        if since < span.until and until > start:
            longest, start = max(longest, since - start), until
    return max(longest, span.until - start)
