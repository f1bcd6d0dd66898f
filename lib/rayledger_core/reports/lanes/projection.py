"""Folds a family's events into lanes: for each part, the states that it passed through."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from rayledger_core.reports.lanes.health import reported, speaking_cluster, unconfirmed
from rayledger_core.reports.lanes.states import State, app_state, pod_state, ray_state
from rayledger_core.state.objects import KubeObject, Pod, read
from rayledger_proto.base import Position, Ref
from rayledger_proto.envelope import Stored
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.probes import HeadProbed, ServeState

Role = Literal["owner", "ray", "app", "head", "worker", "pod"]
WITH_A_LANE = ("RayService", "RayJob", "RayCluster", "Pod")


class Span(NamedTuple):
    """Lasts until the next one, or until its lane ends."""

    start: datetime
    position: Position
    state: State


@dataclass
class Lane:
    key: str
    """Begins with the UID of `ref`, so namesakes never share a lane."""
    role: Role
    name: str
    ref: Ref
    parent_uid: str
    group: str = ""
    spans: list[Span] = field(default_factory=list)
    was_good: bool = False
    end: datetime | None = None
    end_position: Position | None = None

    def enter(self, state: State, stored: Stored) -> None:
        self.end = self.end_position = None
        self.was_good |= state.level == "good"
        if not self.spans or self.spans[-1].state[:2] != state[:2]:
            # Publishers' clocks differ, and a span must not run backwards.
            start = max(stored.event.time, self.spans[-1].start) if self.spans else stored.event.time
            self.spans.append(Span(start, stored.position, state))

    def close(self, time: datetime, position: Position) -> None:
        if self.end is None:
            self.end, self.end_position = max(time, self.spans[-1].start), position

    def state_at(self, position: Position) -> State | None:
        if self.end_position and self.end_position <= position:
            return None
        return next((span.state for span in reversed(self.spans) if span.position <= position), None)


def ray_key(cluster_uid: str) -> str:
    return f"{cluster_uid}/ray"


def app_key(cluster_uid: str, name: str) -> str:
    return f"{cluster_uid}/app/{name}"


class Lanes:
    def __init__(self, root_uid: str) -> None:
        self.by_key: dict[str, Lane] = {}
        self._root_uid = root_uid
        self._apps: defaultdict[str, dict[str, Lane]] = defaultdict(dict)
        self._wanted: dict[str, tuple[str, ...]] = {}
        self._answers: dict[str, HeadProbed] = {}
        self._owners: dict[str, KubeObject] = {}

    def hear(self, stored: Stored) -> None:
        match data := stored.event.data:
            case ObjectObserved() if data.ref.kind in WITH_A_LANE or data.ref.uid == self._root_uid:
                self._observed(data, stored)
            case HeadProbed():
                self._probed(data, stored)

    def close(self, uid: str, time: datetime, position: Position) -> None:
        """The object is gone, and with a cluster its Ray and its applications."""
        for lane in (self.by_key.get(uid), self.by_key.get(ray_key(uid)), *self._apps.get(uid, {}).values()):
            if lane:
                lane.close(time, position)

    def _observed(self, data: ObjectObserved, stored: Stored) -> None:
        uid = data.ref.uid
        lane = self.by_key.setdefault(uid, Lane(uid, "owner", data.ref.name, data.ref, data.owner_uid))
        lane.parent_uid = data.owner_uid or lane.parent_uid
        try:
            seen = read(data, stored.position)
            if not isinstance(seen, Pod):
                self._owners[uid] = seen
            state = _describe(lane, seen) if isinstance(seen, Pod) else self._of_owner(seen)
            if isinstance(seen, Pod) and self._voids_answer(seen, data.change == "deleted"):
                self._doubt(stored, self.by_key[ray_key(seen.owner_uid)], *self._apps[seen.owner_uid].values())
        except (AttributeError, KeyError, TypeError, ValueError):
            # One odd version must not hide the rest.
            state = State("unknown", "unreadable")
        if data.serve and not data.serve.error:
            self._wanted[uid] = data.serve.apps
        lane.enter(state, stored)
        if data.change == "deleted":
            self.close(uid, stored.event.time, stored.position)

    def _of_owner(self, owner: KubeObject) -> State:
        """Its status, which is not shown as health while its head gives no answer."""
        name = speaking_cluster(owner)
        answers = (each for each in reversed(self._answers.values()) if each.cluster.name == name)
        answer = self._answers.get(owner.uid) or next(answers, None)
        return unconfirmed(reported(owner), owner) if answer and answer.failure else reported(owner)

    def _voids_answer(self, pod: Pod, deleted: bool) -> bool:
        """What a head said no longer holds once it has died, which the prober notices only later."""
        answer = self._answers.get(pod.owner_uid)
        if answer is None or answer.failure or answer.head.uid != pod.uid:
            return False
        return deleted or pod.restarts > answer.restarts or (pod.ray is not None and pod.ray.terminated is not None)

    def _doubt(self, stored: Stored, *lanes: Lane) -> None:
        for lane in lanes:
            if lane.end is None:
                lane.enter(State("unknown", "unknown"), stored)

    def _probed(self, probe: HeadProbed, stored: Stored) -> None:
        uid = probe.cluster.uid
        cluster = self.by_key.get(uid)
        # A probe can overtake the deletion of its cluster.
        if cluster and cluster.end:
            return
        lane = self.by_key.setdefault(ray_key(uid), Lane(ray_key(uid), "ray", "Ray dashboard", probe.cluster, uid))
        self._answers[uid] = probe
        lane.enter(ray_state(probe, lane.was_good), stored)
        for key in (uid, cluster.parent_uid) if cluster else ():
            if key in self._owners and self.by_key[key].end is None:
                self.by_key[key].enter(self._of_owner(self._owners[key]), stored)
        if probe.serve is not None:
            self._served(probe.cluster, probe.serve, self._wanted.get(cluster.parent_uid) if cluster else None, stored)
        else:
            self._doubt(stored, *self._apps[uid].values())

    def _served(self, cluster: Ref, serve: ServeState, wanted: tuple[str, ...] | None, stored: Stored) -> None:
        lanes = self._apps[cluster.uid]
        for name in sorted(serve.apps if lanes or serve.apps else wanted or ()):
            key = app_key(cluster.uid, name)
            lanes[name] = self.by_key.setdefault(key, Lane(key, "app", name, cluster, cluster.uid))
        for name, lane in lanes.items():
            if name in serve.apps:
                lane.enter(app_state(serve.apps[name]), stored)
            elif _was_removed(lane, wanted):
                lane.close(stored.event.time, stored.position)
            else:
                lane.enter(State("bad", "gone") if lane.was_good else State("idle", "not deployed"), stored)


def _was_removed(app: Lane, wanted: tuple[str, ...] | None) -> bool:
    """On purpose. `wanted` is unknown in the history of a cluster alone."""
    return app.spans[-1].state.word.startswith("DELETING") if wanted is None else app.name not in wanted


def _describe(lane: Lane, seen: Pod) -> State:
    lane.role = "head" if seen.is_head else "worker" if seen.is_worker else "pod"
    lane.group = seen.group
    return pod_state(seen, lane.was_good)
