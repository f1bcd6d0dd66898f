"""Finds the run of periods in which an app has failed more requests than it usually does, if that has not ended."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import log, sqrt
from typing import NamedTuple

from rayledger_core.diagnosis.requests import NEVER_USUAL, Window
from rayledger_core.ray.requests import Figures, figures_of, streams_left
from rayledger_core.state.history.records import RequestRecord

SURPRISE = 10.0
"""The log-likelihood ratio, against the usual share, from which a rise is not put down to chance."""
SMALLEST_RISE = 0.01
FEWEST_ERRORS, FEWEST_UNANSWERED = 3, 5
FEWEST_USUAL = 20
"""With fewer earlier requests than this, the usual share is not known."""
HARMFUL_RISE, HARMFUL_COUNT = 0.2, 10
CALM = timedelta(seconds=18)
"""Two of Ray's exports."""
CALM_WOULD_HAVE_FAILED = 3
"""A recovery takes so many requests that at the share before it, this many would have failed."""
LATEST_PERIODS = 3


class _Count(NamedTuple):
    record: RequestRecord
    failed: int
    total: int


@dataclass(frozen=True)
class Failures:
    app: str
    records: tuple[RequestRecord, ...]
    """From the first period with too many failures to the last."""
    usual_share: float | None
    calming: bool
    """Whether better periods have followed, though too few to show that it is over."""
    surprise: float

    @property
    def since(self) -> datetime:
        return self.records[0].period.since

    @property
    def figures(self) -> Figures:
        return Window(self.records, (self.app,)).figures

    @property
    def latest(self) -> Figures:
        """Without the first period if possible, since only a part of that one was bad."""
        return Window(self.records[1:][-LATEST_PERIODS:] or self.records, (self.app,)).figures

    @property
    def unanswered(self) -> bool:
        """Whether they mostly end without an answer, and not with an error."""
        return self.latest.unanswered > self.latest.errors

    @property
    def harmful(self) -> bool:
        """A single bad period that better ones have followed is not."""
        latest, enough = self.latest, self.figures.failed >= HARMFUL_COUNT
        if self.calming and len(self.records) == 1:
            return False
        if latest.failed_share >= NEVER_USUAL and not self.unanswered:
            return True
        return enough and latest.failed_share >= HARMFUL_RISE + (self.usual_share or 0)


def failures_of(records: Sequence[RequestRecord], app: str) -> Failures | None:
    counts = [count for record in records if (count := _count(record, app)).total]
    found, failed, total = [], 0, 0
    for index, count in enumerate(counts):
        if count.failed and (failures := _from(counts[index:], app, failed, total)):
            found.append(failures)
        # With sparse traffic, a period may hold nothing but one of the usual errors.
        alone = count.failed < FEWEST_ERRORS and not any(each.failed for each in counts[max(index - 1, 0) : index])
        if alone or count.failed < NEVER_USUAL * count.total:
            failed, total = failed + count.failed, total + count.total
    return max(found, key=lambda each: each.surprise, default=None)


def _count(record: RequestRecord, app: str) -> _Count:
    figures = figures_of([record.period], (app,))
    return _Count(record, figures.failed - streams_left(record.period, app, figures), figures.total)


def _from(counts: Sequence[_Count], app: str, usually_failed: int, usual_total: int) -> Failures | None:
    """The failures that begin with the first of these periods. None if they are no real rise, or are over."""
    usual = usually_failed / usual_total if usual_total else 0.0
    failed = total = length = 0
    calm: list[_Count] = []
    for index, count in enumerate(counts):
        share = failed / total if total else usual
        if count.failed / count.total > usual + (share - usual) / 4:
            failed += count.failed + sum(each.failed for each in calm)
            total += count.total + sum(each.total for each in calm)
            calm, length = [], index + 1
            continue
        calm.append(count)
        if not total or _is_over(calm, share):
            return None
    share, known = failed / total, usual_total >= FEWEST_USUAL
    if share < (max(usual + SMALLEST_RISE, min(2 * usual, usual + HARMFUL_RISE)) if known else NEVER_USUAL):
        return None
    # As high as the usual share may well be, given how few requests it is known from.
    ceiling = (usually_failed + 2 * sqrt(usually_failed) + 2) / (usual_total + 10)
    records = tuple(each.record for each in counts[:length])
    failures = Failures(app, records, usual if known else None, bool(calm), total * _divergence(share, ceiling))
    fewest = FEWEST_UNANSWERED if failures.unanswered else FEWEST_ERRORS
    return failures if failures.surprise >= SURPRISE and failed >= fewest else None


def _is_over(calm: Sequence[_Count], share: float) -> bool:
    lasted = calm[-1].record.period.until - calm[0].record.period.since >= CALM
    return lasted and share * sum(each.total for each in calm) >= CALM_WOULD_HAVE_FAILED


def _divergence(share: float, expected: float) -> float:
    if share <= expected:
        return 0.0
    return share * log(share / expected) + ((1 - share) * log((1 - share) / (1 - expected)) if share < 1 else 0)
