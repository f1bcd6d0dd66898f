"""Keeps what a cluster owns beside its pods: the children in `builders.children`, and a copy of its spec."""

from rayledger_core.builders.children import PRUNED_KINDS, cluster_children
from rayledger_core.masking import hides_secrets
from rayledger_core.planners.cluster import route
from rayledger_core.planners.cluster.desired_spec import DesiredSpec
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.state import RayCluster

KEPT_SPEC = "kept-spec"


def reconcile(plan: PlanBuilder[RayCluster], desired: DesiredSpec) -> None:
    wanted: set[tuple[str, str]] = set()
    has_ingress = route.reconcile(plan, desired)
    for body in cluster_children(desired.body, plan.policy):
        if body["kind"] == "Ingress" and not has_ingress:
            continue
        child = desired.child(plan, "companion", body)
        wanted.add((child.ref.kind, child.ref.name))
        # The copy of the last valid spec lacks the sizes and annotations that the other kinds are built from.
        if desired.current or child.ref.kind == "Service":
            plan.create_or_update(child)
    if not desired.current:
        return
    for kind in PRUNED_KINDS:
        owned = (obj for obj in plan.objects.children(plan.owner, kind) if obj.owner_uid == plan.owner.uid)
        unwanted = (obj for obj in owned if (kind, obj.name) not in wanted)
        plan.delete(unwanted, lane=f"unwanted/{kind}", noun=kind, because="the spec no longer asks for it")
    _keep_copy_of_spec(plan)


def _keep_copy_of_spec(plan: PlanBuilder[RayCluster]) -> None:
    """The ledger's last valid spec is masked, so one with secrets in it is also kept in a Secret.

    A copy that was once needed is kept current, so that it holds no secret that the spec has dropped.
    """
    written = plan.reconcile_state.last_updates.get(KEPT_SPEC)
    if not written and not hides_secrets(plan.owner.body):
        return
    secret = plan.build(KEPT_SPEC)
    if not written or written[0] != secret.recipe.digest:
        because = "dead pods are rebuilt from this copy if an edit makes the spec invalid"
        plan.do(secret.update(lane=KEPT_SPEC, because=because))
