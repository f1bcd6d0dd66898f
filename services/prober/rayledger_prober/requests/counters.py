"""Turns the running totals of successive scrapes into the requests of the time between them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from datetime import datetime, timedelta

from rayledger_core.ray.requests import Figures, Outcome, as_row, outcome_of
from rayledger_prober.requests.exposition import GAUGES, MAX_SERIES, OF_DEPLOYMENTS, Key, Series
from rayledger_proto.requests import DeploymentLoad, Protocol, RequestPeriod

GAUGE_HELD = timedelta(seconds=20)
"""Some releases of Ray show a gauge only to the first scrape after each export."""
MAX_APPS = 32
MAX_DEPLOYMENTS = 32
"""In one sample."""
MAX_NAMED_DEPLOYMENTS = 100
MAX_STATUSES = 24
MAX_BUCKETS = 32
OTHER_APPS = "(others)"


class PodCounters:
    """Of one run of one pod's Ray container."""

    def __init__(self, *, from_zero: bool) -> None:
        self._has_baseline = from_zero
        self._totals: dict[Series, float] = {}
        self._gauges: dict[Series, tuple[float, datetime]] = {}

    def advance(self, scraped: Mapping[Series, float], now: datetime) -> Counter[Key]:
        """How far each counter has risen. A series that is missing is remembered, since it may come back."""
        risen: Counter[Key] = Counter()
        shown = {series.key for series in scraped}
        self._gauges = {
            series: (value, at)
            for series, (value, at) in self._gauges.items()
            if now - at <= GAUGE_HELD or (value and series.key.measure != "running" and series.key not in shown)
        }
        for series, value in scraped.items():
            if series.key.measure in GAUGES:
                self._gauges[series] = value, now
                continue
            before, self._totals[series] = self._totals.get(series, 0), value
            if self._has_baseline and (rise := round(value) - (round(before) if value >= before else 0)):
                risen[series.key] += rise
        if len(self._totals) > 2 * MAX_SERIES:
            self._totals = {series: value for series, value in self._totals.items() if series in scraped}
        if len(self._gauges) > MAX_SERIES:
            self._gauges = {series: held for series, held in self._gauges.items() if series in scraped}
        self._has_baseline = True
        return risen

    def forget_old_gauges(self, now: datetime) -> None:
        """For when no replica runs a request.

        Ray 2.61 drops the gauge of open or queued requests when it has not changed for a while, as during a long
        stream. So those are kept until then. Replicas set their own gauge again and again.
        """
        self._gauges = {series: held for series, held in self._gauges.items() if now - held[1] <= GAUGE_HELD}

    @property
    def gauges(self) -> Counter[Key]:
        levels: Counter[Key] = Counter()
        for series, (value, _) in self._gauges.items():
            levels[series.key] += round(value)
        return +levels


class _Labels:
    """The first values of a label that were met. Periods are merged, so a limit for each would not bound the sum."""

    def __init__(self, limit: int, *always: Hashable) -> None:
        self._known, self._limit = set(always), limit + len(always)

    def admits(self, value: Hashable) -> bool:
        if len(self._known) < self._limit:
            self._known.add(value)
        return value in self._known


class Periods:
    """Makes one cluster's periods. The labels that it meets first keep their names, and the rest share one."""

    def __init__(self) -> None:
        self._apps, self._deployments = _Labels(MAX_APPS, ""), _Labels(MAX_NAMED_DEPLOYMENTS)
        self._statuses, self._bounds = _Labels(MAX_STATUSES), _Labels(MAX_BUCKETS, "+Inf")
        self._proxied: set[str] = set()

    def of(self, values: Counter[Key], since: datetime, until: datetime) -> RequestPeriod:
        rows: defaultdict[tuple[str, Protocol], Figures] = defaultdict(Figures)
        loads: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        open_now: dict[Protocol, int] = {}
        self._proxied.update(self._name(key.app) for key, _ in values.most_common() if key.measure == "count")
        for key, value in values.most_common():
            if key.measure == "open":
                open_now[key.protocol] = value
            elif key.measure == "handled" and self._name(key.app) in self._proxied:
                continue
            elif key.measure in OF_DEPLOYMENTS:
                loads[self._deployment(key)][key.measure] += value
            else:
                self._add(rows[self._name(key.app), key.protocol], key, value)
        return RequestPeriod(
            since=since,
            until=until,
            apps=tuple(as_row(*name, _by_bucket(rows[name])) for name in sorted(rows) if rows[name].total),
            deployments=tuple(
                DeploymentLoad(app=app, deployment=name, **loads[app, name])
                for app, name in sorted(list(loads)[:MAX_DEPLOYMENTS])
            ),
            open=open_now,
        )

    def _name(self, app: str) -> str:
        return app if self._apps.admits(app) else OTHER_APPS

    def _deployment(self, key: Key) -> tuple[str, str]:
        app = self._name(key.app)
        return app, key.deployment if self._deployments.admits((app, key.deployment)) else OTHER_APPS

    def _status(self, status: str) -> str:
        """One that is not named goes by its class, unless that would change what it means."""
        general = status[0].ljust(len(status), "0") if status.isdecimal() else "OTHER"
        return status if self._statuses.admits(status) or outcome_of(status) is not outcome_of(general) else general

    def _add(self, figures: Figures, key: Key, value: int) -> None:
        if key.measure != "bucket":
            counter = figures.statuses if key.measure == "count" else figures.milliseconds
            counter[self._status(key.status)] += value
        elif outcome_of(key.status) is Outcome.SUCCEEDED and self._bounds.admits(key.bound):
            figures.latency[key.bound] += value


def _by_bucket(figures: Figures) -> Figures:
    """Prometheus's buckets each include the ones below."""
    bounds = sorted(figures.latency, key=float)
    latency: Counter[str] = Counter()
    for bound in bounds:
        if (own := figures.latency[bound] - latency.total()) > 0:
            latency[bound] = own
    return Figures(figures.statuses, figures.milliseconds, latency)
