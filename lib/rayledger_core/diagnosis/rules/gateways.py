"""The Gateway or HTTPRoute of an incremental upgrade cannot be made, or its controller does not accept it."""

from datetime import datetime

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.kube.text import brief, sentence
from rayledger_core.state import Gateway, HTTPRoute, RayService, gateway_api
from rayledger_core.state.objects import StatusCondition

ROUTE_NOT_ACCEPTED = IncidentKind(
    "RouteNotAccepted",
    severities=("warning", "critical"),
    explains=("UpgradeStalled",),
    ends_with_its_signs=True,
    may_quote_logs=False,
)

REFUSAL_SECONDS = 20
SILENCE_SECONDS = 120
PROVISIONING_SECONDS = 600
UNAVAILABLE_SECONDS = 60
"""The watcher looks for newly installed CRDs twice in this time."""
_HELD_UP = "No incremental upgrade can move traffic."
_REMEDIES = {
    "NotAllowedByListeners": "Have the Gateway's owner admit this namespace in a listener's allowedRoutes.",
    "NoMatchingParent": "Name a listener that the Gateway has, in sectionName and port, or leave those out.",
    "NoMatchingListenerHostname": "Give the route a hostname that one of the Gateway's listeners serves.",
    "BackendNotFound": "The operator makes each cluster's Service again. Remove any backend of your own that is gone.",
    "RefNotPermitted": "Add a ReferenceGrant in the backend's namespace, or remove that backend from the route.",
    "ListenersNotValid": "Mend or remove the listener that the Gateway's status.listeners names.",
    "AddressNotAssigned": "See why the controller's load balancer gets no address.",
}


@ROUTE_NOT_ACCEPTED.owner_rule(priority=35)
def route_not_accepted(owner: OwnerContext) -> Findings:
    service, rollout = owner.service, owner.rollout
    if not (service and rollout and owner.wanted and service.spec.incremental):
        return
    if why := gateway_api.why_unseen(owner.view, service):
        # KubeRay may well see what we may not.
        yield from _unavailable(owner, service, why) if owner.managed else [Inconclusive(ROUTE_NOT_ACCEPTED)]
        return
    if (obj := gateway_api.unaccepted(rollout)) is None:
        return
    refusal, changed = obj.acceptance.refusal, owner.history.route_changed
    since = changed.at if changed and not owner.timer.one_shot else _dated_by_status(obj)
    if not owner.overdue(ROUTE_NOT_ACCEPTED.name, "", since, _patience(refusal)):
        return
    judge = gateway_api.judge_of(obj)
    detached = isinstance(obj, HTTPRoute) and refusal is not None and refusal.type == "Accepted"
    if refusal:
        summary = f"{judge} refuses {obj.ref} ({refusal.reason})"
        said = f"It reports {refusal.type}=False with the reason {refusal.reason}. {brief(refusal.message)}".strip()
    else:
        summary = f"{judge} has not answered for {obj.ref}"
        said = f"Its status does not accept generation {obj.generation}, and does not refuse it."
    yield Finding(
        kind=ROUTE_NOT_ACCEPTED,
        severity="critical" if detached and owner.history.route_was_accepted else "warning",
        since=since,
        summary=sentence(summary),
        impact=(
            *([inferred("Requests through the Gateway do not reach the apps.", obj)] if detached else []),
            inferred(_HELD_UP, obj),
        ),
        cause=(seen(said, obj),),
        remedy=_remedy(obj),
        command=kubectl("describe", obj.ref),
        affected=(obj.ref,),
        cuts_route=detached,
    )


def _dated_by_status(obj: Gateway | HTTPRoute) -> datetime:
    refusal = obj.acceptance.refusal
    changed = refusal.last_transition_time if refusal else None
    return max(obj.created, changed or obj.created)


def _patience(refusal: StatusCondition | None) -> int:
    if refusal is None:
        return SILENCE_SECONDS
    return PROVISIONING_SECONDS if refusal.reason in gateway_api.PROVISIONING_REASONS else REFUSAL_SECONDS


def _remedy(obj: Gateway | HTTPRoute) -> str:
    if refusal := obj.acceptance.refusal:
        return _REMEDIES.get(refusal.reason, f"Mend what the status of {obj.ref} names, or see its controller's log.")
    wanted = f"GatewayClass {obj.class_name}" if isinstance(obj, Gateway) else f"Gateway {obj.attachment.gateway}"
    return f"Check that the {wanted} exists, and that its controller runs and watches this namespace."


def _unavailable(owner: OwnerContext, service: RayService, why: str) -> Findings:
    edit = owner.last_edit()
    since = edit.at if edit else service.created
    if service.usable and owner.overdue(ROUTE_NOT_ACCEPTED.name, "", since, UNAVAILABLE_SECONDS):
        yield Finding(
            kind=ROUTE_NOT_ACCEPTED,
            since=since,
            summary="The service needs the Gateway API, which rayledger cannot use.",
            impact=(inferred(_HELD_UP, service),),
            cause=(seen(sentence(why), service),),
            remedy="Install the Gateway API's CRDs and a controller, and grant rayledger its rights to gateways and "
            "httproutes. Or set upgradeStrategy.type to NewCluster.",
            command=kubectl("describe", service.ref),
        )
