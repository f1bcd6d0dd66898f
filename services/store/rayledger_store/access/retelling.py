"""What may be told of an incident to someone who may not see all that it rests on."""

from collections.abc import Callable

from rayledger_core.diagnoses.lifecycle import AFFECTED_KEPT
from rayledger_proto.base import Position, Ref
from rayledger_proto.incidents import Claim, Incident
from rayledger_store.access.sight import Sight

CLAIMS = ("impact", "cause", "stuck", "progress", "effects")
SHARED_CAUSES = {
    "NodeLost": "Node {name} was lost or drained.",
    "OperatorDegraded": "KubeRay's operator is not acting on Ray objects.",
    "VersionSkew": "The CRD {name} is older than the operator.",
    "DashboardUnreachable": "rayledger cannot reach the Ray heads.",
}
NO_LOGS = "you may not get pods/log there"
NOBODY = Ref(kind="Cluster", name="kubernetes")


def for_namespaces(incident: Incident, sight: Sight) -> Incident | None:
    """A shared incident names whatever it hit, in any of its texts. So it is built anew from what is known to be safe.

    None if it does not concern the caller.
    """
    affected = tuple(each for each in incident.affected if sight.covers(each.namespace))
    if not (affected or sight.covers(incident.owner.namespace) or len(incident.affected) >= AFFECTED_KEPT):
        return None
    foreign = incident.owner.namespace and not sight.covers(incident.owner.namespace)
    owner = next(iter(affected), NOBODY) if foreign else incident.owner
    summary = SHARED_CAUSES.get(incident.kind, "Something that namespaces share has failed.").format(name=owner.name)
    prefixes = tuple(f"{namespace}/" for namespace in sight.namespaces or ())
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
        impact=tuple(each for each in incident.impact if each.text.startswith(prefixes)),
        effects=tuple(each for each in incident.effects if each.text.startswith(prefixes)),
        not_allowed=("The details, which span namespaces: they need the right to list RayClusters in all of them.",),
        remedy="Tell whoever runs the Kubernetes cluster: the cause lies outside your Ray objects.",
    )


def without_logs(incident: Incident, is_log: Callable[[Position], bool]) -> Incident:
    """Only claims quote logs, and such a claim cites the log as its evidence."""
    claims: dict[str, tuple[Claim, ...]] = {name: getattr(incident, name) for name in CLAIMS}
    kept = {name: tuple(each for each in some if not any(map(is_log, each.evidence))) for name, some in claims.items()}
    if kept == claims:
        return incident
    return incident.model_copy(update=kept | {"not_allowed": (*incident.not_allowed, f"Container logs: {NO_LOGS}.")})
