"""Turns a family's events into entries."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from rayledger_core.kube.diffs import changed_paths
from rayledger_core.reports.timeline import decisions, kube_events, objects, pods
from rayledger_core.reports.timeline.entries import Entry, Line, Tone
from rayledger_core.reports.timeline.heads import HeadTimeline
from rayledger_core.reports.timeline.jobs import JobTimeline
from rayledger_core.reports.timeline.text import detail, duration, earlier, some
from rayledger_core.state.coverage import is_in_gap, is_only_noticed
from rayledger_core.state.objects import EPOCH, OWNER_KINDS, KubeObject, Pod, read
from rayledger_proto.actions import Action, Create, Delete, Update
from rayledger_proto.base import Position, Ref
from rayledger_proto.decisions import Acted, Decided
from rayledger_proto.deliveries import DeliveryAttempted
from rayledger_proto.envelope import Stored
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.jobs import JobProbed
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.probes import ContainerCaptured, HeadProbed

HEAD_LOSSES = ("head-died", "head-deleted", "head-evicted")
MINOR_KINDS = ("Event", "EndpointSlice")


class Missing(NamedTuple):
    """An object whose deletion was not seen, and the end of the snapshot that lacked it."""

    position: Position
    time: datetime
    object: Ref


def narrate(events: Iterable[Stored], missing: Iterable[Missing] = ()) -> list[Entry]:
    """Every entry, the routine ones too, in the ledger's order."""
    narrator = TimelineBuilder()
    waiting = sorted(missing, key=lambda each: each.position, reverse=True)
    for stored in events:
        while waiting and waiting[-1].position < stored.position:
            narrator.miss(waiting.pop())
        narrator.hear(stored)
    for each in reversed(waiting):
        narrator.miss(each)
    return narrator.entries


def with_gaps(entries: Sequence[Entry], gaps: Iterable[tuple[Position, Gap]]) -> list[Entry]:
    """Puts each gap where it began, which is before it was recorded."""
    gaps = list(gaps)
    missed = [gap for _, gap in gaps]
    result = [_noticed(it) if it.noticed or (it.observed and is_in_gap(it.time, missed)) else it for it in entries]
    for position, gap in gaps:
        extent = f"for {duration(gap.until - gap.since)}" if gap.until else "from here on"
        text = f"Gap {extent} ({gap.cause}){detail(gap.message)}"
        place = next((index for index, entry in enumerate(result) if entry.time > gap.since), len(result))
        result.insert(place, Entry(gap.since, position, None, "gap", text, "trouble"))
    return result


def _noticed(entry: Entry) -> Entry:
    if entry.tone == "routine" or entry.kind in ("first-seen", "missing"):
        return replace(entry, noticed=True)
    return replace(entry, text=f"{entry.text} (only noticed at this time)", noticed=True)


