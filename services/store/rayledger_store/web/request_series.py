"""The columns of the chart's row of requests. However long the history is, it has only as many as fit."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple

from rayledger_core.ray.requests import failed_of, rate
from rayledger_core.reports.request_counts import RequestCount
from rayledger_proto.base import Position
from rayledger_store.web.window import Window

SLOTS = 200
HEIGHT = 30
LOWEST = 2
"""In pixels. A single failure must show."""
HOLDS_FOR = timedelta(minutes=30)
"""A period's rate holds until the next one is published, which for steady traffic is within this time."""


class Column(NamedTuple):
    x: float
    width: float
    height: float
    failed_height: float
    label: str
    start: datetime
    position: Position
    held: bool
    """Whether it only carries on the last rate that was published."""


class RequestSeries(NamedTuple):
    columns: list[Column]
    caption: str


class _Share(NamedTuple):
    """A period, with the part of it that lies in one slot."""

    count_of: RequestCount
    part: float
    held: bool


def request_series(
    counts: Sequence[RequestCount], running: Collection[str], window: Window, now: datetime
) -> RequestSeries | None:
    """`running` holds the UIDs of the clusters that still exist. None if no request ended in the window."""
    slots: defaultdict[int, list[_Share]] = defaultdict(list)
    latest = {each.cluster_uid: each for each in counts if each.cluster_uid in running}
    spans = [(each, each.since, each.until, False) for each in counts]
    spans += [(each, each.until, min(now, each.until + HOLDS_FOR), True) for each in latest.values()]
    for count, start, end, held in spans:
        for slot, overlap in _slots(window, start, end) if count.total and count.until > count.since else ():
            slots[slot].append(_Share(count, overlap / (count.until - count.since), held))
    if not slots:
        return None
    peak = max(_sums(shares)[0] for shares in slots.values())
    step, columns = window.length / SLOTS, []
    for _, group in groupby(
        range(SLOTS), key=lambda slot: [(*it[:1], round(it.part, 6), it.held) for it in slots[slot]]
    ):
        first, *rest = group
        if shares := slots[first]:
            columns.append(_column(shares, first, 1 + len(rest), peak, window))
    total, failed = _sums([share for shares in slots.values() for share in shares if not share.held])
    counted = f"{failed_of(round(failed), round(total))}; " if total else ""
    return RequestSeries(columns, f"{counted}at most {rate(peak * (timedelta(minutes=1) / step))}")


def _slots(window: Window, start: datetime, end: datetime) -> Iterator[tuple[int, timedelta]]:
    step = window.length / SLOTS
    for slot in range(max(0, (start - window.start) // step), min(SLOTS, (end - window.start) // step + 1)):
        left = window.start + slot * step
        if (overlap := min(end, left + step) - max(start, left)) > timedelta(0):
            yield slot, overlap


def _sums(shares: Sequence[_Share]) -> tuple[float, float]:
    return sum(it.count_of.total * it.part for it in shares), sum(it.count_of.failed * it.part for it in shares)


def _column(shares: Sequence[_Share], slot: int, slots: int, peak: float, window: Window) -> Column:
    (total, failed), step = _sums(shares), window.length / SLOTS
    height, failed_height = (round(max(LOWEST, HEIGHT * each / peak), 1) if each else 0 for each in (total, failed))
    counts, held = {each.count_of for each in shares}, all(each.held for each in shares)
    sums = failed_of(sum(each.failed for each in counts), sum(each.total for each in counts))
    label = f"{rate(total * (timedelta(minutes=1) / step))}; {'no change was reported since' if held else sums}"
    worst = max(counts, key=lambda each: (each.failed, each.position))
    x, width = 100 * slot / SLOTS, 100 * slots / SLOTS
    return Column(x, width, height, failed_height, label, window.start + slot * step, worst.position, held)
