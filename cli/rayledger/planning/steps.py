"""An action in words, and how much it matters."""

from typing import Literal, NamedTuple

from rayledger_core import labels, recipes, specs, updates
from rayledger_core.diffs import changes
from rayledger_core.timeline.decisions import deed, reason
from rayledger_core.timeline.words import some, value
from rayledger_core.view import Seen, View
from rayledger_proto.actions import Action, Announce, Delete, PatchMetadata, PatchStatus, SubmitServeConfig, Update
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy

Level = Literal["blocker", "delete", "change", "warning", "bookkeeping"]
LEVELS: tuple[Level, ...] = ("blocker", "delete", "change", "warning", "bookkeeping")
PORT_DEFAULTS = ("protocol", "targetPort", "nodePort")
SERVICE_DEFAULTS = ("sessionAffinity", "internalTrafficPolicy", "externalTrafficPolicy", "healthCheckNodePort")


class Step(NamedTuple):
    level: Level
    text: str
    because: str = ""
    details: tuple[str, ...] = ()


def step_of(view: View, owner: Seen, action: Action, policy: Policy) -> Step:
    match action:
        case Announce():
            return Step("warning" if action.type == "Warning" else "bookkeeping", action.because)
        case Delete():
            return Step("delete", deed(action), action.because, _all_of(action))
        case PatchStatus():
            return _status(owner, action)
        case PatchMetadata():
            return _metadata(action)
        case SubmitServeConfig(cause="unconfirmed"):
            text = f"compare the Serve config with what {action.cluster} runs, and send it only if they differ"
            return Step("bookkeeping", text, action.because)
        case Update() if action.target.kind == "Secret":
            return Step("bookkeeping", f"write {action.target}", action.because)
        case Update():
            return Step("change", deed(action), reason(action), _differences(view, owner, action, policy))
    return Step("change", deed(action), reason(action))


def _all_of(action: Delete) -> tuple[str, ...]:
    return tuple(map(str, action.targets)) if len(action.targets) > 3 else ()


def _metadata(action: PatchMetadata) -> Step:
    if serves := specs.string(action.metadata, "labels", labels.SERVE):
        text = f"{'put' if serves == 'true' else 'take'} {action.target} {'in' if serves == 'true' else 'out of'}"
        return Step("change", f"{text} the serve Service", action.because)
    return Step("bookkeeping", deed(action), action.because)


def _status(owner: Seen, action: PatchStatus) -> Step:
    field = "jobDeploymentStatus"
    if field not in action.status:
        return Step("bookkeeping", deed(action))
    text = f"move {owner.ref} from {owner.status.get(field) or 'new'} to {action.status[field] or 'new'}"
    return Step("change", text, action.status.get("message") or "")


def _differences(view: View, owner: Seen, action: Update, policy: Policy) -> tuple[str, ...]:
    recipe = action.recipe
    if (live := view.objects.get(action.target.uid)) is None:
        return ()
    using = view.objects.get(recipe.using.uid) if recipe.using else None
    given = recipes.Ingredients(owner.body, recipe.params, policy, using.body if using else {})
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
