"""Keeps the objects through which an incremental upgrade splits the traffic, and reports what their controller says."""

from collections.abc import Mapping

from rayledger_core.builders import services
from rayledger_core.kube.text import brief
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.ray import labels, names
from rayledger_core.ray.attachment import Attachment
from rayledger_core.state import Gateway, HTTPRoute, KubeObject, RayCluster, RayService, gateway_api
from rayledger_core.state.rollout import Rollout
from rayledger_proto.base import Json, Ref

_ROUTE_FIELDS = ("spec.upgradeStrategy", f"metadata.annotations[{labels.GATEWAY}]", "metadata.name")
_PASSING_REASONS = (*gateway_api.PROVISIONING_REASONS, "BackendNotFound")
"""A controller may see a route before the new Service that it names."""


def reconcile(
    plan: PlanBuilder[RayService],
    rollout: Rollout,
    shares: Mapping[RayCluster, int],
    because: str = "it differs from the spec",
) -> None:
    """`shares` has the active cluster first, and is empty while there is none.

    Clients may still use the route of a service that has left the strategy, so it goes on following `shares`.
    """
    follows_spec = _spec_describes_route(plan.owner)
    if not (follows_spec or rollout.route):
        return
    backends = [backend for each, share in shares.items() if (backend := _backend(plan, rollout, each, share))]
    if why := gateway_api.why_unseen(plan.view, plan.owner):
        plan.stall("GatewayAPIUnavailable", f"an incremental upgrade needs the Gateway API, but {why}")
        return
    if follows_spec:
        _keep_gateway(plan, rollout)
    if any(each["weight"] for each in backends):
        params = {"backends": backends} | ({} if follows_spec else {"weights_only": True})
        plan.create_or_update(plan.build("http-route", params), because)
    if plan.owner.spec.incremental and (waiting := gateway_api.unaccepted(rollout)):
        _report(plan, waiting)


def lane(service: RayService) -> str:
    """That of the writes to the route."""
    return str(Ref(kind="HTTPRoute", namespace=service.namespace, name=names.http_route(service.name)))


def available(plan: PlanBuilder[RayService]) -> bool:
    return not gateway_api.why_unseen(plan.view, plan.owner)


def is_live(plan: PlanBuilder[RayService], rollout: Rollout) -> bool:
    """Whether the Gateway follows `rollout.shares`, as far as its controller says."""
    route, gateway = rollout.route, rollout.gateway
    if not (available(plan) and route and route.acceptance.accepted):
        return False
    return route.attachment.shared or (gateway is not None and gateway.acceptance.accepted)


def owned(plan: PlanBuilder[RayService]) -> dict[str, list[KubeObject]]:
    return {kind: plan.objects.children(plan.owner, kind) for kind in gateway_api.GATEWAY_KINDS}


def _spec_describes_route(service: RayService) -> bool:
    blocked = any(each.blocks and each.field.startswith(_ROUTE_FIELDS) for each in service.problems)
    return service.spec.incremental and not (service.omitted or blocked)


def _backend(plan: PlanBuilder[RayService], rollout: Rollout, cluster: RayCluster, share: int) -> Json | None:
    """Keeps the cluster's Service. A backend without one spoils the route's status, so it is left out if it can be."""
    existing = rollout.cluster_services.get(cluster.name)
    body = existing.body if existing else None
    if cluster.usable:
        desired = plan.build("cluster-serve-service", using=cluster)
        plan.create_or_update(desired, f"the route reaches {cluster.name} through it")
        body = desired.body
    if not (existing or share):
        return None
    return {"cluster": cluster.name, "port": services.serve_port(body or {}), "weight": share}


def _keep_gateway(plan: PlanBuilder[RayService], rollout: Rollout) -> None:
    route, gateway = rollout.route, rollout.gateway
    if not Attachment.of(plan.owner.body).shared:
        plan.create_or_update(plan.build("gateway"))
    elif gateway and route and route.attachment.shared and route.acceptance.accepted:
        because = f"the route is now attached to the Gateway {route.attachment.gateway}"
        plan.delete([gateway], lane="unwanted/Gateway", noun="Gateway", because=because)


def _report(plan: PlanBuilder[RayService], obj: Gateway | HTTPRoute) -> None:
    judge = gateway_api.judge_of(obj)
    if (refusal := obj.acceptance.refusal) is None:
        plan.wait("WaitingForGateway", f"{judge} has not reported on {obj.ref}; it must exist and be running")
        return
    message = f"{judge} reports {refusal.type}=False on {obj.ref} ({refusal.reason}): {brief(refusal.message)}"
    if refusal.reason in _PASSING_REASONS:
        plan.wait("WaitingForGateway", message.removesuffix(": "))
    else:
        plan.stall("GatewayNotAccepted" if isinstance(obj, Gateway) else "RouteNotAccepted", message.removesuffix(": "))
