"""The fold.

A view can begin at any snapshot. Everything in it is therefore either reset by a snapshot (objects, probes) or saved
in the checkpoint taken at the snapshot's end (`memories`, `past`). Replay depends on there being nothing else.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from rayledger_core.ray import labels, specs
from rayledger_core.ray.keyed_digests import same_key
from rayledger_core.state.cache import Cache
from rayledger_core.state.history import HistoryProjection
from rayledger_core.state.objects import EPOCH, OWNER_KINDS, KubeObject, Pod, read
from rayledger_core.state.reconcile_state import ReconcileState, ValidSpec
from rayledger_core.state.resource_versions import ResourceVersions
from rayledger_core.state.restoring import lenient
from rayledger_proto.base import Json, Position
from rayledger_proto.decisions import Acted, Checkpoint, Decided, TermBegan, Written
from rayledger_proto.envelope import Stored, Unreadable
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.jobs import JobProbed
from rayledger_proto.observations import ObjectObserved, SnapshotBegan, SnapshotEnded
from rayledger_proto.probes import HeadProbed

CONCERNS_EVERY_OWNER = ("CustomResourceDefinition", "Namespace", "Node")
NEEDED_TYPES = (
    "io.rayledger.observed.",
    *(
        payload.event_type.rpartition(".")[0] + "."
        for payload in (HeadProbed, JobProbed, TermBegan, Decided, Acted, IncidentChanged, Gap)
    ),
)
"""How the types begin that the view cannot do without, in whichever version."""
SHORTEST_BACKOFF, LONGEST_BACKOFF = timedelta(seconds=15), timedelta(hours=1)


@dataclass(frozen=True, slots=True)
class HeadProbe:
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
        self.objects = Cache()
        self.probes: dict[str, HeadProbe] = {}
        """By cluster UID. `probe` gives only those that still hold."""
        self.job_probes: dict[str, JobProbe] = {}
        """By RayJob UID. The head that answered may be gone by now."""
        self.snapshot: Snapshot | None = None
        """The one under way or last ended; None if something has been missed since it began."""
        self.kinds: frozenset[str] = frozenset()
        """The kinds that are watched in some namespace. `covers` says in which."""
        self.unseen: dict[str, str] = {}
        """The kinds that are watched in none, each with the reason."""
        self._coverage = SnapshotEnded(snapshot="", counts={})
        self._backoff, self._backoff_ends = timedelta(0), EPOCH
        self.complete_since = EPOCH
        """When the last snapshot ended, which is also when the probes were forgotten."""
        self.term = ""
        self.reconcile_states: defaultdict[str, ReconcileState] = defaultdict(ReconcileState)
        self.history = HistoryProjection()
        self.dirty: set[str] = set()
        """UIDs of the objects, and of their ancestors, that changed since whoever reads this last cleared it."""
        self._watches = ResourceVersions()

    @property
    def complete(self) -> bool:
        """Whether an object that is not in the view can be taken not to exist."""
        return self.snapshot is not None and self.snapshot.ended is not None

    @property
    def lost_namespaces(self) -> dict[str, str]:
        """Those that cannot be seen, each with the reason. Their objects are not in the view, and may yet exist."""
        return self._coverage.lost_namespaces

    def covers(self, kind: str, namespace: str = "") -> bool:
        """Whether this kind is watched there. If not, absence means nothing."""
        return kind in self.kinds and not self._coverage.hides(kind, namespace)

    def unseen_in(self, namespace: str) -> dict[str, str]:
        """The kinds that are not watched there, each with the reason."""
        return self.unseen | self._coverage.unseen_in.get(namespace, {})

    def set_coverage(self, ended: SnapshotEnded) -> None:
        """For a reader that folds only some of a snapshot's objects."""
        self.kinds, self.unseen, self._coverage = frozenset(ended.counts), ended.unseen, ended

    def needs_snapshot(self, now: datetime) -> bool:
        """Whether to ask for one. While unreadable events spoil each one, they are asked for ever more rarely."""
        return self.snapshot is None and now >= self._backoff_ends

    def probe(self, cluster: KubeObject) -> HeadProbe | None:
        """The last probe, if it was of the head container that runs now."""
        probe, head = self.probes.get(cluster.uid), self.objects.head(cluster)
        if probe and head and (probe.answer.head.uid, probe.answer.restarts) == (head.uid, head.restarts):
            return probe
        return None

    def reconcile_state(self, owner: KubeObject) -> ReconcileState:
        return self.reconcile_states.get(owner.uid) or ReconcileState()

    def reflects(self, write: Written) -> bool:
        """Whether the watcher has reported this write."""
        if not self.covers(write.ref.kind, write.ref.namespace):
            return True
        obj = self.objects.get(write.ref.uid)
        if not write.version:
            return obj is None or obj.deleted_at is not None
        return self._watches.passed(write)

    def apply(self, stored: Stored) -> None:
        if stored.position != (self.position.stream, self.position.sequence + 1):
            self.snapshot = None
        self.position = stored.position
        data = stored.event.data
        if isinstance(data, ObjectObserved):
            if self.complete and data.ref.namespace in self.lost_namespaces:
                return
            obj = read(data, stored.position)
            self.history.observed(self, obj, data.change, stored)
            self._observed(data, obj)
            return
        self.history.fold(self, stored)
        match data:
            case HeadProbed() | JobProbed() | Decided() | Acted() if self.objects.get(data.about.uid):
                self._about_owner(data, stored)
                self.mark_dirty(data.about.uid)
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
            case Unreadable() if not data.claimed_type or data.claimed_type.startswith(NEEDED_TYPES):
                self._unreadable(stored.event.time)

    def _about_owner(self, data: HeadProbed | JobProbed | Decided | Acted, stored: Stored) -> None:
        match data:
            case HeadProbed():
                self.probes[data.cluster.uid] = HeadProbe(data, stored.position, stored.event.time)
            case JobProbed():
                self.job_probes[data.job.uid] = JobProbe(data, stored.position, stored.event.time)
            case Decided():
                self.reconcile_states[data.owner.uid].decided(stored.event.id, data)
            case Acted():
                self.reconcile_states[data.owner.uid].acted(data, stored.event.time)
                self._await(data.written, data.owner.uid)

    def _await(self, writes: Iterable[Written], owner_uid: str) -> None:
        """If a written object is never reported, it is a stranger's change that ends the wait."""
        for write in writes:
            if self.covers(write.ref.kind, write.ref.namespace):
                self._watches.wait(write, owner_uid)

    def mark_dirty(self, uid: str) -> None:
        self.dirty.add(uid)
        for each in self.objects.owner_chain(obj) if (obj := self.objects.get(uid)) else ():
            self.dirty.add(each.uid)
            self.dirty.update(self.objects.jobs_on(each))

    def mark_owners_dirty(self) -> None:
        self.dirty.update(owner.uid for owner in self.objects.of_kind(*OWNER_KINDS))

    def _observed(self, observed: ObjectObserved, obj: KubeObject) -> None:
        ref, before = observed.ref, self.objects.get(observed.ref.uid)
        # Other pods come by watches of their own, which say nothing of how far that of Ray's pods has got.
        if ref.kind != "Pod" or labels.NODE_TYPE in specs.mapping(observed.body, "metadata", "labels"):
            self.dirty.update(self._watches.advance(ref, observed.version))
        if observed.change == "listed" and self.snapshot:
            self.snapshot.listed += 1
        elif ref.kind in CONCERNS_EVERY_OWNER:
            self.mark_owners_dirty()
        # Before and after, since the change may be one of owner.
        self.mark_dirty(ref.uid)
        if observed.change == "deleted":
            self._forget(ref.uid)
            return
        if before:
            obj.reuse_validation(before)
        self.objects.put(obj)
        if before and not same_key(before.fingerprints, obj.fingerprints) and ref.uid in self.reconcile_states:
            self.reconcile_states[ref.uid].forget_digests()
        self.mark_dirty(ref.uid)
        if before and ref.kind in ("RayCluster", "RayJob") and _validated(before) != _validated(obj):
            self._keep_last_valid(before, obj)
        if before and ref.kind == "CustomResourceDefinition" and before.generation != obj.generation:
            for memory in self.reconcile_states.values():
                memory.pruned = []
                memory.settled.pop("status", None)

    def _keep_last_valid(self, before: KubeObject, after: KubeObject) -> None:
        if usable(after):
            self.reconcile_states[after.uid].last_valid = None
        elif usable(before):
            self.reconcile_states[after.uid].last_valid = ValidSpec(body=before.body, fingerprints=before.fingerprints)

    def _forget(self, uid: str) -> None:
        # The watcher does not report Events' expiry, so they go with their object.
        if obj := self.objects.get(uid):
            for event in self.objects.children(obj, "Event"):
                self.objects.remove(event.uid)
        self.objects.remove(uid)
        self.probes.pop(uid, None)
        self.job_probes.pop(uid, None)
        self.reconcile_states.pop(uid, None)

    def _snapshot_began(self, began: SnapshotBegan, stored: Stored) -> None:
        self.snapshot, self._watches = Snapshot(began.snapshot, stored.position, began.namespaces), ResourceVersions()
        # Its lists come after these writes, and yet hold no trace of one whose object has since been deleted.
        for memory in self.reconcile_states.values():
            memory.awaited = []

    def _snapshot_ended(self, ended: SnapshotEnded, stored: Stored) -> None:
        snapshot = self.snapshot
        if snapshot is None or snapshot.id != ended.snapshot or snapshot.listed != sum(ended.counts.values()):
            self.snapshot = None
            return
        self.set_coverage(ended)
        # These are not known to be gone, so nothing is recorded of their end.
        for obj in [obj for obj in self.objects if ended.hides(obj.ref.kind, obj.ref.namespace)]:
            self.mark_dirty(obj.uid)
            self.objects.remove(obj.uid)
        for obj in sorted((obj for obj in self.objects if obj.position < snapshot.began), key=lambda obj: obj.uid):
            self.history.vanished(self, obj, stored)
            self.mark_dirty(obj.uid)
            self.objects.remove(obj.uid)
            self.reconcile_states.pop(obj.uid, None)
        if not ended.lost_namespaces:
            for uid in [uid for uid in self.reconcile_states if self.objects.get(uid) is None]:
                del self.reconcile_states[uid]
        self._forget_probes()
        snapshot.ended, self.complete_since = stored.position, stored.event.time
        self.dirty.update(obj.uid for obj in self.objects if not isinstance(obj, Pod))

    def _forget_probes(self) -> None:
        self.probes.clear()
        self.job_probes.clear()

    def _term_began(self, began: TermBegan) -> None:
        self.term, self.snapshot = began.term, None
        for memory in self.reconcile_states.values():
            memory.expectations = None

    def _gap_opened(self, gap: Gap) -> None:
        if gap.cause == "prober-silent":
            self._forget_probes()
            self.mark_owners_dirty()
        elif self.complete or not gap.spares_snapshot:
            self.snapshot = None

    def _unreadable(self, at: datetime) -> None:
        # Those of one burst count once.
        if self.snapshot is not None or at >= self._backoff_ends + timedelta(seconds=0 if self._backoff else 2):
            again = at < self._backoff_ends + max(self._backoff, 20 * SHORTEST_BACKOFF)
            self._backoff = min(max(4 * self._backoff, SHORTEST_BACKOFF), LONGEST_BACKOFF) if again else timedelta(0)
            self.snapshot, self._backoff_ends = None, at + self._backoff

    def save(self) -> dict[str, Json]:
        """The entries of a checkpoint."""
        memories = {
            uid: memory.model_dump(mode="json", exclude_defaults=True, by_alias=True)
            for uid, memory in self.reconcile_states.items()
        }
        entries = {f"memory/{uid}": memory for uid, memory in memories.items() if memory}
        return entries | {f"past/{key}": entry for key, entry in self.history.save().items()}

    def restore(self, entries: dict[str, Json]) -> None:
        def section(prefix: str) -> dict[str, Json]:
            return {key.removeprefix(prefix): entry for key, entry in entries.items() if key.startswith(prefix)}

        self.history = HistoryProjection.restore(section("past/"))
        saved = section("memory/").items()
        memories = {uid: lenient(ReconcileState, entry, f"memory/{uid}", self.history.dropped) for uid, entry in saved}
        self.reconcile_states = defaultdict(ReconcileState, {uid: each for uid, each in memories.items() if each})
        for uid, memory in self.reconcile_states.items():
            self._await(memory.awaited, uid)


def usable(owner: KubeObject) -> bool:
    return not owner.omitted and all(problem.level == "warning" for problem in owner.problems)


def _validated(owner: KubeObject) -> object:
    """Changes whenever what validation looks at does."""
    return owner.generation, owner.labels, owner.annotations, owner.omitted
