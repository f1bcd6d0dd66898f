"""Suspending a RayService: its clusters and Services go, and it starts afresh when resumed."""

from rayledger_core.planners import status
from rayledger_core.planners.draft import Draft
from rayledger_core.planners.status import Condition, Conditions
from rayledger_core.view import Seen

SUSPENDING = "Suspending"
SUSPENDED = "Suspended"


def asked(service: Seen) -> bool:
    return service.spec.get("suspend") is True or service.holds(SUSPENDING)


def plan(draft: Draft) -> None:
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
    status.write(draft, cleared, conditions | status.progress(draft))
