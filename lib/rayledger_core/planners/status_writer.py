"""Writing status: conditions, and a patch that is never repeated."""

from dataclasses import dataclass

from rayledger_core.masking.output import outline, rewrite_output
from rayledger_core.planners.plan_builder import MESSAGE_LENGTH, PlanBuilder, Reason
from rayledger_core.state.objects import format_time, mapping
from rayledger_core.state.reconcile_state import action_digest
from rayledger_proto.actions import Announce, PatchStatus
from rayledger_proto.base import Json


@dataclass(frozen=True)
class Condition:
    status: bool | None
    reason: str
    message: str = ""


Conditions = dict[str, Condition | None]
"""By type. None removes one; types not named stay as they are."""


def holds_if(reasons: list[Reason]) -> Condition | None:
    if not reasons:
        return None
    return Condition(True, reasons[0].reason, "; ".join(dict.fromkeys(each.message for each in reasons)))


def progress(draft: PlanBuilder) -> Conditions:
    """The two that kstatus reads before `Ready`. It takes `Reconciling` first, so a stall must hide that one."""
    return {"Stalled": holds_if(draft.stalls), "Reconciling": None if draft.stalls else holds_if(draft.waits[:3])}


def write(draft: PlanBuilder, fields: Json, conditions: Conditions) -> None:
    """Sets the given top-level fields; None removes one."""
    owner, memory = draft.owner, draft.memory
    if memory.pruned:
        draft.announce(
            "OutdatedCRD",
            f"the installed {owner.ref.kind} CRD is old, and drops status.{', status.'.join(memory.pruned[:8])}. "
            "rayledger works without them. Helm does not upgrade CRDs: apply newer ones with `kubectl replace`.",
        )
    # Other writes are about to change what there is to say.
    if not all(isinstance(action, Announce) for action in draft.actions):
        return
    wanted = fields | ({} if draft.edit_unsettled else {"observedGeneration": owner.generation})
    stamp = {"lastUpdateTime": format_time(draft.now)}
    if owner.ref.kind != "RayJob":
        wanted["conditions"] = _conditions(draft, conditions) or None
    else:
        # Its CRD has neither conditions nor an update time.
        stamp = {}
        if troubles := [*draft.stalls, *draft.waits]:
            wanted["message"] = fields.get("message") or troubles[0].message[:MESSAGE_LENGTH]
    seen = {key: value for key, value in owner.status.items() if key in wanted}
    if not (patch := _difference(seen, wanted, "", memory.pruned)):
        return
    # The watcher may have recorded only the outline of a message that was written whole.
    outlined = rewrite_output(owner.ref.kind, {"status": wanted}, outline)["status"]
    if not _difference(seen, outlined, "", memory.pruned):
        return
    action = PatchStatus(
        lane="status",
        because="the status is out of date",
        target=owner.ref,
        status=patch | stamp,
        version=owner.version,
    )
    if memory.settled.get("status") != (action_digest(action), owner.version):
        draft.do(action)


def _conditions(draft: PlanBuilder, wanted: Conditions) -> list[Json]:
    seen = {each.get("type"): each for each in map(mapping, draft.owner.status.get("conditions") or ())}
    for type, condition in wanted.items():
        if condition is None:
            seen.pop(type, None)
            continue
        status = "Unknown" if condition.status is None else str(condition.status)
        before = seen.get(type, {})
        # The initializing timeout counts from `Ready`'s time, which a resume must therefore restart.
        restarted = condition.reason == "Initializing" != before.get("reason")
        since = before.get("lastTransitionTime") if before.get("status") == status and not restarted else None
        seen[type] = {
            "type": type,
            "status": status,
            "reason": condition.reason,
            "message": condition.message[:MESSAGE_LENGTH],
            "lastTransitionTime": since or format_time(draft.now),
        }
    return list(seen.values())


def _difference(seen: Json, wanted: Json, path: str, pruned: list[str]) -> Json:
    """A JSON merge patch, less the fields that the CRD is known to drop."""
    patch: Json = {key: None for key in seen if wanted.get(key) is None}
    for key, value in wanted.items():
        if value is None or path + key in pruned:
            continue
        if isinstance(value, dict):
            if inner := _difference(mapping(seen.get(key)), value, f"{path}{key}.", pruned):
                patch[key] = inner
        elif seen.get(key) != value:
            patch[key] = value
    return patch


def dropped(patch: Json, stored: Json, path: str = "") -> list[str]:
    """The paths in a status patch that are missing from the status that resulted."""
    paths = []
    for key, value in patch.items():
        if value is not None and key not in stored:
            paths.append(path + key)
        elif isinstance(value, dict):
            paths += dropped(value, mapping(stored[key]), f"{path}{key}.")
    return paths
