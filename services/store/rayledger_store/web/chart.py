"""Arranges a family's lanes in sections and rows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from rayledger_core.reports.lanes import Lane, ray_key
from rayledger_core.reports.timeline import Entry
from rayledger_proto.base import Position, Ref
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import Incident
from rayledger_store.web import shapes
from rayledger_store.web.family import Family
from rayledger_store.web.incident_projection import began
from rayledger_store.web.shapes import Bar, Mark, ReplicaSeries
from rayledger_store.web.window import Window

PODS_A_GROUP = 20
MOST_CLUSTERS = 8
MOST_INCIDENT_ROWS = 6
SMALLEST_CENSUS = 4
ROLES = ("owner", "app", "ray", "head")
FROM_RAY = ("ray-", "app", "replicas-", "memory-kill", "probed")
DECIDED = ("decided-", "action-failed", "planner-failed", "status-pruned")
INCIDENT_LEVELS = {"critical": "bad", "warning": "warn", "info": "busy"}


class ChartParams(NamedTuple):
    """What the URL asks to see."""

    window: Window
    now: datetime
    find: str = ""
    everything: bool = False
    verbose: bool = False
    lane: str = ""
    event: Position | None = None

    def covers(self, start: datetime, end: datetime | None) -> bool:
        """What has not ended lasts until now, not into the future."""
        return self.window.overlaps(start, end or self.now)


@dataclass
class Row:
    role: str
    label: str
    lane: Lane | None = None
    bars: list[Bar] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    census: ReplicaSeries | None = None
    left_out: int = 0


@dataclass
class Chart:
    window: Window
    sections: list[list[Row]]
    gaps: list[Bar]
    clusters_left_out: int

    def in_gap(self, time: datetime) -> bool:
        return any(gap.start <= time <= (gap.end or time) for gap in self.gaps)


def shown(entries: Iterable[Entry], wish: ChartParams) -> list[Entry]:
    start, end = wish.window
    return [each for each in entries if start <= each.time <= end and (wish.verbose or each.tone != "routine")]


def draw(
    family: Family,
    incidents: Sequence[tuple[Position, Incident]],
    gaps: Iterable[tuple[Position, Gap]],
    wish: ChartParams,
) -> Chart:
    drawing = _Drawing(family, wish)
    gap_bars = [
        shapes.bar(wish.window, wish.now, "gap", gap.cause, gap.since, gap.until, position)
        for position, gap in gaps
        if wish.covers(gap.since, gap.until)
    ]
    # Gaps overlap, and a long one must not cover a short one.
    gap_bars.sort(key=lambda bar: -bar.width)
    top = [*_incident_rows(incidents, wish), *([Row("gaps", "Gaps", bars=gap_bars)] if gap_bars else [])]
    top += drawing.loose("decisions", "Decisions")
    clusters = drawing.clusters()
    kept = clusters if wish.everything else clusters[-MOST_CLUSTERS:]
    own = [*drawing.section(family.uid), *drawing.loose("others", "Other objects")]
    sections = [top, own, *(list(drawing.section(cluster.key)) for cluster in kept)]
    return Chart(wish.window, [rows for rows in sections if rows], gap_bars, len(clusters) - len(kept))


def _incident_rows(incidents: Sequence[tuple[Position, Incident]], wish: ChartParams) -> list[Row]:
    rows: list[Row] = []
    for position, incident in sorted(incidents, key=lambda each: began(each[1])):
        if wish.covers(began(incident), incident.resolved_at):
            level = INCIDENT_LEVELS[incident.severity]
            bar = shapes.bar(
                wish.window, wish.now, level, incident.kind, began(incident), incident.resolved_at, position
            )
            free = [row for row in rows if row.bars[-1].x + row.bars[-1].width <= bar.x]
            if not free and len(rows) < MOST_INCIDENT_ROWS:
                rows.append(Row("incidents", "" if rows else "Incidents"))
            (free or rows[::-1])[0].bars.append(bar)
    return rows


class _Drawing:
    def __init__(self, family: Family, wish: ChartParams) -> None:
        self._family, self._wish = family, wish
        self._lanes = family.lanes.by_key
        self._sections: defaultdict[str, list[Lane]] = defaultdict(list)
        for lane in self._lanes.values():
            if wish.covers(lane.spans[0].start, lane.end):
                self._sections[self._section_of(lane)].append(lane)
        self._entries: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in shown(family.entries, wish):
            self._entries[self._place(entry)].append(entry)

    def _section_of(self, lane: Lane) -> str:
        if lane.role == "owner":
            return lane.key
        return lane.parent_uid if lane.parent_uid in self._lanes else self._family.uid

    def _place(self, entry: Entry) -> str:
        uid = entry.object.uid if entry.object else ""
        if entry.kind.startswith("incident-"):
            return "incidents"
        if entry.kind.startswith(DECIDED):
            return "decisions"
        if entry.kind.startswith(FROM_RAY) and ray_key(uid) in self._lanes:
            apps = (lane for lane in self._sections.get(uid, ()) if lane.role == "app")
            named = (app for app in apps if entry.text.startswith((f"Serve app {app.name} ", f"Serve app {app.name}:")))
            return next((app.key for app in named), ray_key(uid))
        return uid if uid in self._lanes else "others"

    def clusters(self) -> list[Lane]:
        found = (self._lanes[key] for key in self._sections if key != self._family.uid)
        return sorted(found, key=lambda lane: (lane.end is None, lane.spans[0].start))

    def loose(self, role: str, label: str) -> list[Row]:
        """A row of marks that belong to no lane, if there are any."""
        marks = shapes.marks(self._entries[role], self._wish.window, self._wish.event)
        return [Row(role, label, marks=marks)] if marks else []

    def section(self, key: str) -> Iterator[Row]:
        lanes = self._sections.get(key, [])
        names = Counter(lane.name for lane in lanes if lane.ref.kind == "Pod")
        twice = {name for name, count in names.items() if count > 1}
        prefix = f"{self._lanes[key].name}-" if key in self._lanes else ""
        groups: defaultdict[str, list[Lane]] = defaultdict(list)
        for lane in sorted(lanes, key=lambda lane: ROLES.index(lane.role) if lane.role in ROLES else len(ROLES)):
            if lane.role in ROLES:
                yield self._row(lane, prefix, twice)
            else:
                groups[lane.group].append(lane)
        for name, pods in sorted(groups.items()):
            yield from self._group(name, pods, prefix, twice)

    def _group(self, name: str, pods: list[Lane], prefix: str, twice: set[str]) -> Iterator[Row]:
        wish = self._wish
        if len(pods) >= SMALLEST_CENSUS:
            yield Row("group", name or "pods", census=shapes.census(pods, wish.window, wish.now))
        found = [pod for pod in pods if wish.find.lower() in pod.name.lower()]
        if len(found) > PODS_A_GROUP:
            found.sort(key=self._calm)
        kept = found if wish.everything else found[:PODS_A_GROUP]
        kept += [pod for pod in found[len(kept) :] if self._is_selected(pod)]
        yield from (self._row(pod, prefix, twice) for pod in kept)
        if len(kept) < len(found):
            yield Row("more", name, left_out=len(found) - len(kept))

    def _calm(self, pod: Lane) -> tuple[bool, ...]:
        """Sorts the pods that someone on call would look for to the top."""
        levels = [span.state.level for span, _ in shapes.stretches(pod, self._wish.window)]
        troubled = any(entry.tone == "trouble" for entry in self._entries[pod.key])
        return "bad" not in levels, not troubled and "warn" not in levels, levels[-1] in ("good", "idle")

    def _is_selected(self, lane: Lane) -> bool:
        return lane.key == self._wish.lane or any(each.position == self._wish.event for each in self._entries[lane.key])

    def _row(self, lane: Lane, prefix: str, twice: set[str]) -> Row:
        wish = self._wish
        label = lane.name.removeprefix(prefix) if lane.ref.kind == "Pod" else lane.name
        if lane.ref.kind == "Pod" and lane.name in twice:
            label = f"{label} ({short_uid(lane.ref)})"
        marks = shapes.marks(self._entries[lane.key], wish.window, wish.event)
        return Row(lane.role, label, lane, shapes.bars(lane, wish.window, wish.now), marks)


def short_uid(ref: Ref) -> str:
    return ref.uid[:8]
