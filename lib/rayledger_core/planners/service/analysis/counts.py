"""Counts an app's requests in each period, and compares two shares of failures."""

from collections.abc import Iterable
from typing import NamedTuple

from rayledger_core.ray.requests import Figures, Outcome, figures_of, log_likelihood_ratio, streams_left
from rayledger_core.state.history.records import RequestRecord
from rayledger_core.state.release_failures import RequestCounts

CERTAIN = 10.0
"""A log-likelihood ratio that chance reaches in about 4 of a million comparisons."""
LIKELY = 4.0
"""One that it reaches in about 2 of a thousand. It is enough to hold back, and never to act."""
SMALLEST_RISE, LARGE_RISE = 0.03, 0.2
MOST = 0.5
FEWEST_FAILED = 3
CUT_AFTER_SECONDS = 15
"""Serve gives a replica that it stops 20 s for its requests. One that fails so late may have been cut off."""
HANDLE = "handle"


class Endpoint(NamedTuple):
    """An app, and how it is called: by HTTP, by gRPC, or only by other apps."""

    protocol: str
    app: str

    @property
    def key(self) -> str:
        return f"{self.protocol}/{self.app}"


class Sample(NamedTuple):
    """One endpoint's requests that ended in one period."""

    record: RequestRecord
    counts: RequestCounts
    errors: int
    """Those that the app's own code soon answered with an error. No lack of replicas explains them."""
    unanswered: int = 0

    @property
    def only_errors(self) -> "Sample":
        return Sample(self.record, RequestCounts(total=self.counts.total, failed=self.errors), self.errors)


def endpoints_in(records: Iterable[RequestRecord]) -> list[Endpoint]:
    periods = [each.period for each in records]
    proxied = {Endpoint(row.protocol, row.app) for period in periods for row in period.apps if row.app}
    called = {load.app for period in periods for load in period.deployments if load.handled or load.errors}
    return sorted(proxied | {Endpoint(HANDLE, app) for app in called - {each.app for each in proxied}})


def samples_of(records: Iterable[RequestRecord], endpoint: Endpoint) -> list[Sample]:
    """Of the periods in which any of its requests ended."""
    return [sample for record in records if (sample := _sample(record, endpoint)).counts.total]


def _sample(record: RequestRecord, endpoint: Endpoint) -> Sample:
    period = record.period
    if endpoint.protocol == HANDLE:
        loads = [load for load in period.deployments if load.app == endpoint.app]
        errors = sum(load.errors for load in loads)
        return Sample(record, RequestCounts(total=errors + sum(load.handled for load in loads), failed=errors), errors)
    figures = Figures.of(row for row in period.apps if (row.protocol, row.app) == endpoint)
    left, quick = streams_left(period, endpoint.app, figures), figures.mean_seconds(Outcome.SERVER_ERROR)
    errors = figures.count(Outcome.SERVER_ERROR) if quick < CUT_AFTER_SECONDS else 0
    counts = RequestCounts(total=figures.total, failed=figures.failed - left)
    return Sample(record, counts, errors, figures.unanswered - left)


def total(samples: Iterable[Sample]) -> RequestCounts:
    return RequestCounts.sum(each.counts for each in samples)


def all_requests(records: Iterable[RequestRecord]) -> RequestCounts | None:
    figures = figures_of(each.period for each in records)
    return RequestCounts(total=figures.total, failed=figures.failed) if figures.total else None


def too_many(usual: RequestCounts) -> float:
    """The share of failures from which a release is clearly worse."""
    return max(usual.share + SMALLEST_RISE, min(2 * usual.share, usual.share + LARGE_RISE))


def is_worse(counts: RequestCounts, usual: RequestCounts, surprise: float) -> bool:
    """By enough to matter, and by more than chance explains."""
    return counts.share >= too_many(usual) and is_higher(counts, usual, surprise)


def is_higher(counts: RequestCounts, usual: RequestCounts, surprise: float) -> bool:
    ratio = log_likelihood_ratio(counts.failed, counts.total, usual.failed, usual.total)
    return counts.share > usual.share and ratio >= surprise
