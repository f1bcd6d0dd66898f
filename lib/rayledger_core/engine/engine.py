"""The reconcile pass: plans and diagnoses every object that is dirty or due.

The live reconciler, replay and the simulation all run this same code.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from rayledger_core.diagnosis.evaluation import evaluate
from rayledger_core.kube.digests import digest
from rayledger_core.planners import PLANNERS, Plan, decide
from rayledger_core.state import KubeObject, View
from rayledger_proto.base import Basis
from rayledger_proto.decisions import Decided
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.policy import Policy

Output = Decided | IncidentChanged
CAPACITY_POLL = timedelta(seconds=0.25)
"""How soon the next pass runs while owners are waiting for capacity."""


class _Timers(dict[str, datetime]):
    """When each key is next due."""

    def reset(self, key: str, time: datetime | None) -> None:
        self.pop(key, None)
        if time:
            self[key] = time

    def pop_due(self, now: datetime) -> set[str]:
        due = {key for key, time in self.items() if time <= now}
        for key in due:
            del self[key]
        return due


@dataclass
class Engine:
    """Keeps the work queue of one term. Reconciling an object that is not queued would change nothing.

    Replay relies on that, because it reconciles more often than the live reconciler did.
    """

    term: str
    version: str
    _plan_timers: _Timers = field(default_factory=_Timers, init=False)
    _diagnosis_timers: _Timers = field(default_factory=_Timers, init=False)
    _queue: set[str] = field(default_factory=set, init=False)
    _low_priority: set[str] = field(default_factory=set, init=False)
    """Owners with only progress to report. They wait until there is capacity for everything in `_queue`."""
    _poll_at: datetime | None = field(default=None, init=False)

    @property
    def wake_at(self) -> datetime | None:
        """When the next pass is due if no event arrives."""
        times = (*self._plan_timers.values(), *self._diagnosis_timers.values(), self._poll_at)
        return min(filter(None, times), default=None)

    @property
    def crowded(self) -> bool:
        """Whether the last pass left owners waiting for capacity."""
        return bool(self._queue or self._low_priority)

    def run(self, view: View, now: datetime, policy: Policy, capacity: int | None = None) -> list[Output]:
        """Runs one pass over a complete view. `capacity` is how many decisions the executor could start at once.

        Owners beyond the capacity stay queued and are not planned: a queued decision would be out of date by its turn.
        """
        dirty, view.dirty = view.dirty, set()
        if policy.mode == "manage":
            self._queue |= {each.uid for each in _managed(view, dirty | self._plan_timers.pop_due(now), policy)}
        plans = self._plan_queue(view, now, policy, capacity)
        crowded = self.crowded
        self._poll_at = now + CAPACITY_POLL if crowded else None

        evaluation = evaluate(view, dirty | self._diagnosis_timers.pop_due(now), now, policy)
        for key, wake_at in evaluation.wakes.items():
            self._diagnosis_timers.reset(key, wake_at)

        count = len(plans) + len(evaluation.changes)
        basis = Basis(
            term=self.term, position=view.position, now=now, version=self.version, count=count, crowded=crowded
        )
        decisions = [_decision(view, owner, plan, basis, policy) for owner, plan in plans]
        changes = [IncidentChanged(change=change, incident=each, basis=basis) for change, each in evaluation.changes]
        return [*decisions, *changes]

    def decide_now(self, view: View, uid: str, basis: Basis, policy: Policy) -> Decided | None:
        """Plans one owner that the last pass left queued, as if there had been capacity for it."""
        for owner in _managed(view, self._queue & {uid}, policy):
            if (plan := self._plan(view, owner, basis.now, policy)).actions:
                return _decision(view, owner, plan, basis, policy)
        return None

    def _plan_queue(
        self, view: View, now: datetime, policy: Policy, capacity: int | None
    ) -> list[tuple[KubeObject, Plan]]:
        if capacity == 0:
            return []
        urgent = _managed(view, self._queue, policy)
        low_priority = _managed(view, self._low_priority - self._queue, policy)
        self._queue, self._low_priority = {each.uid for each in urgent}, {each.uid for each in low_priority}
        overloaded = capacity is not None and len(urgent) > capacity
        plans: list[tuple[KubeObject, Plan]] = []
        for owner in urgent if overloaded else urgent + low_priority:
            if len(plans) == capacity:
                break
            plan = self._plan(view, owner, now, policy)
            if plan.can_wait and overloaded:
                self._low_priority.add(owner.uid)
            elif plan.actions:
                plans.append((owner, plan))
        return plans

    def _plan(self, view: View, owner: KubeObject, now: datetime, policy: Policy) -> Plan:
        self._queue.discard(owner.uid)
        self._low_priority.discard(owner.uid)
        plan = decide(view, owner, now, policy)
        self._plan_timers.reset(owner.uid, plan.wake_at)
        return plan


def _managed(view: View, uids: set[str], policy: Policy) -> list[KubeObject]:
    """The owners to plan, oldest first, so that a flood of new objects does not delay repairs to those that serve."""
    excluded = policy.excluded_namespaces
    known = filter(None, map(view.objects.get, uids))
    owners = (each for each in known if each.ref.kind in PLANNERS and each.ref.namespace not in excluded)
    return sorted(owners, key=lambda each: (each.created, each.uid))


def _decision(view: View, owner: KubeObject, plan: Plan, basis: Basis, policy: Policy) -> Decided:
    return Decided(
        owner=owner.ref,
        generation=owner.generation,
        version=owner.version,
        basis=basis,
        policy=policy,
        inputs=_inputs_digest(view, owner),
        actions=plan.actions,
        error=plan.error,
    )


def _inputs_digest(view: View, owner: KubeObject) -> str:
    owners = [owner, *view.objects.children(owner, "RayCluster")]
    family = [*owners, *(pod for each in owners for pod in view.objects.pods(each))]
    return digest(sorted((obj.uid, obj.version) for obj in family))
