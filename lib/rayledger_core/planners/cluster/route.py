"""Chooses between an Ingress and an OpenShift Route for `enableIngress`, and keeps the Route.

A Route makes the dashboard public at once, where an Ingress may need a host or a login. So a workload keeps the kind
that it has, and the choice is recorded on the object that the user made, for its later clusters.
"""

from rayledger_core.builders import auth
from rayledger_core.planners.cluster.desired_spec import DesiredSpec
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.ray import labels
from rayledger_core.state import KubeObject, RayCluster, RayObject, add_ons
from rayledger_core.state.cache import Cache
from rayledger_proto.actions import PatchMetadata

KINDS = ("Ingress", "Route")


def reconcile(plan: PlanBuilder[RayCluster], desired: DesiredSpec) -> bool:
    """Returns whether the cluster is to have an Ingress."""
    kinds = _choose(plan, desired) if desired.spec.head.get("enableIngress") else set()
    routes = plan.objects.children(plan.owner, "Route")
    if desired.current and "Route" not in kinds:
        owned = (each for each in routes if each.owner_uid == plan.owner.uid)
        plan.delete(owned, lane="unwanted/Route", noun="Route", because="the spec no longer asks for it")
    # It is never updated, since users add a host, TLS or a proxy for logging in.
    elif desired.current and not routes:
        plan.create_or_update(plan.build("route"))
        if plan.view.covers("Route", plan.owner.namespace) and not auth.is_asked_for(desired.spec):
            message = "the Route makes the dashboard public, and the spec asks for no token; set authOptions.mode"
            plan.record_event("UnauthenticatedRoute", message)
    return "Ingress" in kinds


def _choose(plan: PlanBuilder[RayCluster], desired: DesiredSpec) -> set[str]:
    """Both, if both exist and nobody has chosen. Neither, while it cannot be known."""
    owners = [each for each in plan.objects.owner_chain(plan.owner) if isinstance(each, RayObject)]
    for owner in owners:
        if (chosen := owner.annotations.get(labels.INGRESS_KIND)) in KINDS:
            return {str(chosen)}
    kinds = _kinds_below(plan.objects, plan.owner) or _kinds_below(plan.objects, owners[-1])
    namespace = plan.owner.namespace
    if not plan.view.covers("Route", namespace):
        if not kinds and add_ons.is_failing(plan.view, "Route") and not _prefers_ingress(plan, desired):
            why = add_ons.why_unseen(plan.view, namespace, "Route")
            plan.wait("APIUnavailable", f"cannot tell whether the dashboard has a Route: {why}")
            return set()
        return {"Ingress"}
    if not kinds and not plan.view.covers("Ingress", namespace):
        # It may have one, and the lack of the right is reported.
        return {"Ingress"}
    if len(kinds) == 1:
        because = "its later clusters are to be exposed in the same way"
        metadata = {"annotations": {labels.INGRESS_KIND: min(kinds)}}
        plan.do(PatchMetadata(lane="ingress-kind", because=because, target=owners[-1].ref, metadata=metadata))
    return kinds or {"Ingress" if _prefers_ingress(plan, desired) else "Route"}


def _prefers_ingress(plan: PlanBuilder[RayCluster], desired: DesiredSpec) -> bool:
    """A Route would ignore the host, the TLS and the login that a manifest gives its Ingress."""
    describes_one = desired.spec.head.get("ingressOptions") or desired.manifest.annotation(labels.INGRESS_CLASS)
    return plan.policy.ingress_on_openshift or bool(describes_one)


def _kinds_below(objects: Cache, owner: KubeObject) -> set[str]:
    if isinstance(owner, RayCluster):
        return {kind for kind in KINDS if objects.children(owner, kind)}
    owned = (each for kind in ("RayJob", "RayCluster") for each in objects.children(owner, kind))
    return {kind for each in owned for kind in _kinds_below(objects, each)}
