"""The chart's row of a RayService's revisions, and its row of traffic shares."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from rayledger_core.diagnosis.health import Level
from rayledger_core.reports.revisions import RevisionReport, TrafficSplit
from rayledger_proto.base import Position
from rayledger_store.web import shapes
from rayledger_store.web.shapes import THINNEST_BAR, Bar
from rayledger_store.web.window import Window

HEIGHT = 40
TINTS = 3


class Band(NamedTuple):
    """One cluster's share of the traffic, for as long as it lasted. `y` and `height` are in pixels."""

    bar: Bar
    y: float
    height: float
    caption: str


def revision_bars(revisions: Sequence[RevisionReport], window: Window, now: datetime) -> list[Bar]:
    """Where stages are too short to draw, a failure is the one that shows."""
    drawn: list[Bar] = []
    for revision in revisions:
        stages = list(_stages(revision))
        ends = [*(start for start, _, _ in stages[1:]), revision.ended_at]
        for (start, level, words), end in zip(stages, ends, strict=True):
            if end == start or not window.overlaps(start, end or now):
                continue
            label = f"{revision.number} {words}" if revision.number else words
            bar = shapes.bar(window, now, level, label, start, end, revision.position or Position(0, 0))
            edge = drawn[-1].x + drawn[-1].width if drawn else 0
            if end is None or window.x(end) >= edge:
                x = max(bar.x, edge)
                drawn.append(bar._replace(x=x, width=round(max(THINNEST_BAR, bar.x + bar.width - x), 2)))
            elif level == "bad":
                drawn[-1] = bar._replace(x=drawn[-1].x, width=drawn[-1].width)
    return drawn


def _stages(revision: RevisionReport) -> Iterator[tuple[datetime, Level, str]]:
    stages: list[tuple[datetime | None, Level, str]] = [
        (revision.started_at, "busy", "rolling out"),
        (revision.serving_at, "good", "serving"),
        (revision.failed_at, "bad", "failed"),
        (revision.restored_at, "warn", revision.outcome),
    ]
    start = revision.started_at
    for time, level, words in stages:
        if time and not (revision.ended_at and time > revision.ended_at):
            yield (start := max(start, time)), level, words


def traffic_bands(
    splits: Sequence[TrafficSplit], revisions: Sequence[RevisionReport], window: Window, now: datetime
) -> list[Band]:
    """The newer revision is at the bottom, so that a canary grows upwards."""
    bands: list[Band] = []
    edge = -1.0
    served = (index for index, each in enumerate(revisions) if each.shares and not each.failed_at)
    tints: dict[int | None, str] = {index: f"tint-{rank % TINTS}" for rank, index in enumerate(served)}
    for split, end in zip(splits, [*(each.time for each in splits[1:]), None], strict=False):
        if not window.overlaps(split.time, end or now) or (end and window.x(end) < edge):
            continue
        y, total = 0.0, sum(part.percent for part in split.parts)
        for part in split.parts:
            revision = None if part.revision is None else revisions[part.revision]
            level = "bad" if revision and revision.failed_at else tints.get(part.revision, "unknown")
            where = f"{revision.name} on {part.cluster}" if revision else f"cluster {part.cluster}"
            bar = shapes.bar(window, now, level, f"{part.percent}% to {where}", split.time, end, split.position)
            height = round(HEIGHT * part.percent / total, 1)
            caption = f"{part.percent}% to {revision.number if revision and revision.number else part.cluster}"
            bands.append(Band(bar, round(y, 1), height, caption))
            y, edge = y + height, bar.x + bar.width
    return bands
