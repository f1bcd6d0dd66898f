"""Describes an action as a step of a take-over plan, with a level that says how much it matters."""

from dataclasses import dataclass
from typing import Literal, get_args

from rayledger_core.builders import recipes, updates
from rayledger_core.kube import nested
from rayledger_core.kube.diffs import changes
from rayledger_core.kube.text import some, value
from rayledger_core.ray import labels
from rayledger_core.ray.model import JobStatus
from rayledger_core.reports.timeline.decisions import describe_action
from rayledger_core.state import KubeObject, RayJob, View
from rayledger_proto.actions import Action, Announce, Delete, PatchMetadata, PatchStatus, SubmitServeConfig, Update
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy

Level = Literal["blocker", "delete", "change", "warning", "bookkeeping"]
LEVELS: tuple[Level, ...] = get_args(Level)
"""The most serious first."""
PORT_DEFAULTS = ("protocol", "targetPort", "nodePort")
SERVICE_DEFAULTS = ("sessionAffinity", "internalTrafficPolicy", "externalTrafficPolicy", "healthCheckNodePort")


@dataclass(frozen=True)
class PlanStep:
    level: Level
    text: str
    because: str = ""
    details: tuple[str, ...] = ()


def step_of(view: View, owner: KubeObject, action: Action, policy: Policy) -> PlanStep:
    match action:
        case Announce():
            return PlanStep("warning" if action.type == "Warning" else "bookkeeping", action.because)
        case Delete():
            return PlanStep("delete", describe_action(action), action.because, _all_targets(action))
        case PatchStatus():
            return _status_step(owner, action)
        case PatchMetadata():
            return _metadata_step(action)
        case SubmitServeConfig(cause="unconfirmed"):
            text = f"compare the Serve config with what {action.cluster} runs, and send it only if they differ"
            return PlanStep("bookkeeping", text, action.because)
        case Update() if action.target.kind == "Secret":
            return PlanStep("bookkeeping", f"write {action.target}", action.because)
        case Update():
            return PlanStep(
                "change", describe_action(action), action.because, _changed_fields(view, owner, action, policy)
            )
    return PlanStep("change", describe_action(action), action.because)


def _all_targets(action: Delete) -> tuple[str, ...]:
    """Only if there are more than the step's own text names."""
    return tuple(map(str, action.targets)) if len(action.targets) > 3 else ()


def _metadata_step(action: PatchMetadata) -> PlanStep:
    if serves := nested.string(action.metadata, "labels", labels.SERVE):
        text = f"{'put' if serves == 'true' else 'take'} {action.target} {'in' if serves == 'true' else 'out of'}"
        return PlanStep("change", f"{text} the serve Service", action.because)
    return PlanStep("bookkeeping", describe_action(action), action.because)


def _status_step(owner: KubeObject, action: PatchStatus) -> PlanStep:
    patch = JobStatus(action.status)
    if not isinstance(owner, RayJob) or "jobDeploymentStatus" not in patch:
        return PlanStep("bookkeeping", describe_action(action))
    text = f"move {owner.ref} from {owner.status.deployment_status or 'new'} to {patch.deployment_status or 'new'}"
    return PlanStep("change", text, patch.message)


def _changed_fields(view: View, owner: KubeObject, action: Update, policy: Policy) -> tuple[str, ...]:
    recipe = action.recipe
    if (live := view.objects.get(action.target.uid)) is None:
        return ()
    using = view.objects.get(recipe.using.uid) if recipe.using else None
    inputs = recipes.BuildInputs(owner.body, recipe.params, policy, using.body if using else {})
    after = updates.applied(live.body, recipes.build(recipe.builder, inputs), recipe.params)
    if live.ref.kind == "Service":
        after = after | {"spec": _with_defaults(live.spec, after["spec"])}
    found = (each for each in changes(live.body, after) if (each.old, each.new) != (None, {}))
    return tuple(_diff_line(*each) for each in found if labels.PREFIX not in each.path)


def _with_defaults(live: Json, wanted: Json) -> Json:
    """The API server fills these in again, so leaving them out changes nothing."""
    before = {port.get("name"): port for port in nested.sequence(live, "ports")}
    ports = [
        {key: old for key, old in before.get(port.get("name"), {}).items() if key in PORT_DEFAULTS} | port
        for port in nested.sequence(wanted, "ports")
    ]
    return {key: live[key] for key in SERVICE_DEFAULTS if key in live} | wanted | ({"ports": ports} if ports else {})


def _diff_line(path: str, old: object, new: object) -> str:
    if old is None or new is None:
        return f"{'+' if old is None else '-'} {path}: {_short_value(new if old is None else old)}"
    return f"~ {path}: {_short_value(old)} -> {_short_value(new)}"


def _short_value(item: object) -> str:
    if isinstance(item, list) and all(isinstance(each, str) for each in item):
        return some(item, 8)
    return value(nested.at(item, "port") or item)
