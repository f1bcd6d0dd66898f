"""Turns the status that a planner wants into a merge patch, and never repeats a patch that had no effect."""

from dataclasses import dataclass

from rayledger_core.kube import nested
from rayledger_core.kube.timestamps import format_time
from rayledger_core.masking.outlines import outline
from rayledger_core.masking.output import rewrite_output
from rayledger_core.planners.plan_builder import MESSAGE_LENGTH, PlanBuilder, Reason
from rayledger_core.state import RayJob, RayObject
from rayledger_core.state.reconcile_state import action_digest
from rayledger_proto.actions import Announce, PatchStatus
from rayledger_proto.base import Json

LANE = "status"


@dataclass(frozen=True)
class Condition:
    """A condition to write. A status of None is `Unknown`."""

    status: bool | None
    reason: str
    message: str = ""


Conditions = dict[str, Condition | None]
"""By type. None removes one; types not named stay as they are."""


def write(plan: PlanBuilder[RayObject], fields: Json, conditions: Conditions) -> None:
    """Sets the given top-level fields, where None removes one, and reports the plan's stalls and waits."""
    owner, pruned = plan.owner, plan.reconcile_state.pruned
    # KubeRay's newest RayCronJob CRD keeps only `lastScheduleTime`.
    if pruned and owner.kind != "RayCronJob":
        plan.record_event(
            "OutdatedCRD",
            f"the installed {owner.kind} CRD is old, and drops status.{', status.'.join(pruned[:8])}. "
            "rayledger works without them. Helm does not upgrade CRDs: apply newer ones with `kubectl replace`.",
        )
    # Other writes are about to change what there is to say.
    if not all(isinstance(action, Announce) for action in plan.actions):
        return
    desired = fields | ({} if plan.hold_observed_generation else {"observedGeneration": owner.generation})
    timestamp = {}
    if isinstance(owner, RayJob):
        # Its CRD has neither conditions nor an update time.
        if reasons := [*plan.stalls, *plan.waits]:
            desired["message"] = desired.get("message") or reasons[0].message[:MESSAGE_LENGTH]
    else:
        draining = {"Draining": _true_if(plan.drains[:3])}
        desired["conditions"] = _merge_conditions(plan, conditions | _kstatus_conditions(plan) | draining) or None
        timestamp = {"lastUpdateTime": format_time(plan.now)}
    current = {key: value for key, value in owner.status.items() if key in desired}
    if not (patch := _merge_patch(current, desired, pruned)):
        return
    # The watcher may have recorded only the outline of a message that was written whole.
    if not _merge_patch(current, rewrite_output(owner.kind, {"status": desired}, outline)["status"], pruned):
        return
    because = "the status is out of date"
    action = PatchStatus(lane=LANE, because=because, target=owner.ref, status=patch | timestamp, version=owner.version)
    if plan.reconcile_state.last_updates.get(LANE) != (action_digest(action), owner.version):
        plan.do(action)


def conditions_are_pruned(plan: PlanBuilder[RayObject]) -> bool:
    """Whether the installed CRD drops conditions, so that it is no use waiting for one to be stored."""
    return "conditions" in plan.reconcile_state.pruned


def _kstatus_conditions(plan: PlanBuilder[RayObject]) -> Conditions:
    """The two that kstatus reads before `Ready`. It takes `Reconciling` first, so a stall must hide that one."""
    return {"Stalled": _true_if(plan.stalls), "Reconciling": None if plan.stalls else _true_if(plan.waits[:3])}


def _true_if(reasons: list[Reason]) -> Condition | None:
    if not reasons:
        return None
    return Condition(True, reasons[0].reason, "; ".join(dict.fromkeys(each.message for each in reasons)))


def _merge_conditions(plan: PlanBuilder[RayObject], desired: Conditions) -> list[Json]:
    merged = {each.type: dict(each) for each in plan.owner.conditions}
    for type, condition in desired.items():
        if condition is None:
            merged.pop(type, None)
            continue
        status = "Unknown" if condition.status is None else str(condition.status)
        before = merged.get(type, {})
        # The initializing timeout counts from `Ready`'s time, which a resume must therefore restart.
        restarted = condition.reason == "Initializing" != before.get("reason")
        since = before.get("lastTransitionTime") if before.get("status") == status and not restarted else None
        merged[type] = {
            "type": type,
            "status": status,
            "reason": condition.reason,
            "message": condition.message[:MESSAGE_LENGTH],
            "lastTransitionTime": since or format_time(plan.now),
        }
    return list(merged.values())


def _merge_patch(current: Json, desired: Json, pruned: list[str], path: str = "") -> Json:
    """A JSON merge patch, less the fields that the CRD is known to drop."""
    patch: Json = {key: None for key in current if desired.get(key) is None}
    for key, value in desired.items():
        if value is None or path + key in pruned:
            continue
        if isinstance(value, dict):
            if inner := _merge_patch(nested.mapping(current, key), value, pruned, f"{path}{key}."):
                patch[key] = inner
        elif current.get(key) != value:
            patch[key] = value
    return patch


def dropped(patch: Json, stored: Json, path: str = "") -> list[str]:
    """The paths in a status patch that are missing from the status that resulted."""
    paths = []
    for key, value in patch.items():
        if value is not None and key not in stored:
            paths.append(path + key)
        elif isinstance(value, dict):
            paths += dropped(value, nested.mapping(stored, key), f"{path}{key}.")
    return paths
