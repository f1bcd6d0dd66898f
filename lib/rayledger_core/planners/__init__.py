"""The planners. Each compares what is wanted with what is seen, and reads nothing but its arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from rayledger_core.masking import scrub
from rayledger_core.planners import cluster, job, service, status_writer
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.ray import specs
from rayledger_core.state import KubeObject, View
from rayledger_proto.actions import Action
from rayledger_proto.policy import Policy


@dataclass(frozen=True)
class Plan:
    actions: tuple[Action, ...] = ()
    wake_at: datetime | None = None
    error: str = ""
    can_wait: bool = False
    """It only reports progress, which a later status will overtake."""


PLANNERS: dict[str, Callable[[PlanBuilder], None]] = {
    "RayCluster": cluster.plan,
    "RayService": service.plan,
    "RayJob": job.plan,
}


def decide(view: View, owner: KubeObject, now: datetime, policy: Policy) -> Plan:
    """What to do about one owner now, and when to look again if nothing changes."""
    if not view.complete or specs.managed_elsewhere(owner.body):
        return Plan()
    if (until := _busy_until(view, owner)) and now < until:
        return Plan(wake_at=until)
    draft, error = PlanBuilder(view, owner, now, policy), ""
    try:
        PLANNERS[owner.ref.kind](draft)
    except Exception as raised:
        error = scrub(f"{type(raised).__name__}: {raised}")[:500]
        draft = PlanBuilder(view, owner, now, policy)
        draft.stall("PlannerError", f"rayledger cannot plan this object, and leaves it as it is: {error}")
        status_writer.write(draft, {}, status_writer.progress(draft))
    can_wait = draft.starting and [action.lane for action in draft.actions] == ["status"]
    return Plan(tuple(draft.actions), draft.wake_at, error, can_wait)


def _busy_until(view: View, owner: KubeObject) -> datetime | None:
    """Planning from a view that lacks our own last writes would repeat them."""
    memory = view.reconcile_state(owner)
    if memory.expectations:
        return memory.expectations.until
    return None if all(map(view.reflects, memory.awaited)) else memory.awaited_until
