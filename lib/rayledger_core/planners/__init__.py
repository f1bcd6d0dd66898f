"""The planners. Each compares the desired state with the observed one, and reads nothing but its arguments.

A planner's messages are for people, with one exception. Kubernetes stores a message as one string, so
`masking.output` finds a workload's output in it by the words that come before, such as "Ray refused the job: ".
A message that quotes such output must introduce it in words that are listed there.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from rayledger_core.masking import scrub
from rayledger_core.planners import cluster, cron_job, job, service, status_writer
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.state import KubeObject, RayObject, View
from rayledger_proto.actions import Action
from rayledger_proto.policy import Policy

PLANNERS: dict[str, Callable[[PlanBuilder[Any]], None]] = {
    "RayCluster": cluster.reconcile,
    "RayService": service.reconcile,
    "RayJob": job.reconcile,
    "RayCronJob": cron_job.reconcile,
}


@dataclass(frozen=True)
class Plan:
    actions: tuple[Action, ...] = ()
    wake_at: datetime | None = None
    error: str = ""
    """Set if the planner raised. The actions then only report that."""
    can_wait: bool = False
    """Whether it only reports progress, which a later status will overtake."""


def decide(view: View, owner: KubeObject, now: datetime, policy: Policy) -> Plan:
    """What to do about one Ray object now, and when to look again if nothing changes."""
    if not view.complete or not isinstance(owner, RayObject) or owner.spec.managed_elsewhere:
        return Plan()
    if (until := _expecting_writes_until(view, owner)) and now < until:
        return Plan(wake_at=until)
    plan, error = PlanBuilder(view, owner, now, policy), ""
    try:
        PLANNERS[owner.kind](plan)
    except Exception as raised:
        error = scrub(f"{type(raised).__name__}: {raised}")[:500]
        plan = PlanBuilder(view, owner, now, policy)
        plan.stall("PlannerError", f"rayledger cannot plan this object, and leaves it as it is: {error}")
        status_writer.write(plan, {}, {})
    can_wait = plan.starting and [action.lane for action in plan.actions] == [status_writer.LANE]
    return Plan(tuple(plan.actions), plan.wake_at, error, can_wait)


def _expecting_writes_until(view: View, owner: RayObject) -> datetime | None:
    """Planning from a view that lacks our own last writes would repeat them."""
    state = view.reconcile_state(owner)
    if state.expectations:
        return state.expectations.until
    return None if all(map(view.reflects, state.expected_writes)) else state.expected_writes_until
