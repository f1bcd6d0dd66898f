"""An incident without log data, for readers and receivers that may not have any."""

from typing import Any

from rayledger_core.diagnosis.text import gist, sentence
from rayledger_proto.incidents import Claim, Incident

CLAIMS = ("impact", "cause", "stuck", "progress", "effects")
# Of incidents without `output_separated`, these kinds have no cause that rests on what a workload printed.
_NEVER_QUOTING = frozenset(
    {"CleanupStuck", "CreateRejected", "DashboardUnreachable", "IdleWorkerNotReady"}
    | {"InfeasibleDemand", "InvalidSpec", "NodeLost", "ReplicasFight", "SecondOperator"}
    | {"ServeDeployLoop", "ServiceMisrouted", "SpecNotApplied", "UpgradeCrossTalk", "UpgradeStalled"}
)


def without_output(incident: Incident) -> Incident:
    """The same object if it holds no log data."""
    changes = {} if incident.output_separated else _without_quoting_texts(incident)
    for name in CLAIMS:
        claims: tuple[Claim, ...] = changes.get(name, getattr(incident, name))
        changes[name] = tuple(each.model_copy(update={"output": ""}) if each.output else each for each in claims)
    if all(getattr(incident, name) == value for name, value in changes.items()):
        return incident
    return incident.model_copy(update=changes | {"output_separated": True})


def _without_quoting_texts(incident: Incident) -> dict[str, Any]:
    """Nothing marks a quotation in such an incident, so every text goes that has the form of one."""
    # Why waiting will not help can repeat the summary of an incident of any other kind.
    changes: dict[str, Any] = {"stuck": tuple(each for each in incident.stuck if not each.seen)}
    if incident.kind not in _NEVER_QUOTING:
        changes["cause"] = tuple(each for each in incident.cause if not _may_quote(incident, each))
    if incident.kind == "ServeAppFailed":
        changes["summary"] = sentence(f"A Serve app or its config failed: {gist(incident.summary)}")
    return changes


def _may_quote(incident: Incident, claim: Claim) -> bool:
    """A quotation is seen and cites its source. It has no time, unless it is from Ray's memory monitor."""
    return claim.seen and bool(claim.evidence) and (claim.at is None or incident.key.endswith("/monitor"))
