"""A round: one look at everything that has changed or is due. Live running and replay share it."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from rayledger_core.diagnoses import review
from rayledger_core.digests import digest
from rayledger_core.planners import PLANNERS, Plan, decide
from rayledger_core.view import Seen, View
from rayledger_proto.base import Basis
from rayledger_proto.decisions import Decided
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.policy import Policy

Verdict = Decided | IncidentChanged
LOOK_FOR_ROOM = timedelta(seconds=0.25)


@dataclass
class Agenda:
    """Decides who is looked at. Looking at anyone else as well would change nothing, and replay relies on that."""

    term: str
    version: str

    def __post_init__(self) -> None:
        self._plans_due: dict[str, datetime] = {}
        self._reviews_due: dict[str, datetime] = {}
        self._waiting: set[str] = set()
        self._room_due: datetime | None = None

    @property
    def wake_at(self) -> datetime | None:
        times = (*self._plans_due.values(), *self._reviews_due.values(), self._room_due)
        return min(filter(None, times), default=None)

    def put_off(self, uid: str) -> None:
        """Has the owner planned in the next round that has room."""
        self._waiting.add(uid)

    def run(self, view: View, now: datetime, policy: Policy, room: int | None = None) -> list[Verdict]:
        """The view must be complete. `room` is how many decisions could begin at once.

        A decision that had to queue would be out of date, and expire, by its turn. So it is the owners that wait.
        """
        touched, view.touched = view.touched, set()
        if policy.mode == "manage":
            self._waiting |= touched | _pop_due(self._plans_due, now)
        plans = self._plan(view, now, policy, room)
        self._room_due = now + LOOK_FOR_ROOM if self._waiting else None

        reviewed = review(view, touched | _pop_due(self._reviews_due, now), now, policy)
        for uid, wake_at in reviewed.wakes.items():
            self._reviews_due.pop(uid, None)
            if wake_at:
                self._reviews_due[uid] = wake_at

        count = len(plans) + len(reviewed.changes)
        crowded = bool(self._waiting)
        basis = Basis(
            term=self.term, position=view.position, now=now, version=self.version, count=count, crowded=crowded
        )
        decisions = [
            Decided(
                owner=owner.ref,
                generation=owner.generation,
                version=owner.version,
                basis=basis,
                policy=policy,
                inputs=_inputs(view, owner),
                actions=plan.actions,
                error=plan.error,
            )
            for owner, plan in plans
        ]
        changes = [IncidentChanged(change=change, incident=each, basis=basis) for change, each in reviewed.changes]
        return [*decisions, *changes]

    def _plan(self, view: View, now: datetime, policy: Policy, room: int | None) -> list[tuple[Seen, Plan]]:
        """The oldest first, so that a flood of new objects does not hold up the healing of those that serve."""
        plans, contested = list[tuple[Seen, Plan]](), {rival.owner.namespace for rival in policy.rivals}
        known = filter(None, map(view.objects.get, self._waiting))
        owners = [each for each in known if each.ref.kind in PLANNERS and each.ref.namespace not in contested]
        self._waiting = {each.uid for each in owners}
        for owner in sorted(owners, key=lambda each: (each.created, each.uid)):
            if room is not None and len(plans) >= room:
                break
            self._waiting.remove(owner.uid)
            self._plans_due.pop(owner.uid, None)
            plan = decide(view, owner, now, policy)
            if plan.wake_at:
                self._plans_due[owner.uid] = plan.wake_at
            if plan.actions:
                plans.append((owner, plan))
        return plans


def _pop_due(times: dict[str, datetime], now: datetime) -> set[str]:
    due = {uid for uid, time in times.items() if time <= now}
    for uid in due:
        del times[uid]
    return due


def _inputs(view: View, owner: Seen) -> str:
    owners = [owner, *view.objects.children(owner, "RayCluster")]
    family = [*owners, *(pod for each in owners for pod in view.objects.pods(each))]
    return digest(sorted((obj.uid, obj.version) for obj in family))
