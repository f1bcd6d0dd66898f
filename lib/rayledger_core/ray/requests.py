"""Arithmetic on Serve's request figures: what each status means, and sums over periods."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum, auto

from rayledger_core.kube.text import counted
from rayledger_proto.requests import AppRequests, DeploymentLoad, Protocol, RequestPeriod

EXPORT_LAG = timedelta(seconds=15)
"""How long after its end a request may first be counted."""
STREAM_SECONDS = 120
"""A caller that leaves after this long, while nothing is queued, is taken to have left a stream."""


class Outcome(Enum):
    SUCCEEDED = auto()
    CLIENT_ERROR = auto()
    SERVER_ERROR = auto()
    UNAVAILABLE = auto()
    """Refused, as Serve does when a queue is full or a deployment has failed."""
    TIMED_OUT = auto()
    DISCONNECTED = auto()


_ANSWERED = (Outcome.SUCCEEDED, Outcome.CLIENT_ERROR)
_OUTCOMES = {
    "OK": Outcome.SUCCEEDED,
    **dict.fromkeys(("INTERNAL", "UNKNOWN", "DATA_LOSS", "1011"), Outcome.SERVER_ERROR),
    **dict.fromkeys(("503", "UNAVAILABLE", "RESOURCE_EXHAUSTED"), Outcome.UNAVAILABLE),
    **dict.fromkeys(("408", "DEADLINE_EXCEEDED"), Outcome.TIMED_OUT),
    **dict.fromkeys(("499", "CANCELLED"), Outcome.DISCONNECTED),
}


def outcome_of(status: str) -> Outcome:
    if status in _OUTCOMES:
        return _OUTCOMES[status]
    if not status.isdecimal():
        return Outcome.CLIENT_ERROR
    # Four digits are the code with which a WebSocket was closed.
    by_class = {"4": Outcome.CLIENT_ERROR, "5": Outcome.SERVER_ERROR} if len(status) == 3 else {}
    return by_class.get(status[0], Outcome.SUCCEEDED)


@dataclass(frozen=True)
class Figures:
    """A sum of requests that ended."""

    statuses: Counter[str] = field(default_factory=Counter)
    milliseconds: Counter[str] = field(default_factory=Counter)
    latency: Counter[str] = field(default_factory=Counter)

    @staticmethod
    def of(rows: Iterable[AppRequests]) -> "Figures":
        figures = Figures()
        for row in rows:
            figures.statuses.update(row.statuses)
            figures.milliseconds.update(row.milliseconds)
            figures.latency.update(row.latency)
        return figures

    def count(self, *outcomes: Outcome) -> int:
        return sum(n for status, n in self.statuses.items() if outcome_of(status) in outcomes)

    @property
    def total(self) -> int:
        return self.statuses.total()

    @property
    def succeeded(self) -> int:
        return self.count(Outcome.SUCCEEDED)

    @property
    def client_errors(self) -> int:
        return self.count(Outcome.CLIENT_ERROR)

    @property
    def errors(self) -> int:
        """5xx, and the like in gRPC."""
        return self.count(Outcome.SERVER_ERROR, Outcome.UNAVAILABLE)

    @property
    def unanswered(self) -> int:
        """Serve's time-out ended them, or the caller left."""
        return self.count(Outcome.TIMED_OUT, Outcome.DISCONNECTED)

    @property
    def failed(self) -> int:
        return self.errors + self.unanswered

    @property
    def failed_share(self) -> float:
        return self.failed / self.total if self.total else 0.0

    def mean_seconds(self, *outcomes: Outcome) -> float:
        spent = sum(n for status, n in self.milliseconds.items() if outcome_of(status) in outcomes)
        return spent / 1000 / max(self.count(*outcomes), 1)

    def quantile_seconds(self, quantile: float) -> float | None:
        """The bound of the bucket that holds this quantile of the successful requests. It may be infinite."""
        rest = quantile * self.latency.total()
        for bound in sorted(self.latency, key=float):
            rest -= self.latency[bound]
            if rest <= 0:
                return float(bound) / 1000
        return None

    def __str__(self) -> str:
        """Such as "96% of 1,240 requests failed"."""
        return failed_of(self.failed, self.total)


def failed_of(failed: int, total: int) -> str:
    if total < 2:
        return f"{counted(total, 'request')} {'failed' if failed else 'was answered'}" if total else "no request ended"
    if failed in (0, total):
        return f"all {total:,} requests {'failed' if failed else 'were answered'}"
    return f"{percent(failed / total) if failed >= 10 else failed} of {total:,} requests failed"


def percent(share: float) -> str:
    """Never rounds to none or to all."""
    if 0 < share < 0.01:
        return f"{share:.1%}" if share >= 0.001 else "under 0.1%"
    return f"{min(share, 0.99) if share < 1 else 1:.0%}"


