"""Suspending a RayService: its clusters and Services go, and it starts afresh when resumed."""

from rayledger_core.planners import status_writer
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.planners.status_writer import Condition, Conditions
from rayledger_core.state import KubeObject

SUSPENDING = "Suspending"
SUSPENDED = "Suspended"


def asked(service: KubeObject) -> bool:
    return service.spec.get("suspend") is True or service.holds(SUSPENDING)


def plan(draft: PlanBuilder) -> None:
    service = draft.owner
    left = {kind: draft.view.objects.children(service, kind) for kind in ("RayCluster", "Service")}
    # The condition comes first: it makes a suspension finish even if the flag is flipped back.
    begun = service.holds(SUSPENDING) or service.holds(SUSPENDED) or "conditions" in draft.memory.pruned
    for kind, objects in left.items() if begun else ():
        draft.delete(f"suspend/{kind}", kind, "the service is suspended", objects)
    done = not any(left.values())
    reason = "SuspendComplete" if done else "SuspendInProgress"
    if not done:
        draft.wait(reason, "its clusters and Services are being deleted")
    conditions: Conditions = {
        "Ready": Condition(False, reason),
        "UpgradeInProgress": Condition(False, reason),
        "AppsRunning": None,
        SUSPENDING: Condition(not done, reason if begun or done else "SuspendRequested"),
        SUSPENDED: Condition(True, reason) if done else None,
    }
    cleared = dict.fromkeys(("activeServiceStatus", "pendingServiceStatus", "numServeEndpoints", "serviceStatus"))
    status_writer.write(draft, cleared, conditions | status_writer.progress(draft))
