"""A round: one look at everything that has changed or is due. Live running and replay share it."""

from dataclasses import dataclass
from datetime import datetime

from rayledger_core.diagnoses import review
from rayledger_core.digests import digest
from rayledger_core.planners import PLANNERS, decide
from rayledger_core.view import Seen, View
from rayledger_proto.base import Basis
from rayledger_proto.decisions import Decided
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.policy import Policy

Verdict = Decided | IncidentChanged


@dataclass
class Agenda:
    """Decides who is looked at. Looking at anyone else as well would change nothing, and replay relies on that."""

    term: str
    version: str

    def __post_init__(self) -> None:
        self._plans_due: dict[str, datetime] = {}
        self._reviews_due: dict[str, datetime] = {}

    @property
    def wake_at(self) -> datetime | None:
        return min((*self._plans_due.values(), *self._reviews_due.values()), default=None)

    def run(self, view: View, now: datetime, policy: Policy) -> list[Verdict]:
        """The view must be complete."""
        touched, view.touched = view.touched, set()
        plans, contested = [], {rival.owner.namespace for rival in policy.rivals}
        for uid in sorted(touched | _pop_due(self._plans_due, now)) if policy.mode == "manage" else ():
            self._plans_due.pop(uid, None)
            if (owner := view.objects.get(uid)) and owner.ref.kind in PLANNERS and owner.ref.namespace not in contested:
                plan = decide(view, owner, now, policy)
                if plan.wake_at:
                    self._plans_due[uid] = plan.wake_at
                if plan.actions:
                    plans.append((owner, plan))

        reviewed = review(view, touched | _pop_due(self._reviews_due, now), now, policy)
        for uid, wake_at in reviewed.wakes.items():
            self._reviews_due.pop(uid, None)
            if wake_at:
                self._reviews_due[uid] = wake_at

        count = len(plans) + len(reviewed.changes)
        basis = Basis(term=self.term, position=view.position, now=now, version=self.version, count=count)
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


def _pop_due(times: dict[str, datetime], now: datetime) -> set[str]:
    due = {uid for uid, time in times.items() if time <= now}
    for uid in due:
        del times[uid]
    return due


def _inputs(view: View, owner: Seen) -> str:
    owners = [owner, *view.objects.children(owner, "RayCluster")]
    family = [*owners, *(pod for each in owners for pod in view.objects.pods(each))]
    return digest(sorted((obj.uid, obj.version) for obj in family))