def rate(per_minute: float) -> str:
    """Such as "about 4 requests a second"."""
    for unit, amount in (("a second", per_minute / 60), ("a minute", per_minute), ("an hour", per_minute * 60)):
        if amount >= 1:
            rounded = round(float(f"{amount:.2g}"))
            return f"about {rounded:,} request{'s' * (rounded != 1)} {unit}"
    return "less than 1 request an hour"


def describe(figures: Figures, span: timedelta) -> str:
    """Such as "all 120 requests were answered, about 4 requests a second, 95% within 50 ms"."""
    failures = (status for status in figures.statuses if outcome_of(status) not in _ANSWERED)
    commonest = sorted(failures, key=lambda status: (-figures.statuses[status], status))[:3]
    parts = [f"{figures} ({', '.join(commonest)})" if commonest else str(figures)]
    if figures.client_errors:
        parts.append(f"{figures.client_errors:,} with a client error")
    if figures.total > 1 and span:
        parts.append(rate(60 * figures.total / span.total_seconds()))
    if bound := figures.quantile_seconds(0.95):
        parts.append(f"95% of the successes within {latency(bound)}" if bound < math.inf else "some very slow")
    return ", ".join(parts)


def latency(seconds: float) -> str:
    return f"{seconds * 1000:g} ms" if seconds < 1 else f"{seconds:g} s"


def figures_of(periods: Iterable[RequestPeriod], apps: Collection[str] | None = None) -> Figures:
    """Of these applications, or of all. Requests that matched none count only if `apps` holds the empty name."""
    rows = (row for period in periods for row in period.apps)
    return Figures.of(row for row in rows if (row.app if apps is None else row.app in apps))


def streams_left(period: RequestPeriod, app: str, figures: Figures) -> int:
    """How many of these requests of the period count as failed only because their caller left a stream."""
    queued = any(load.queued for load in period.deployments if load.app == app)
    streams = not queued and figures.mean_seconds(Outcome.DISCONNECTED) >= STREAM_SECONDS
    return figures.count(Outcome.DISCONNECTED) if streams else 0


def log_likelihood_ratio(hits: int, total: int, other_hits: int, other_total: int) -> float:
    """How much better two samples fit a share each than one for both. It is half of the G-test's statistic."""
    apart = _log_likelihood(hits, total) + _log_likelihood(other_hits, other_total)
    return apart - _log_likelihood(hits + other_hits, total + other_total)


def _log_likelihood(hits: int, total: int) -> float:
    return sum(count * math.log(count / total) for count in (hits, total - hits) if count)


def has_answers(period: RequestPeriod, app: str) -> bool:
    """Whether the application's own code finished a request, well or badly."""
    answers = figures_of([period], (app,)).count(Outcome.SUCCEEDED, Outcome.CLIENT_ERROR, Outcome.SERVER_ERROR)
    return bool(answers) or any(load.handled for load in period.deployments if load.app == app)


def is_idle(period: RequestPeriod) -> bool:
    return not (period.apps or period.open or period.lost)


def merged(periods: Sequence[RequestPeriod]) -> RequestPeriod:
    """Consecutive periods of one cluster as one: the sum of their counts, and the gauges of the last."""
    rows: dict[tuple[str, Protocol], list[AppRequests]] = {}
    counts: dict[tuple[str, str], Counter[str]] = {}
    for period in periods:
        for row in period.apps:
            rows.setdefault((row.app, row.protocol), []).append(row)
        for each in period.deployments:
            if each.errors or each.handled:
                counts.setdefault((each.app, each.deployment), Counter()).update(
                    errors=each.errors, handled=each.handled
                )
    last = periods[-1]
    loads = {(each.app, each.deployment): each for each in last.deployments}
    for (app, name), count in counts.items():
        load = loads.get((app, name)) or DeploymentLoad(app=app, deployment=name)
        loads[app, name] = load.model_copy(update=count)
    return RequestPeriod(
        since=periods[0].since,
        until=last.until,
        apps=tuple(as_row(*key, Figures.of(rows[key])) for key in sorted(rows)),
        deployments=tuple(loads[key] for key in sorted(loads)),
        open=last.open,
        lost=sum(period.lost for period in periods),
        unread=last.unread,
        pods=last.pods,
    )


def as_row(app: str, protocol: Protocol, figures: Figures) -> AppRequests:
    return AppRequests(
        app=app,
        protocol=protocol,
        statuses=dict(sorted(figures.statuses.items())),
        milliseconds=dict(sorted(figures.milliseconds.items())),
        latency={bound: figures.latency[bound] for bound in sorted(figures.latency, key=float)},
    )
