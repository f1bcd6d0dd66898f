"""Divides each cluster's requests among the revisions that it ran."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from math import inf
from typing import NamedTuple

from rayledger_core.ray.requests import EXPORT_LAG, Figures, figures_of
from rayledger_core.reports.revisions.known import Known, Run
from rayledger_core.reports.revisions.records import Served
from rayledger_proto.requests import RequestsProbed


class Period(NamedTuple):
    cluster: str
    since: datetime
    until: datetime
    total: int
    failed: int
    latency: Mapping[str, int]

    @staticmethod
    def of(probed: RequestsProbed) -> "Period":
        period, figures = probed.period, figures_of([probed.period])
        total, failed = figures.total + period.lost, figures.failed + period.lost
        return Period(probed.cluster.name, period.since, period.until, total, failed, figures.latency)


@dataclass
class _Sum:
    succeeded: float = 0
    failed: float = 0
    latency: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    estimated: bool = False

    def add(self, period: Period, of_successes: float, of_failures: float) -> None:
        self.succeeded += (period.total - period.failed) * of_successes
        self.failed += period.failed * of_failures
        for bound, count in period.latency.items():
            self.latency[bound] += count * of_successes

    def served(self) -> Served:
        figures = Figures()
        figures.latency.update({bound: round(count) for bound, count in self.latency.items() if round(count)})
        p50, p95 = (None if (bound := figures.quantile_seconds(each)) == inf else bound for each in (0.5, 0.95))
        total, failed = round(self.succeeded) + round(self.failed), round(self.failed)
        return Served(total=total, failed=failed, p50_seconds=p50, p95_seconds=p95, estimated=self.estimated)


def served_by(periods: Iterable[Period], runs: Mapping[str, Sequence[Run]]) -> dict[Known, Served]:
    """A period in which a cluster changed revisions is divided by time, and by how each did in its other periods.

    By time alone, a good revision would be given the first and the last failures of a bad one.
    """
    sums: defaultdict[Known, _Sum] = defaultdict(_Sum)
    mixed = []
    for period in periods:
        parts = _parts(period, runs.get(period.cluster, ()))
        if len(parts) == 1:
            sums[next(iter(parts))].add(period, 1, 1)
        elif parts:
            mixed.append((period, parts))
    rates = {known: each.failed / (each.failed + each.succeeded) for known, each in sums.items()}
    for period, parts in mixed:
        rate = {
            known: rates.get(known, 1 if known.report.failed_at else period.failed / period.total) for known in parts
        }
        failures = _normalized({known: part * rate[known] for known, part in parts.items()}) or parts
        successes = _normalized({known: part * (1 - rate[known]) for known, part in parts.items()}) or parts
        for known in parts:
            sums[known].add(period, successes[known], failures[known])
            sums[known].estimated = True
    return {known: each.served() for known, each in sums.items()}


def _parts(period: Period, runs: Sequence[Run]) -> dict[Known, float]:
    """Each revision's part of the time. The last figures of a cluster can come after its deletion."""
    since, seconds = period.since - EXPORT_LAG, defaultdict[Known, float](float)
    first = max(0, bisect_right(runs, since, key=lambda run: run.since) - 2)
    runs = [run for run in runs[first : bisect_right(runs, period.until, key=lambda run: run.since)] if run.revision]
    for run, until in zip(runs, [*(each.since for each in runs[1:]), period.until], strict=False):
        if run.revision and (overlap := min(until, period.until) - max(run.since, since)) > timedelta(0):
            seconds[run.revision] += overlap.total_seconds()
    return _normalized(seconds)


def _normalized(weights: Mapping[Known, float]) -> dict[Known, float]:
    total = sum(weights.values())
    return {known: weight / total for known, weight in weights.items()} if total else {}
