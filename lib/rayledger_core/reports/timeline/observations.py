"""Timeline entries for the watcher's observations: each version of an object is compared with the one before."""

from collections.abc import Callable, Iterator
from datetime import datetime

from rayledger_core.kube.diffs import changed_paths
from rayledger_core.kube.text import detail, duration, some
from rayledger_core.kube.timestamps import EPOCH
from rayledger_core.ray import labels
from rayledger_core.reports.timeline import kube_events, objects, pods
from rayledger_core.reports.timeline.entries import Line, Tone, earlier
from rayledger_core.state.objects import KubeObject, Pod, RayObject, read
from rayledger_proto.base import Ref
from rayledger_proto.envelope import Stored
from rayledger_proto.observations import ObjectObserved

HEAD_LOSSES = ("head-died", "head-deleted", "head-evicted")
MINOR_KINDS = ("Event", "EndpointSlice")


class KubernetesTimeline:
    def __init__(self, on_head_lost: Callable[[str, datetime], None]) -> None:
        """`on_head_lost` is called with the cluster's UID and the time."""
        self.pods = pods.PodTimeline()
        self.known_names: set[tuple[str, str]] = set()
        """The kind and name of every Service seen so far, and of every RayCluster that rayledger decided to write."""
        self._on_head_lost = on_head_lost
        self._latest: dict[str, KubeObject] = {}

    def describe(self, data: ObjectObserved, stored: Stored) -> list[Line]:
        old, new = self._latest.pop(data.ref.uid, None), read(data, stored.position)
        if data.change != "deleted":
            self._latest[new.uid] = new
        if (
            data.change == "deleted"
            or new.deleted_at
            or new.spec.get("suspend")
            or labels.IDLE_SUSPENDED in new.annotations
        ):
            self.pods.stopping_owners.add(new.uid)
        else:
            self.pods.stopping_owners.discard(new.uid)
        lines = list(self._changes(data, old, new, stored.event.time))
        if new.kind == "Service":
            self.known_names.add((new.kind, new.name))
        if any(line.kind in HEAD_LOSSES for line in lines):
            self._on_head_lost(new.owner_uid, stored.event.time)
        if lines:
            return lines
        if data.change == "listed":
            return [Line("listed", "Listed in a snapshot", "routine")]
        fields = [path for path in changed_paths(old and old.body, new.body) if path != "metadata.resourceVersion"]
        if fields == [f"metadata.annotations.{labels.REVISIONS}"]:
            return [Line("revisions-recorded", "rayledger brought its record of the revisions up to date", "routine")]
        return [Line("updated", f"Updated{detail(some(fields))}", "routine")]

    def describe_missing(self, ref: Ref) -> Line:
        last = self._latest.pop(ref.uid, None)
        who = pods.title(last) if isinstance(last, Pod) else ref.kind
        tone: Tone = "routine" if ref.kind in MINOR_KINDS else "change"
        return Line("missing", f"{who} is gone; its deletion was not seen", tone)

    def _changes(self, data: ObjectObserved, old: KubeObject | None, new: KubeObject, time: datetime) -> Iterator[Line]:
        deleted = data.change == "deleted"
        if new.kind == "Event":
            yield from self._kube_event(old, new, deleted, time)
            return
        if old is None:
            line = _appearance(data, new, time)
            expected = data.change == "added" and (new.kind, new.name) in self.known_names
            yield line._replace(tone="routine") if expected else line
        if isinstance(new, Pod):
            yield from self.pods.describe(old if isinstance(old, Pod) else None, new, deleted, time)
        elif deleted:
            follows_owner = new.kind == "Service" and new.owner_uid in self.pods.stopping_owners
            minor = follows_owner or new.kind in MINOR_KINDS
            yield Line("deleted", f"{new.kind} was deleted", "routine" if minor else "change")
        elif old is not None:
            routine = new.kind == "EndpointSlice" and self._is_stopping(new.owner_uid)
            yield from (line._replace(tone="routine") if routine else line for line in objects.describe(old, new))

    def _is_stopping(self, service_uid: str) -> bool:
        service = self._latest.get(service_uid)
        return not self.pods.stopping_owners.isdisjoint((service_uid, service.owner_uid if service else ""))

    def _kube_event(self, old: KubeObject | None, new: KubeObject, deleted: bool, time: datetime) -> Iterator[Line]:
        if deleted:
            yield Line("deleted", "Event expired", "routine")
        elif old is None or kube_events.occurrence(old) != kube_events.occurrence(new):
            if kill := kube_events.probe_kill(new):
                self.pods.note_probe_kill(new.owner_uid, *kill, kube_events.last_time(new) or time)
            yield kube_events.describe(new, time)


def _appearance(data: ObjectObserved, new: KubeObject, time: datetime) -> Line:
    who = pods.title(new) if isinstance(new, Pod) else new.kind
    tone: Tone = "change" if isinstance(new, Pod | RayObject) or new.kind == "Job" else "routine"
    if data.change != "added":
        age = f", {duration(time - new.created)} after it was created" if new.created != EPOCH else ""
        state = (", and is ready" if new.ready else ", and is not ready") if isinstance(new, Pod) else ""
        return Line("first-seen", f"{who} was first seen{age}{state}", tone)
    by = f" by {new.manager}" if new.manager and isinstance(new, RayObject) else ""
    return Line("created", f"{who} was created{by}{earlier(None if new.created == EPOCH else new.created, time)}", tone)
