"""The bars and marks of one row. However long the history is, a row has only as many as fit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

from rayledger_core.diagnosis.health import WORST_FIRST
from rayledger_core.reports.lanes import Lane, Span
from rayledger_core.reports.timeline import Entry
from rayledger_proto.base import Position
from rayledger_store.web.window import Window

# In percent of the chart's width.
THINNEST_BAR = 0.3
MARK_WIDTH = 1.0
SHAPE_PRIORITY = ("failure", "spec", "trouble", "decision", "recovery", "change", "routine")


class Bar(NamedTuple):
    x: float
    width: float
    level: str
    label: str
    start: datetime
    end: datetime | None
    position: Position


class Mark(NamedTuple):
    x: float
    shape: str
    entry: Entry
    hidden: int
    """How many other entries are too close to it to be drawn."""


def visible_spans(lane: Lane, window: Window) -> Iterator[tuple[Span, datetime | None]]:
    """Each span in the window, with its end."""
    ends = [*(span.start for span in lane.spans[1:]), lane.end]
    return ((span, end) for span, end in zip(lane.spans, ends, strict=True) if window.overlaps(span.start, end))


def bar(
    window: Window, now: datetime, level: str, label: str, start: datetime, end: datetime | None, position: Position
) -> Bar:
    x = min(window.x(start), 100 - THINNEST_BAR)
    return Bar(x, round(max(THINNEST_BAR, window.x(end or now) - x), 2), level, label, start, end, position)


def bars(lane: Lane, window: Window, now: datetime) -> list[Bar]:
    """Where spans are too short to draw, one bar shows the worst of them."""
    drawn: list[Bar] = []
    edge = 0.0
    for span, end in visible_spans(lane, window):
        whole = bar(window, now, span.health.level, span.health.label, span.start, end, span.position)
        if end is None or window.x(end) >= edge:
            x = max(whole.x, edge)
            drawn.append(whole._replace(x=x, width=round(max(THINNEST_BAR, whole.x + whole.width - x), 2)))
            edge = round(x + drawn[-1].width, 2)
        elif WORST_FIRST.index(span.health.level) < WORST_FIRST.index(drawn[-1].level):
            drawn[-1] = whole._replace(x=drawn[-1].x, width=drawn[-1].width)
    return drawn


def shape(entry: Entry) -> str:
    if entry.kind == "spec-changed":
        return "spec"
    if entry.kind in ("action-failed", "planner-failed"):
        return "failure"
    return "decision" if entry.action_index is not None and entry.tone != "routine" else entry.tone


def marks(entries: Iterable[Entry], window: Window, selected: Position | None) -> list[Mark]:
    groups: list[list[Entry]] = []
    edge = -1.0
    for entry in sorted(entries, key=lambda each: each.time):
        if (x := window.x(entry.time)) > edge:
            groups.append([])
            edge = x + MARK_WIDTH
        groups[-1].append(entry)
    tops = (
        min(group, key=lambda each: (each.position != selected, SHAPE_PRIORITY.index(shape(each)))) for group in groups
    )
    return [Mark(window.x(top.time), shape(top), top, len(group) - 1) for top, group in zip(tops, groups, strict=True)]


class ReplicaSeries(NamedTuple):
    """How many of a group's pods existed, and how many were ready, as the points of two SVG polygons."""

    existing: str
    ready: str
    peak: int
    caption: str


def replica_series(lanes: Sequence[Lane], window: Window, now: datetime) -> ReplicaSeries:
    existing: defaultdict[float, int] = defaultdict(int)
    ready: defaultdict[float, int] = defaultdict(int)
    for lane in lanes:
        for span, end in visible_spans(lane, window):
            for steps in (existing, ready) if span.health.level == "good" else (existing,):
                steps[round(window.x(span.start), 1)] += 1
                steps[round(window.x(end or now), 1)] -= 1
    peak = max(accumulate(existing[x] for x in sorted(existing)), default=0)
    return ReplicaSeries(_outline(existing), _outline(ready), max(1, peak), _caption(lanes, window, peak))


def _caption(lanes: Sequence[Lane], window: Window, peak: int) -> str:
    lasting = (
        each for lane in lanes for each in visible_spans(lane, window) if each[1] is None or each[1] > window.end
    )
    levels = [span.health.level for span, _ in lasting]
    caption = f"{levels.count('good')} of {len(levels)} ready at the end"
    return f"{caption}; {peak} at most" if peak > len(levels) else caption


def _outline(steps: dict[float, int]) -> str:
    points, count = [], 0
    for x in sorted(steps):
        points.append(f"{x},{-count} {x},{-(count := count + steps[x])}")
    return " ".join(points)
