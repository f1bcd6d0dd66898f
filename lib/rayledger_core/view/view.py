"""The fold.

A view can begin at any snapshot. Everything in it is therefore either reset by a snapshot (objects, probes) or saved
in the checkpoint taken at the snapshot's end (`memories`, `past`). Replay depends on there being nothing else.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from rayledger_core import labels, specs
from rayledger_core.past import Past
from rayledger_core.view.index import Index
from rayledger_core.view.memory import Memory, ValidSpec
from rayledger_core.view.objects import EPOCH, OWNER_KINDS, Pod, Seen, read
from rayledger_core.view.watches import Watches
from rayledger_proto.base import Json, Position
from rayledger_proto.decisions import Acted, Checkpoint, Decided, TermBegan, Written
from rayledger_proto.envelope import Stored
from rayledger_proto.gaps import Gap
from rayledger_proto.jobs import JobProbed
from rayledger_proto.observations import ObjectObserved, SnapshotBegan, SnapshotEnded
from rayledger_proto.probes import HeadProbed

CONCERNS_EVERY_OWNER = ("CustomResourceDefinition", "Namespace", "Node")


@dataclass(frozen=True, slots=True)
class Probe:
    answer: HeadProbed
    position: Position
    at: datetime


@dataclass(frozen=True, slots=True)
class JobProbe:
    answer: JobProbed
    position: Position
    at: datetime


@dataclass
class Snapshot:
    id: str
    began: Position
    namespaces: tuple[str, ...]
    listed: int = 0
    ended: Position | None = None


class View:
    def __init__(self) -> None:
        self.position = Position(0, 0)
        self.objects = Index()
        self.probes: dict[str, Probe] = {}
        """By cluster UID. `probe` gives only those that still hold."""
        self.job_probes: dict[str, JobProbe] = {}
        """By RayJob UID. The head that answered may be gone by now."""
        self.snapshot: Snapshot | None = None
        """The one under way or last ended; None if something has been missed since it began."""
        self.kinds: frozenset[str] = frozenset()
        """The kinds that are watched. Of any other, absence means nothing."""
        self.unseen: dict[str, str] = {}
        self.complete_since = EPOCH
        """When the last snapshot ended, which is also when the probes were forgotten."""
        self.term = ""
        self.memories: defaultdict[str, Memory] = defaultdict(Memory)
        self.past = Past()
        self.touched: set[str] = set()
        """UIDs of the objects, and of their ancestors, that changed since whoever reads this last cleared it."""
        self._watches = Watches()

    @property
    def complete(self) -> bool:
        """Whether an object that is not in the view can be taken not to exist."""
        return self.snapshot is not None and self.snapshot.ended is not None

    def probe(self, cluster: Seen) -> Probe | None:
        """The last probe, if it was of the head container that runs now."""
        probe, head = self.probes.get(cluster.uid), self.objects.head(cluster)
        if probe and head and (probe.answer.head.uid, probe.answer.restarts) == (head.uid, head.restarts):
            return probe
        return None

    def memory(self, owner: Seen) -> Memory:
        return self.memories.get(owner.uid) or Memory()

    def reflects(self, write: Written) -> bool:
        """Whether the watcher has reported this write."""
        if write.ref.kind not in self.kinds:
            return True
        obj = self.objects.get(write.ref.uid)
        if not write.version:
            return obj is None or obj.deleted_at is not None
        return self._watches.passed(write)

    def fold(self, stored: Stored) -> None:
        if stored.position != (self.position.stream, self.position.sequence + 1):
            self.snapshot = None
        self.position = stored.position
        data = stored.event.data
        if isinstance(data, ObjectObserved):
            obj = read(data, stored.position)
            self.past.observed(self, obj, data.change, stored)
            self._observed(data, obj)
            return
        self.past.fold(self, stored)
        match data:
            case HeadProbed() | JobProbed() | Decided() | Acted() if self.objects.get(data.about.uid):
                self._about_owner(data, stored)
                self.touch(data.about.uid)
            case SnapshotBegan():
                self._snapshot_began(data, stored)
            case SnapshotEnded():
                self._snapshot_ended(data, stored)
            case TermBegan():
                self._term_began(data)
            case Checkpoint():
                self.term = data.term
            case Gap(until=None):
                self._gap_opened(data)

    def _about_owner(self, data: HeadProbed | JobProbed | Decided | Acted, stored: Stored) -> None:
        match data:
            case HeadProbed():
                self.probes[data.cluster.uid] = Probe(data, stored.position, stored.event.time)
            case JobProbed():
                self.job_probes[data.job.uid] = JobProbe(data, stored.position, stored.event.time)
            case Decided():
                self.memories[data.owner.uid].decided(stored.event.id, data)
            case Acted():
                self.memories[data.owner.uid].acted(data, stored.event.time)
                self._await(data.written, data.owner.uid)

    def _await(self, writes: Iterable[Written], owner_uid: str) -> None:
        """If a written object is never reported, it is a stranger's change that ends the wait."""
        for write in writes:
            if write.ref.kind in self.kinds:
                self._watches.wait(write, owner_uid)

    def touch(self, uid: str) -> None:
        self.touched.add(uid)
        for each in self.objects.lineage(obj) if (obj := self.objects.get(uid)) else ():
            self.touched.add(each.uid)
            self.touched.update(self.objects.guests(each))

    def touch_owners(self) -> None:
        self.touched.update(owner.uid for owner in self.objects.of_kind(*OWNER_KINDS))

    def _observed(self, observed: ObjectObserved, obj: Seen) -> None:
        ref, before = observed.ref, self.objects.get(observed.ref.uid)
        # Other pods come by watches of their own, which say nothing of how far that of Ray's pods has got.
        if ref.kind != "Pod" or labels.NODE_TYPE in specs.mapping(observed.body, "metadata", "labels"):
            self.touched.update(self._watches.advance(ref, observed.version))
        if observed.change == "listed" and self.snapshot:
            self.snapshot.listed += 1
        elif ref.kind in CONCERNS_EVERY_OWNER:
            self.touch_owners()
        # Before and after, since the change may be one of owner.
        self.touch(ref.uid)
        if observed.change == "deleted":
            self._forget(ref.uid)
            return
        if before:
            obj.follow(before)
        self.objects.put(obj)
        self.touch(ref.uid)
        if before and ref.kind in ("RayCluster", "RayJob") and _validated(before) != _validated(obj):
            self._keep_last_valid(before, obj)
        if before and ref.kind == "CustomResourceDefinition" and before.generation != obj.generation:
            for memory in self.memories.values():
                memory.pruned = []
                memory.settled.pop("status", None)

    def _keep_last_valid(self, before: Seen, after: Seen) -> None:
        if usable(after):
            self.memories[after.uid].last_valid = None
        elif usable(before):
            self.memories[after.uid].last_valid = ValidSpec(body=before.body, fingerprints=before.fingerprints)

    def _forget(self, uid: str) -> None:
        # The watcher does not report Events' expiry, so they go with their object.
        if obj := self.objects.get(uid):
            for event in self.objects.children(obj, "Event"):
                self.objects.remove(event.uid)
        self.objects.remove(uid)
        self.probes.pop(uid, None)
        self.job_probes.pop(uid, None)
        self.memories.pop(uid, None)

    def _snapshot_began(self, began: SnapshotBegan, stored: Stored) -> None:
        self.snapshot, self._watches = Snapshot(began.snapshot, stored.position, began.namespaces), Watches()
        # Its lists come after these writes, and yet hold no trace of one whose object has since been deleted.
        for memory in self.memories.values():
            memory.awaited = []

    def _snapshot_ended(self, ended: SnapshotEnded, stored: Stored) -> None:
        snapshot = self.snapshot
        if snapshot is None or snapshot.id != ended.snapshot or snapshot.listed != sum(ended.counts.values()):
            self.snapshot = None
            return
        self.kinds, self.unseen = frozenset(ended.counts), ended.unseen
        for obj in sorted((obj for obj in self.objects if obj.position < snapshot.began), key=lambda obj: obj.uid):
            self.past.vanished(self, obj, stored)
            self.touch(obj.uid)
            self.objects.remove(obj.uid)
            self.memories.pop(obj.uid, None)
        self._forget_probes()
        snapshot.ended, self.complete_since = stored.position, stored.event.time
        self.touched.update(obj.uid for obj in self.objects if not isinstance(obj, Pod))

    def _forget_probes(self) -> None:
        self.probes.clear()
        self.job_probes.clear()

    def _term_began(self, began: TermBegan) -> None:
        self.term, self.snapshot = began.term, None
        for memory in self.memories.values():
            memory.work = None

    def _gap_opened(self, gap: Gap) -> None:
        if gap.cause == "prober-silent":
            self._forget_probes()
            self.touch_owners()
        else:
            self.snapshot = None

    def save(self) -> dict[str, Json]:
        """The entries of a checkpoint."""
        memories = {uid: memory.model_dump(mode="json", exclude_defaults=True) for uid, memory in self.memories.items()}
        entries = {f"memory/{uid}": memory for uid, memory in memories.items() if memory}
        return entries | {f"past/{key}": entry for key, entry in self.past.save().items()}

    def restore(self, entries: dict[str, Json]) -> None:
        def section(prefix: str) -> dict[str, Json]:
            return {key.removeprefix(prefix): entry for key, entry in entries.items() if key.startswith(prefix)}

        self.memories = defaultdict(Memory, {uid: Memory(**entry) for uid, entry in section("memory/").items()})
        self.past = Past.restore(section("past/"))
        for uid, memory in self.memories.items():
            self._await(memory.awaited, uid)


def usable(owner: Seen) -> bool:
    return not owner.omitted and all(problem.level == "warning" for problem in owner.problems)


def _validated(owner: Seen) -> object:
    """Changes whenever what validation looks at does."""
    return owner.generation, owner.labels, owner.annotations, owner.omitted
