"""Redacts an incident for a caller who may not see everything that it is based on."""

from rayledger_core.diagnosis.findings import Audience
from rayledger_core.diagnosis.incident_tracker import MAX_AFFECTED
from rayledger_core.diagnosis.kinds import kind_of
from rayledger_core.diagnosis.log_data import without_output
from rayledger_core.masking.output import updated
from rayledger_core.ray.kinds import RAY_KINDS
from rayledger_proto.base import Ref
from rayledger_proto.incidents import CLAIM_FIELDS, Claim, Incident
from rayledger_query.authorization.permissions import Permissions

NO_LOGS = "you may not get pods/log there"
NO_OWNER = Ref(kind="Cluster", name="kubernetes")


def redacted(incident: Incident, permissions: Permissions) -> Incident | None:
    """The part of an incident that the caller may see: the same object if that is all, and None if nothing."""
    named = (incident.owner, *incident.affected)
    if incident.shared:
        # A RayCronJob has no pods, so no shared cause hits one.
        limited = (permissions.places(name) is not None for name, kind in RAY_KINDS.items() if not kind.add_on)
        if any(limited) or not all(map(permissions.may_read, named)):
            return _outline_of_shared(incident, permissions)
    elif not permissions.may_read(incident.owner):
        return None
    elif not all(map(permissions.may_read, incident.affected)):
        incident = incident.model_copy(update={"affected": tuple(filter(permissions.may_read, incident.affected))})
    if all(permissions.covers_logs(each.namespace) for each in named):
        return incident
    kept = _without_captured_logs(without_output(incident))
    if kept is incident:
        return incident
    return kept.model_copy(update={"not_allowed": (*kept.not_allowed, f"Container logs: {NO_LOGS}.")})


def _without_captured_logs(incident: Incident) -> Incident:
    claims = {name: tuple(each for each in getattr(incident, name) if not each.from_log) for name in CLAIM_FIELDS}
    return updated(incident, **claims)


def _outline_of_shared(incident: Incident, permissions: Permissions) -> Incident | None:
    """Any text of a shared incident may name any affected object, so it is rebuilt from the fields that are safe."""
    if not _concerns(incident, permissions):
        return None
    affected = tuple(filter(permissions.may_read, incident.affected))
    owner = incident.owner if permissions.may_read(incident.owner) else next(iter(affected), NO_OWNER)
    kind = kind_of(incident)
    summary = kind.public_summary
    # Whoever may read a pod can see the name of its node anyway.
    if kind.summary_naming_node and (owner.kind == "Node" or any(_sees_pods(each, permissions) for each in affected)):
        summary = kind.summary_naming_node.format(name=incident.owner.name)
    lifecycle = incident.model_dump(
        include={"id", "episode", "kind", "shared", "severity", "peak", "state", "since", "opened_at", "quiet_since"}
        | {"resolved_at", "ending", "superseded_by", "repeats", "runbook", "caused_by"}
    )
    return Incident(
        **lifecycle,
        key=incident.id,
        owner=owner,
        affected=affected,
        summary=summary,
        cause=(Claim(text=summary, at=incident.since),),
        impact=tuple(_without_output(each) for each in incident.impact if each.about in affected),
        effects=tuple(
            _without_output(each)
            for each in incident.effects
            if each.about in affected and _sees_pods(each.about, permissions)
        ),
        not_allowed=("The details: they need the right to list all that it concerns, in every namespace.",),
        remedy="Tell whoever runs the Kubernetes cluster: the cause lies outside your Ray objects.",
        output_separated=True,
    )


def _concerns(incident: Incident, permissions: Permissions) -> bool:
    named, audience = (incident.owner, *incident.affected), kind_of(incident).audience
    if audience is Audience.NAMESPACES:
        return any(permissions.covers(each.namespace) for each in named)
    # The list of those affected may have been cut short before it reached the caller's objects.
    if len(incident.affected) >= MAX_AFFECTED or audience is Audience.EVERYONE:
        return True
    return any(permissions.may_read(each) and permissions.covers(each.namespace) for each in named)


def _sees_pods(ref: Ref | None, permissions: Permissions) -> bool:
    return ref is not None and permissions.covers_kind("Pod", ref.namespace)


def _without_output(claim: Claim) -> Claim:
    return claim.model_copy(update={"output": ""})
