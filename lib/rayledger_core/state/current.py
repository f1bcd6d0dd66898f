"""The present: the cached objects, the latest probes, and what the planners have under way."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

from rayledger_core.ray.kinds import VOLCANO_POD_GROUP
from rayledger_core.state.cache import Cache
from rayledger_core.state.objects import KubeObject, RayCluster, RayJob
from rayledger_core.state.reconcile_state import ReconcileState
from rayledger_proto.base import Payload, Position
from rayledger_proto.jobs import JobProbed
from rayledger_proto.probes import HeadProbed

P = TypeVar("P", bound=Payload)


@dataclass(frozen=True, slots=True)
class Probe(Generic[P]):
    answer: P
    position: Position
    at: datetime


HeadProbe = Probe[HeadProbed]


@dataclass
class Snapshot:
    id: str
    began: Position
    namespaces: tuple[str, ...]
    listed: int = 0
    ended: Position | None = None


class CurrentState:
    """The half of a `View` that its history may read. It knows nothing of events."""

    def __init__(self) -> None:
        self.objects = Cache()
        self.snapshot: Snapshot | None = None
        """The one under way or last ended. None if something has been missed since it began."""
        self.reconcile_states: defaultdict[str, ReconcileState] = defaultdict(ReconcileState)
        """By the owner's UID."""
        self.dirty: set[str] = set()
        """UIDs of the objects, and of their ancestors, that changed since whoever reads this last cleared it."""
        self._probes: defaultdict[type[Payload], dict[str, Probe[Any]]] = defaultdict(dict)

    @property
    def complete(self) -> bool:
        """Whether an object that is not in the cache can be taken not to exist."""
        return self.snapshot is not None and self.snapshot.ended is not None

    def reconcile_state(self, owner: KubeObject) -> ReconcileState:
        return self.reconcile_states.get(owner.uid) or ReconcileState()

    def latest(self, payload_type: type[P]) -> dict[str, Probe[P]]:
        """The last answer of a polled evidence source, by the UID of the object that it is about."""
        return self._probes[payload_type]

    @property
    def probes(self) -> dict[str, HeadProbe]:
        """By cluster UID. `probe` gives only those that still hold."""
        return self.latest(HeadProbed)

    @property
    def job_probes(self) -> dict[str, Probe[JobProbed]]:
        """By RayJob UID. The head that answered may be gone by now."""
        return self.latest(JobProbed)

    def probe(self, cluster: KubeObject) -> HeadProbe | None:
        """The last probe, if it was of the head container that runs now."""
        probe = self.probes.get(cluster.uid)
        head = self.objects.head(cluster) if probe else None
        if probe and head and (probe.answer.head.uid, probe.answer.restarts) == (head.uid, head.restarts):
            return probe
        return None

    def mark_dirty(self, uid: str) -> None:
        """Marks the object, its ancestors, and the RayJobs that run on any of them. A RayJob marks what it selects."""
        self.dirty.add(uid)
        obj = self.objects.get(uid)
        for each in self.objects.owner_chain(obj) if obj else ():
            self.dirty.add(each.uid)
            self.dirty.update(self.objects.jobs_on(each))
        # The pods of a job's cluster wait for the job's PodGroup.
        if obj and obj.kind == VOLCANO_POD_GROUP and (owner := self.objects.parent(obj)):
            self.dirty.update(each.uid for each in self.objects.children(owner, "RayCluster"))
        if isinstance(obj, RayJob) and (on := self.objects.named(RayCluster, obj.namespace, obj.spec.selected_cluster)):
            self.dirty.add(on.uid)

    def mark_owners_dirty(self) -> None:
        self.dirty.update(owner.uid for owner in self.objects.ray_objects())
