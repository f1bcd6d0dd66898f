"""An action in words, and how much it matters."""

from typing import Literal, NamedTuple

from rayledger_core.builders import recipes, updates
from rayledger_core.kube.diffs import changes
from rayledger_core.ray import labels, specs
from rayledger_core.reports.timeline.decisions import deed, reason
from rayledger_core.reports.timeline.text import some, value
from rayledger_core.state import KubeObject, View
from rayledger_proto.actions import Action, Announce, Delete, PatchMetadata, PatchStatus, SubmitServeConfig, Update
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy

Level = Literal["blocker", "delete", "change", "warning", "bookkeeping"]
LEVELS: tuple[Level, ...] = ("blocker", "delete", "change", "warning", "bookkeeping")
PORT_DEFAULTS = ("protocol", "targetPort", "nodePort")
SERVICE_DEFAULTS = ("sessionAffinity", "internalTrafficPolicy", "externalTrafficPolicy", "healthCheckNodePort")


class PlanStep(NamedTuple):
    level: Level
    text: str
    because: str = ""
    details: tuple[str, ...] = ()


def step_of(view: View, owner: KubeObject, action: Action, policy: Policy) -> PlanStep:
    match action:
        case Announce():
            return PlanStep("warning" if action.type == "Warning" else "bookkeeping", action.because)
        case Delete():
            return PlanStep("delete", deed(action), action.because, _all_of(action))
        case PatchStatus():
            return _status(owner, action)
        case PatchMetadata():
            return _metadata(action)
        case SubmitServeConfig(cause="unconfirmed"):
            text = f"compare the Serve config with what {action.cluster} runs, and send it only if they differ"
            return PlanStep("bookkeeping", text, action.because)
        case Update() if action.target.kind == "Secret":
            return PlanStep("bookkeeping", f"write {action.target}", action.because)
        case Update():
            return PlanStep("change", deed(action), reason(action), _differences(view, owner, action, policy))
    return PlanStep("change", deed(action), reason(action))


def _all_of(action: Delete) -> tuple[str, ...]:
    return tuple(map(str, action.targets)) if len(action.targets) > 3 else ()


def _metadata(action: PatchMetadata) -> PlanStep:
    if serves := specs.string(action.metadata, "labels", labels.SERVE):
        text = f"{'put' if serves == 'true' else 'take'} {action.target} {'in' if serves == 'true' else 'out of'}"
        return PlanStep("change", f"{text} the serve Service", action.because)
    return PlanStep("bookkeeping", deed(action), action.because)


def _status(owner: KubeObject, action: PatchStatus) -> PlanStep:
    field = "jobDeploymentStatus"
    if field not in action.status:
        return PlanStep("bookkeeping", deed(action))
    text = f"move {owner.ref} from {owner.status.get(field) or 'new'} to {action.status[field] or 'new'}"
    return PlanStep("change", text, action.status.get("message") or "")


def _differences(view: View, owner: KubeObject, action: Update, policy: Policy) -> tuple[str, ...]:
    recipe = action.recipe
    if (live := view.objects.get(action.target.uid)) is None:
        return ()
    using = view.objects.get(recipe.using.uid) if recipe.using else None
    given = recipes.BuildInputs(owner.body, recipe.params, policy, using.body if using else {})
    after = updates.applied(live.body, recipes.build(recipe.builder, given), recipe.params)
    if live.ref.kind == "Service":
        after = after | {"spec": _with_defaults(live.spec, after["spec"])}
    found = (each for each in changes(live.body, after) if (each.old, each.new) != (None, {}))
    return tuple(_line(*each) for each in found if labels.PREFIX not in each.path)


def _with_defaults(live: Json, wanted: Json) -> Json:
    """The API server fills these in again, so leaving them out changes nothing."""
    before = {port.get("name"): port for port in specs.sequence(live, "ports")}
    ports = [
        {key: old for key, old in before.get(port.get("name"), {}).items() if key in PORT_DEFAULTS} | port
        for port in specs.sequence(wanted, "ports")
    ]
    return {key: live[key] for key in SERVICE_DEFAULTS if key in live} | wanted | ({"ports": ports} if ports else {})


def _line(path: str, old: object, new: object) -> str:
    if old is None or new is None:
        return f"{'+' if old is None else '-'} {path}: {_shown(new if old is None else old)}"
    return f"~ {path}: {_shown(old)} -> {_shown(new)}"


def _shown(item: object) -> str:
    if isinstance(item, list) and all(isinstance(each, str) for each in item):
        return some(item, 8)
    return value(specs.at(item, "port") or item)