class TimelineBuilder:
    """Hears events one at a time, for a reader that follows the ledger."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._seen: dict[str, KubeObject] = {}
        self._pods = pods.PodTimeline()
        self._heads: defaultdict[str, HeadTimeline] = defaultdict(HeadTimeline)
        self._jobs = JobTimeline()
        self._severities: dict[str, str] = {}
        self._names: set[tuple[str, str]] = set()
        """The kind and name of every Service that was seen, and of every RayCluster that was decided on."""
        self._actions: dict[tuple[str, int], tuple[Action, int, Entry]] = {}

    def hear(self, stored: Stored) -> None:
        try:
            lines = list(self._tell(stored))
        except (AttributeError, KeyError, TypeError, ValueError):
            # A CRD that keeps unknown fields lets any shape through, and one odd version must not hide the rest.
            lines = [Line("undescribed", "Changed in a way that cannot be described; see `rayledger show`")]
        for line in lines:
            self._add(stored, line)

    def miss(self, missing: Missing) -> None:
        last = self._seen.pop(missing.object.uid, None)
        who = pods.title(last) if isinstance(last, Pod) else missing.object.kind
        tone: Tone = "routine" if missing.object.kind in MINOR_KINDS else "change"
        text = f"{who} is gone; its deletion was not seen"
        self.entries.append(Entry(missing.time, missing.position, missing.object, "missing", text, tone, observed=True))

    def _add(self, stored: Stored, line: Line) -> None:
        about = line.object or stored.event.data.about
        entry = Entry(stored.event.time, stored.position, about, line.kind, line.text, line.tone)
        if isinstance(stored.event.data, ObjectObserved):
            entry = replace(entry, observed=True, noticed=is_only_noticed(stored.event.data))
        self.entries.append(entry)

    def _tell(self, stored: Stored) -> Iterable[Line]:
        match data := stored.event.data:
            case ObjectObserved():
                return self._observed(data, stored)
            case HeadProbed():
                lines = list(self._heads[data.cluster.uid].tell(data, stored.event.time))
                return lines or [Line("probed", "Ray was asked; nothing of note has changed", "routine")]
            case ContainerCaptured():
                return [_captured(data)]
            case Decided():
                return self._decided(data, stored)
            case Acted():
                return self._acted(data)
            case IncidentChanged():
                before, self._severities[data.incident.id] = (
                    self._severities.get(data.incident.id),
                    data.incident.severity,
                )
                return [decisions.tell_incident(data, before)]
            case JobProbed():
                return [self._jobs.tell(data)]
            case DeliveryAttempted():
                return [decisions.tell_delivery(data)]
        return [Line("other", f"An event of type {stored.event.type}", "routine")]

    def _observed(self, data: ObjectObserved, stored: Stored) -> list[Line]:
        old, new = self._seen.pop(data.ref.uid, None), read(data, stored.position)
        if data.change != "deleted":
            self._seen[new.uid] = new
        if data.change == "deleted" or new.deleted_at or new.spec.get("suspend"):
            self._pods.owners_going.add(new.uid)
        else:
            self._pods.owners_going.discard(new.uid)
        lines = list(self._changes(data, old, new, stored.event.time))
        if new.ref.kind == "Service":
            self._names.add((new.ref.kind, new.name))
        if any(line.kind in HEAD_LOSSES for line in lines):
            self._heads[new.owner_uid].lost(stored.event.time)
        if lines:
            return lines
        if data.change == "listed":
            return [Line("listed", "Listed in a snapshot", "routine")]
        fields = [path for path in changed_paths(old and old.body, new.body) if path != "metadata.resourceVersion"]
        return [Line("updated", f"Updated{detail(some(fields))}", "routine")]

    def _changes(self, data: ObjectObserved, old: KubeObject | None, new: KubeObject, time: datetime) -> Iterator[Line]:
        deleted = data.change == "deleted"
        if new.ref.kind == "Event":
            yield from self._kube_event(old, new, deleted, time)
            return
        if old is None:
            line = _appearance(data, new, time)
            decided = data.change == "added" and (new.ref.kind, new.name) in self._names
            yield line._replace(tone="routine") if decided else line
        if isinstance(new, Pod):
            yield from self._pods.tell(old if isinstance(old, Pod) else None, new, deleted, time)
        elif deleted:
            follows = new.ref.kind == "Service" and new.owner_uid in self._pods.owners_going
            minor = follows or new.ref.kind in MINOR_KINDS
            yield Line("deleted", f"{new.ref.kind} was deleted", "routine" if minor else "change")
        elif old is not None:
            routine = new.ref.kind == "EndpointSlice" and self._is_going(new.owner_uid)
            yield from (line._replace(tone="routine") if routine else line for line in objects.tell(old, new))

    def _is_going(self, service_uid: str) -> bool:
        service = self._seen.get(service_uid)
        return not self._pods.owners_going.isdisjoint((service_uid, service.owner_uid if service else ""))

    def _kube_event(self, old: KubeObject | None, new: KubeObject, deleted: bool, time: datetime) -> Iterator[Line]:
        if deleted:
            yield Line("deleted", "Event expired", "routine")
        elif old is None or kube_events.occurrence(old) != kube_events.occurrence(new):
            if kill := kube_events.probe_kill(new):
                self._pods.note_probe_kill(new.owner_uid, *kill, kube_events.happened(new) or time)
            yield kube_events.tell(new, time)

    def _decided(self, decided: Decided, stored: Stored) -> list[Line]:
        for index, action in enumerate(decided.actions):
            self._add(stored, self._action(action))
            self._actions[stored.event.id, index] = action, len(self.entries) - 1, self.entries[-1]
            if isinstance(action, Delete):
                self._pods.deleted_by_us.update(target.uid for target in action.targets)
        return [Line("planner-failed", f"Planning failed{detail(decided.error)}", "trouble")] if decided.error else []

    def _action(self, action: Action) -> Line:
        line = decisions.tell_action(action)
        if not isinstance(action, Create | Update):
            return line
        name = action.target.kind, action.target.name
        if action.target.kind == "RayCluster":
            self._names.add(name)
        # Every cluster gets its Services. Only making one again is news.
        is_first = action.target.kind == "Service" and not action.target.uid and name not in self._names
        return line._replace(tone="routine") if is_first else line

    def _acted(self, acted: Acted) -> list[Line]:
        action = None
        if known := self._actions.get((acted.decision, acted.index)):
            action, place, entry = known
            self.entries[place] = decisions.with_outcome(entry, acted)
        if isinstance(action, Delete) and acted.outcome not in ("done", "unknown"):
            spared = {target.uid for target in action.targets} - {written.ref.uid for written in acted.written}
            self._pods.deleted_by_us -= spared
        return [line] if (line := decisions.tell_outcome(acted, action)) else []


def _appearance(data: ObjectObserved, new: KubeObject, time: datetime) -> Line:
    who = pods.title(new) if isinstance(new, Pod) else new.ref.kind
    tone: Tone = "change" if isinstance(new, Pod) or new.ref.kind in (*OWNER_KINDS, "Job") else "routine"
    if data.change != "added":
        age = f", {duration(time - new.created)} after it was created" if new.created != EPOCH else ""
        state = (", and is ready" if new.ready else ", and is not ready") if isinstance(new, Pod) else ""
        return Line("first-seen", f"{who} was first seen{age}{state}", tone)
    by = f" by {new.manager}" if new.manager and new.ref.kind in OWNER_KINDS else ""
    return Line("created", f"{who} was created{by}{earlier(None if new.created == EPOCH else new.created, time)}", tone)


def _captured(captured: ContainerCaptured) -> Line:
    last_words = (captured.log or "").strip().rpartition("\n")[2]
    if not last_words:
        return Line("log-captured", f"No log of {captured.container} was saved{detail(captured.withheld)}", "routine")
    return Line("log-captured", f"The log of {captured.container} was saved, and ends{detail(last_words)}")
