"""The projection of the stream that planners and diagnoses read.

A view can begin at any snapshot. Everything in it is therefore either reset by a snapshot (objects, probes) or saved
in the checkpoint taken at the snapshot's end (`reconcile_states`, `history`). Replay depends on there being no more.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

from rayledger_core.kube.timestamps import EPOCH
from rayledger_core.ray import labels
from rayledger_core.ray.keyed_digests import same_key
from rayledger_core.state import gcs_volumes
from rayledger_core.state.current import CurrentState, Probe, Snapshot
from rayledger_core.state.evidence import EVIDENCE_SOURCES
from rayledger_core.state.history import HistoryProjection, object_changes
from rayledger_core.state.history.records import Timestamped
from rayledger_core.state.objects import KubeObject, Pod, read
from rayledger_core.state.reconcile_state import ReconcileState, ValidSpec
from rayledger_core.state.resource_versions import ResourceVersions
from rayledger_core.state.restoring import dump, lenient
from rayledger_proto.base import Json, Payload, Position
from rayledger_proto.decisions import Acted, Checkpoint, Decided, TermBegan, Written
from rayledger_proto.envelope import Stored, Unreadable
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.observations import ObjectObserved, SnapshotBegan, SnapshotEnded

CONCERNS_EVERY_OWNER = ("CustomResourceDefinition", "Namespace", "Node")
_NEEDED: list[type[Payload]] = [TermBegan, Decided, Acted, IncidentChanged, Gap]
_NEEDED += [payload for payload, source in EVIDENCE_SOURCES.items() if source.polled]
NEEDED_TYPES = ("io.rayledger.observed.", *(each.event_type.rpartition(".")[0] + "." for each in _NEEDED))
"""Prefixes of the event types that the view cannot do without, in whichever version."""
SHORTEST_BACKOFF, LONGEST_BACKOFF = timedelta(seconds=15), timedelta(hours=1)


class View(CurrentState):
    """The current state and its history, as of the event at `position`."""

    def __init__(self) -> None:
        super().__init__()
        self.position = Position(0, 0)
        self.history = HistoryProjection()
        self.term = ""
        self.complete_since = EPOCH
        """When the last snapshot ended, which is also when the probes were forgotten."""
        self._coverage = SnapshotEnded(snapshot="", counts={})
        self._backoff, self._backoff_ends = timedelta(0), EPOCH
        self._versions = ResourceVersions()

    @property
    def unseen(self) -> dict[str, str]:
        """The kinds that are watched in no namespace, each with the reason."""
        return self._coverage.unseen

    @property
    def lost_namespaces(self) -> dict[str, str]:
        """Those that cannot be seen, each with the reason. Their objects are not in the view, and may yet exist."""
        return self._coverage.lost_namespaces

    @property
    def kinds(self) -> frozenset[str]:
        """The kinds that are watched in some namespace. `covers` says in which."""
        return frozenset(self._coverage.counts)

    def covers(self, kind: str, namespace: str = "") -> bool:
        """Whether this kind is watched there. If not, absence means nothing."""
        return kind in self._coverage.counts and not self._coverage.hides(kind, namespace)

    def unseen_in(self, namespace: str) -> dict[str, str]:
        """The kinds that are not watched there, each with the reason."""
        return self.unseen | self._coverage.unseen_in.get(namespace, {})

    def refusal_of(self, kind: str) -> int | None:
        """The HTTP status with which the watch of an add-on was refused, if it was anywhere."""
        return self._coverage.refusals.get(kind)

    def set_coverage(self, ended: SnapshotEnded) -> None:
        """For a reader that applies only some of a snapshot's objects."""
        self._coverage = ended

    def needs_snapshot(self, now: datetime) -> bool:
        """Whether to ask for one. While unreadable events spoil each one, they are asked for ever more rarely."""
        return self.snapshot is None and now >= self._backoff_ends

    def reflects(self, write: Written) -> bool:
        """Whether the watcher has reported this write."""
        if not self.covers(write.ref.kind, write.ref.namespace):
            return True
        obj = self.objects.get(write.ref.uid)
        if not write.version:
            return obj is None or obj.deleted_at is not None
        return self._versions.passed(write)

    def apply(self, stored: Stored) -> None:
        """The history takes each event first, so that it can compare the event with the state before it."""
        if stored.position != (self.position.stream, self.position.sequence + 1):
            self.snapshot = None
        self.position = stored.position
        match data := stored.event.data:
            case ObjectObserved():
                self._observed(data, stored)
            case _ if type(data) in EVIDENCE_SOURCES:
                self._evidence(stored)
            case Decided() | Acted() if self.objects.get(data.owner.uid):
                self._reconciled(data, stored)
            case IncidentChanged():
                self._incident_changed(data, stored)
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

    def _evidence(self, stored: Stored) -> None:
        data = stored.event.data
        source, uid = EVIDENCE_SOURCES[type(data)], data.about.uid if data.about else ""
        with self.history.recording_errors(stored, uid, data.parent_uid):
            source.record(self.history, self, data, Timestamped.of(stored))
        if source.polled and self.objects.get(uid):
            self.latest(type(data))[uid] = Probe(data, stored.position, stored.event.time)
            self.mark_dirty(uid)

    def _reconciled(self, data: Decided | Acted, stored: Stored) -> None:
        uid = data.owner.uid
        if isinstance(data, Decided):
            history = self.history.for_update(uid)
            history.planner_error = data.error
            history.planner_failed = (history.planner_failed or Timestamped.of(stored)) if data.error else None
            self.reconcile_states[uid].decided(stored.event.id, data)
        else:
            self.reconcile_states[uid].acted(data, stored.event.time)
            self._await(data.written, uid)
        self.mark_dirty(uid)

    def _await(self, writes: Iterable[Written], owner_uid: str) -> None:
        """If a written object is never reported, a later change to another object of its kind ends the wait."""
        for write in writes:
            if self.covers(write.ref.kind, write.ref.namespace):
                self._versions.wait(write, owner_uid)

    def _incident_changed(self, changed: IncidentChanged, stored: Stored) -> None:
        with self.history.recording_errors(stored, changed.about.uid if changed.about else "", changed.parent_uid):
            self.history.record_incident(changed.incident, stored.event.time)
        if changed.restored:
            self.mark_dirty(changed.incident.owner.uid)

    def _observed(self, observed: ObjectObserved, stored: Stored) -> None:
        if self.complete and observed.ref.namespace in self.lost_namespaces:
            return
        obj = read(observed, stored.position)
        with self.history.recording_errors(stored, obj.uid, obj.owner_uid):
            object_changes.observed(self.history, self, obj, observed.change, stored)
        # Other pods come by watches of their own, which say nothing of how far that of Ray's pods has got.
        if obj.kind != "Pod" or labels.NODE_TYPE in obj.labels:
            self.dirty.update(self._versions.advance(obj.ref, obj.version))
        if observed.change == "listed" and self.snapshot:
            self.snapshot.listed += 1
        elif obj.kind in CONCERNS_EVERY_OWNER:
            self.mark_owners_dirty()
        for other in gcs_volumes.concerned(self.objects, obj):
            self.mark_dirty(other.uid)
        # Before and after, since the change may be one of owner.
        self.mark_dirty(obj.uid)
        if observed.change == "deleted":
            self._remove(obj.uid)
            return
        if before := self.objects.get(obj.uid):
            obj.reuse_validation(before)
        self.objects.put(obj)
        self.mark_dirty(obj.uid)
        if before:
            self._update_reconcile_states(before, obj)

    def _update_reconcile_states(self, before: KubeObject, after: KubeObject) -> None:
        if after.uid in self.reconcile_states and not same_key(before.fingerprints, after.fingerprints):
            self.reconcile_states[after.uid].forget_digests()
        if after.kind in ("RayCluster", "RayJob") and _validated_parts(before) != _validated_parts(after):
            if after.usable:
                self.reconcile_states[after.uid].last_valid = None
            elif before.usable:
                kept = ValidSpec(body=before.body, fingerprints=before.fingerprints)
                self.reconcile_states[after.uid].last_valid = kept
        if after.kind == "CustomResourceDefinition" and before.generation != after.generation:
            for state in self.reconcile_states.values():
                state.pruned = []
                state.last_updates.pop("status", None)

    def _remove(self, uid: str) -> None:
        # The watcher does not report the expiry of Events, so they go with their object.
        if obj := self.objects.get(uid):
            for event in self.objects.children(obj, "Event"):
                self.objects.remove(event.uid)
        self.objects.remove(uid)
        self.reconcile_states.pop(uid, None)
        for probes in self._probes.values():
            probes.pop(uid, None)

    def _snapshot_began(self, began: SnapshotBegan, stored: Stored) -> None:
        self.snapshot, self._versions = Snapshot(began.snapshot, stored.position, began.namespaces), ResourceVersions()
        # Its lists come after these writes, and yet hold no trace of one whose object has since been deleted.
        for state in self.reconcile_states.values():
            state.expected_writes = []

    def _snapshot_ended(self, ended: SnapshotEnded, stored: Stored) -> None:
        with self.history.recording_errors(stored):
            object_changes.relisted(self.history, self, stored.event.time)
        snapshot = self.snapshot
        if snapshot is None or snapshot.id != ended.snapshot or snapshot.listed != sum(ended.counts.values()):
            self.snapshot = None
            return
        self.set_coverage(ended)
        # These are not known to be gone, so nothing is recorded of their end.
        for obj in [obj for obj in self.objects if ended.hides(obj.kind, obj.namespace)]:
            self.mark_dirty(obj.uid)
            self.objects.remove(obj.uid)
        for obj in sorted((obj for obj in self.objects if obj.position < snapshot.began), key=lambda obj: obj.uid):
            with self.history.recording_errors(stored, obj.owner_uid):
                object_changes.gone(self.history, self, obj, stored)
            self.mark_dirty(obj.uid)
            self.objects.remove(obj.uid)
            self.reconcile_states.pop(obj.uid, None)
        if not ended.lost_namespaces:
            for uid in [uid for uid in self.reconcile_states if self.objects.get(uid) is None]:
                del self.reconcile_states[uid]
        self._probes.clear()
        snapshot.ended, self.complete_since = stored.position, stored.event.time
        self.dirty.update(obj.uid for obj in self.objects if not isinstance(obj, Pod))

    def _term_began(self, began: TermBegan) -> None:
        self.term, self.snapshot = began.term, None
        for state in self.reconcile_states.values():
            state.expectations = None

    def _gap_opened(self, gap: Gap) -> None:
        if gap.cause == "prober-silent":
            self._probes.clear()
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
        """The entries of a checkpoint. Their keys are a stored format."""
        states = {f"memory/{uid}": dump(state) for uid, state in self.reconcile_states.items()}
        history = {f"past/{key}": entry for key, entry in self.history.save().items()}
        return {key: entry for key, entry in states.items() if entry} | history

    def restore(self, entries: dict[str, Json]) -> None:
        def section(prefix: str) -> dict[str, Json]:
            return {key.removeprefix(prefix): entry for key, entry in entries.items() if key.startswith(prefix)}

        self.history = HistoryProjection.restore(section("past/"))
        self.reconcile_states = defaultdict(ReconcileState)
        for uid, entry in section("memory/").items():
            if state := lenient(ReconcileState, entry, f"memory/{uid}", self.history.dropped):
                self.reconcile_states[uid] = state
                self._await(state.expected_writes, uid)


def _validated_parts(owner: KubeObject) -> object:
    """Changes whenever what validation looks at does."""
    return owner.generation, owner.labels, owner.annotations, owner.omitted
