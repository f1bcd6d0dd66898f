"""Suspending a RayService: its clusters, Services and route are deleted, and it starts afresh when resumed."""

from rayledger_core.planners import status_writer
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.planners.service import gateway
from rayledger_core.planners.service.canary.upgrade import ROLLBACK_IN_PROGRESS
from rayledger_core.planners.status_writer import Condition, Conditions
from rayledger_core.state import RayService

SUSPENDING = "Suspending"
SUSPENDED = "Suspended"


def should_suspend(service: RayService) -> bool:
    return service.spec.suspend or service.holds(SUSPENDING)


def reconcile(plan: PlanBuilder[RayService]) -> None:
    service = plan.owner
    remaining = {kind: plan.objects.children(service, kind) for kind in ("RayCluster", "Service")} | gateway.owned(plan)
    # The condition is stored first, which makes a suspension finish even if the flag is flipped back.
    begun = service.holds(SUSPENDING) or service.holds(SUSPENDED) or status_writer.conditions_are_pruned(plan)
    if begun:
        for kind, objects in remaining.items():
            plan.delete(objects, lane=f"suspend/{kind}", noun=kind, because="the service is suspended")
    done = not any(remaining.values())
    reason = "SuspendComplete" if done else "SuspendInProgress"
    if not done:
        plan.wait(reason, "its clusters and Services are being deleted")
    conditions: Conditions = {
        "Ready": Condition(False, reason),
        "UpgradeInProgress": Condition(False, reason),
        ROLLBACK_IN_PROGRESS: Condition(False, reason),
        "AppsRunning": None,
        SUSPENDING: Condition(not done, reason if begun or done else "SuspendRequested"),
        SUSPENDED: Condition(True, reason) if done else None,
    }
    cleared = dict.fromkeys(("activeServiceStatus", "pendingServiceStatus", "numServeEndpoints", "serviceStatus"))
    status_writer.write(plan, cleared, conditions)
