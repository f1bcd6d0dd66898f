"""What may be told of an incident to someone who may not see all that it rests on."""

from rayledger_core.diagnosis.incident_tracker import AFFECTED_KEPT
from rayledger_core.diagnosis.log_data import without_output
from rayledger_proto.base import Ref
from rayledger_proto.incidents import Claim, Incident
from rayledger_query.authorization.permissions import RAY_KINDS, Permissions

SHARED_CAUSES = {
    "NodeLost": "A node was lost or drained.",
    "OperatorDegraded": "KubeRay's operator is not acting on Ray objects.",
    "SecondOperator": "KubeRay is acting beside rayledger, which has stood down.",
    "VersionSkew": "A CRD is older than the operator.",
    "DashboardUnreachable": "rayledger cannot reach the Ray heads.",
    "NamespaceLost": "rayledger cannot watch or manage the namespace.",
    "DiagnosisFailed": "rayledger cannot diagnose everything.",
}
OF_WHOLE_NAMESPACES = ("SecondOperator", "NamespaceLost")
"""These concern every Ray object in a namespace, whichever of them they name."""
NO_LOGS = "you may not get pods/log there"
NOBODY = Ref(kind="Cluster", name="kubernetes")


def retold(incident: Incident, sight: Permissions) -> Incident | None:
    """The same object if the caller may see all of it, and None if it does not concern them."""
    named = (incident.owner, *incident.affected)
    if incident.shared:
        if any(sight.places(kind) is not None for kind in RAY_KINDS) or not all(map(sight.may_read, named)):
            return _outline_of_shared(incident, sight)
    elif not sight.may_read(incident.owner):
        return None
    elif not all(map(sight.may_read, incident.affected)):
        incident = incident.model_copy(update={"affected": tuple(filter(sight.may_read, incident.affected))})
    if all(sight.covers_logs(each.namespace) for each in named) or (kept := without_output(incident)) is incident:
        return incident
    return kept.model_copy(update={"not_allowed": (*kept.not_allowed, f"Container logs: {NO_LOGS}.")})


def _outline_of_shared(incident: Incident, sight: Permissions) -> Incident | None:
    """A shared incident names whatever it hit, in any of its texts. So it is built anew from what is safe."""
    if not _concerns(incident, sight):
        return None
    affected = tuple(filter(sight.may_read, incident.affected))
    owner = incident.owner if sight.may_read(incident.owner) else next(iter(affected), NOBODY)
    summary = SHARED_CAUSES.get(incident.kind, "Something that namespaces share has failed.")
    # A pod names its node too.
    if incident.kind == "NodeLost" and (owner.kind == "Node" or any(_sees_pods(each, sight) for each in affected)):
        summary = f"Node {incident.owner.name} was lost or drained."
    course = incident.model_dump(
        include={"id", "episode", "kind", "shared", "severity", "peak", "state", "since", "opened_at", "quiet_since"}
        | {"resolved_at", "ending", "superseded_by", "repeats", "runbook", "caused_by"}
    )
    return Incident(
        **course,
        key=incident.id,
        owner=owner,
        affected=affected,
        summary=summary,
        cause=(Claim(text=summary, at=incident.since),),
        impact=tuple(_text_of(each) for each in incident.impact if each.about in affected),
        effects=tuple(
            _text_of(each) for each in incident.effects if each.about in affected and _sees_pods(each.about, sight)
        ),
        not_allowed=("The details: they need the right to list all that it concerns, in every namespace.",),
        remedy="Tell whoever runs the Kubernetes cluster: the cause lies outside your Ray objects.",
        output_separated=True,
    )


def _concerns(incident: Incident, sight: Permissions) -> bool:
    named = (incident.owner, *incident.affected)
    if incident.kind in OF_WHOLE_NAMESPACES:
        return any(sight.covers(each.namespace) for each in named)
    # The list of those affected is cut short, and a rule that fails may have missed anybody's trouble.
    if len(incident.affected) >= AFFECTED_KEPT or incident.kind == "DiagnosisFailed":
        return True
    return any(sight.may_read(each) and sight.covers(each.namespace) for each in named)


def _sees_pods(ref: Ref | None, sight: Permissions) -> bool:
    return ref is not None and sight.covers_kind("Pod", ref.namespace)


def _text_of(claim: Claim) -> Claim:
    return claim.model_copy(update={"output": ""})
