"""What a cluster has beside its pods: Services, an Ingress, a disruption budget, and a copy of its spec."""

from rayledger_core.builders import recipes
from rayledger_core.masking import hides_secrets
from rayledger_core.planners.cluster.desired_spec import DesiredSpec
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.ray import names
from rayledger_proto.actions import Update

KEPT_SPEC = "kept-spec"


def plan(draft: PlanBuilder, wanted: DesiredSpec) -> None:
    built = recipes.companions(wanted.body, draft.policy)
    for obj in built:
        # The kept spec lacks the sizes and annotations that the other kinds are built from.
        if wanted.current or obj["kind"] == "Service":
            given = recipes.BuildInputs(wanted.body, {"kind": obj["kind"], "name": names.of(obj)}, draft.policy, {})
            if action := draft.converge(draft.describe("companion", given, obj), obj):
                draft.do(action)
    if not wanted.current:
        return
    # Services stay, since running pods may still use an old name.
    for kind in ("Ingress", "PodDisruptionBudget"):
        if all(obj["kind"] != kind for obj in built):
            own = [obj for obj in draft.view.objects.children(draft.owner, kind) if obj.owner_uid == draft.owner.uid]
            draft.delete(f"unwanted/{kind}", kind, "the spec no longer asks for it", own)
    _keep_spec(draft)


def _keep_spec(draft: PlanBuilder) -> None:
    """A copy that was once needed is kept current, so that it holds no secret that the spec has dropped."""
    if KEPT_SPEC not in draft.memory.settled and not hides_secrets(draft.owner.body):
        return
    recipe, secret = draft.recipe(KEPT_SPEC)
    if draft.memory.settled.get(KEPT_SPEC, ("", ""))[0] != recipe.digest:
        because = "dead pods are rebuilt from this copy if an edit makes the spec invalid"
        draft.do(Update(lane=KEPT_SPEC, because=because, target=draft.ref(secret), recipe=recipe))
