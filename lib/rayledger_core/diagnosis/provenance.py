"""What a diagnosis says about its own sources: what it was not allowed to see, and what it took from a status."""

from rayledger_core.diagnosis.claims import from_status
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext
from rayledger_core.kube.text import brief
from rayledger_core.state import gateway_api
from rayledger_proto.base import Position
from rayledger_proto.incidents import Claim

_KINDS_THAT_RULES_NEED = ("Node", "Event", "EndpointSlice")


def not_allowed(owner: OwnerContext) -> tuple[str, ...]:
    """The sources of evidence about this owner that rayledger may not read."""
    unseen = owner.view.unseen_in(owner.ref.namespace)
    routing = gateway_api.needed_kinds(owner.service) if owner.service and owner.service.spec.incremental else ()
    found = [f"{kind}s: {brief(unseen[kind], 120)}" for kind in (*_KINDS_THAT_RULES_NEED, *routing) if kind in unseen]
    # The last answer counts even if that head is gone, so that this does not come and go with every restart.
    failures = {probe.answer.failure for each in owner.clusters if (probe := owner.view.probes.get(each.obj.uid))}
    if "unauthorized" in failures:
        tried = owner.policy.read_tokens or owner.managed
        hint = "it refused ours" if tried else "rayledger runs without --read-tokens"
        found.append(f"Ray's API, which wants a token: {hint}. App states are the operator's.")
    if "proxy-forbidden" in failures:
        found.append("Ray's API: rayledger may not use pods/proxy. App states are the operator's.")
    return tuple(found)


def credit_status(owner: OwnerContext, claims: tuple[Claim, ...]) -> tuple[Claim, ...]:
    """Marks the claims whose app states came from the operator's status.

    Rules always cite the last probe for the state of apps, even when Ray refused that probe.
    """
    cited = {position for each in owner.clusters if each.apps_from_status for position in _app_evidence(each)}
    return tuple(from_status(each, owner.obj) if each.seen and cited & {*each.evidence} else each for each in claims)


def _app_evidence(cluster: ClusterContext) -> set[Position]:
    """The events that give app states. Terminations are left out, because those are observed in the pod itself."""
    records = (record for app in cluster.history.apps.values() for record in (app.down, app.changed) if record)
    ends = {each.position for each in cluster.history.terminations}
    return {each.position for each in (cluster.probe, *records) if each} - ends
