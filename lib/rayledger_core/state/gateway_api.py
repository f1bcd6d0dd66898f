"""Whether the Gateway API can carry a RayService's traffic, for the planner, the rules and `doctor` alike."""

from rayledger_core.ray.attachment import Attachment
from rayledger_core.state import add_ons
from rayledger_core.state.objects import Gateway, HTTPRoute, RayService
from rayledger_core.state.rollout import Rollout
from rayledger_core.state.view import View

GATEWAY_KINDS = ("HTTPRoute", "Gateway")
PROVISIONING_REASONS = ("Pending", "AddressNotAssigned")
"""A controller gives these while it waits for a load balancer."""


def needed_kinds(service: RayService) -> tuple[str, ...]:
    return ("HTTPRoute",) if Attachment.of(service.body).shared else GATEWAY_KINDS


def why_unseen(view: View, service: RayService) -> str:
    """Empty if the kinds that it needs are watched in its namespace."""
    return add_ons.why_unseen(view, service.namespace, *needed_kinds(service))


def unaccepted(rollout: Rollout) -> Gateway | HTTPRoute | None:
    """The service's own Gateway comes first, since a route cannot be accepted without it."""
    route = rollout.route
    used = (route,) if route and route.attachment.shared else (rollout.gateway, route)
    return next((each for each in used if each and not each.acceptance.accepted), None)


def judge_of(obj: Gateway | HTTPRoute) -> str:
    """Whoever has to accept it."""
    if isinstance(obj, HTTPRoute):
        return f"the Gateway {obj.attachment.gateway}"
    return f"the controller of the GatewayClass {obj.class_name}"
