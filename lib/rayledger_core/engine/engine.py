"""A round: one look at everything that has changed or is due. Live running and replay share it."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from rayledger_core.diagnosis import review
from rayledger_core.kube.digests import digest
from rayledger_core.planners import PLANNERS, Plan, decide
from rayledger_core.state import KubeObject, View
from rayledger_proto.base import Basis
from rayledger_proto.decisions import Decided
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.policy import Policy

Output = Decided | IncidentChanged
LOOK_FOR_ROOM = timedelta(seconds=0.25)


@dataclass
class Engine:
    """Decides who is looked at. Looking at anyone else as well would change nothing, and replay relies on that."""

    term: str
    version: str

    def __post_init__(self) -> None:
        self._plans_due: dict[str, datetime] = {}
        self._reviews_due: dict[str, datetime] = {}
        self._waiting: set[str] = set()
        self._unhurried: set[str] = set()
        """Owners with only progress to report, who wait until nobody else does."""
        self._room_due: datetime | None = None

    @property
    def wake_at(self) -> datetime | None:
        times = (*self._plans_due.values(), *self._reviews_due.values(), self._room_due)
        return min(filter(None, times), default=None)

    @property
    def crowded(self) -> bool:
        """Whether the last round left owners waiting for room."""
        return bool(self._waiting or self._unhurried)

    def run(self, view: View, now: datetime, policy: Policy, room: int | None = None) -> list[Output]:
        """The view must be complete. `room` is how many decisions could begin at once.

        A decision that had to queue would be out of date, and expire, by its turn. So it is the owners that wait.
        """
        touched, view.dirty = view.dirty, set()
        if policy.mode == "manage":
            self._waiting |= {each.uid for each in _owners(view, touched | _pop_due(self._plans_due, now), policy)}
        plans = self._plan(view, now, policy, room)
        crowded = self.crowded
        self._room_due = now + LOOK_FOR_ROOM if crowded else None

        reviewed = review(view, touched | _pop_due(self._reviews_due, now), now, policy)
        for uid, wake_at in reviewed.wakes.items():
            self._reviews_due.pop(uid, None)
            if wake_at:
                self._reviews_due[uid] = wake_at

        count = len(plans) + len(reviewed.changes)
        basis = Basis(
            term=self.term, position=view.position, now=now, version=self.version, count=count, crowded=crowded
        )
        decisions = [_decided(view, owner, plan, basis, policy) for owner, plan in plans]
        changes = [IncidentChanged(change=change, incident=each, basis=basis) for change, each in reviewed.changes]
        return [*decisions, *changes]

    def decide_now(self, view: View, uid: str, basis: Basis, policy: Policy) -> Decided | None:
        """Plans one of the owners that the last round left waiting, as if there had been room for it."""
        for owner in _owners(view, self._waiting & {uid}, policy):
            if (plan := self._look_at(view, owner, basis.now, policy)).actions:
                return _decided(view, owner, plan, basis, policy)
        return None

    def _plan(self, view: View, now: datetime, policy: Policy, room: int | None) -> list[tuple[KubeObject, Plan]]:
        """The oldest first, so that a flood of new objects does not hold up the healing of those that serve."""
        if room == 0:
            return []
        urgent = _owners(view, self._waiting, policy)
        unhurried = _owners(view, self._unhurried - self._waiting, policy)
        self._waiting, self._unhurried = {each.uid for each in urgent}, {each.uid for each in unhurried}
        plans, pressed = list[tuple[KubeObject, Plan]](), room is not None and len(urgent) > room
        for owner in urgent if pressed else urgent + unhurried:
            if len(plans) == room:
                break
            plan = self._look_at(view, owner, now, policy)
            if plan.can_wait and pressed:
                self._unhurried.add(owner.uid)
            elif plan.actions:
                plans.append((owner, plan))
        return plans

    def _look_at(self, view: View, owner: KubeObject, now: datetime, policy: Policy) -> Plan:
        self._waiting.discard(owner.uid)
        self._unhurried.discard(owner.uid)
        self._plans_due.pop(owner.uid, None)
        plan = decide(view, owner, now, policy)
        if plan.wake_at:
            self._plans_due[owner.uid] = plan.wake_at
        return plan


def _owners(view: View, uids: set[str], policy: Policy) -> list[KubeObject]:
    excluded = policy.excluded_namespaces
    known = filter(None, map(view.objects.get, uids))
    owners = (each for each in known if each.ref.kind in PLANNERS and each.ref.namespace not in excluded)
    return sorted(owners, key=lambda each: (each.created, each.uid))


def _decided(view: View, owner: KubeObject, plan: Plan, basis: Basis, policy: Policy) -> Decided:
    return Decided(
        owner=owner.ref,
        generation=owner.generation,
        version=owner.version,
        basis=basis,
        policy=policy,
        inputs=_inputs(view, owner),
        actions=plan.actions,
        error=plan.error,
    )


def _pop_due(times: dict[str, datetime], now: datetime) -> set[str]:
    due = {uid for uid, time in times.items() if time <= now}
    for uid in due:
        del times[uid]
    return due


def _inputs(view: View, owner: KubeObject) -> str:
    owners = [owner, *view.objects.children(owner, "RayCluster")]
    family = [*owners, *(pod for each in owners for pod in view.objects.pods(each))]
    return digest(sorted((obj.uid, obj.version) for obj in family))
