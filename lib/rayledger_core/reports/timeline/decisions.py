"""Decisions, their outcomes and incidents."""

from dataclasses import replace

from rayledger_core.kube.diffs import changed_paths
from rayledger_core.reports.timeline.entries import Entry, Line, Tone
from rayledger_core.reports.timeline.text import brief, counted, detail, duration, some
from rayledger_proto.actions import (
    Action,
    Announce,
    Create,
    CreatePods,
    Delete,
    PatchMetadata,
    PatchStatus,
    StopJob,
    SubmitJob,
    SubmitServeConfig,
    Update,
)
from rayledger_proto.decisions import Acted
from rayledger_proto.deliveries import DeliveryAttempted
from rayledger_proto.incidents import IncidentChanged

NO_OUTCOME = " (no outcome recorded)"
FAILED = {
    "failed": "Failed to",
    "rejected": "Ray rejected the request to",
    "unknown": "No answer came to the request to",
}
WITHOUT_EFFECT = ("stale", "skipped")


def deed(action: Action) -> str:
    """Completes "Decided to"."""
    match action:
        case SubmitServeConfig():
            verb = "send" if action.cause == "new-config" else "resend"
            return f"{verb} the Serve config to {action.cluster}"
        case SubmitJob():
            return f"submit job {action.job_id} to {action.cluster}"
        case StopJob():
            return f"stop job {action.job_id} on {action.cluster}"
        case CreatePods():
            return f"create {counted(len(action.pods), 'pod')} in group {action.group}"
        case Create() | Update():
            return f"{'update' if isinstance(action, Update) and action.target.uid else 'create'} {action.target}"
        case Delete():
            return f"delete {some(map(str, action.targets), 3)}"
        case PatchMetadata():
            fields = changed_paths({field: {} for field in action.metadata}, action.metadata)
            return f"change {some(fields) or 'the metadata'} of {action.target}"
        case PatchStatus():
            return f"update the status of {action.target}"
        case Announce():
            return f"announce {action.reason}"
    return str(action.do).replace("-", " ")


def reason(action: Action) -> str:
    """Without naming the target a second time."""
    named = f"{action.target} " if isinstance(action, Create | Update) else ""
    return f"it {action.because.removeprefix(named)}" if named and action.because.startswith(named) else action.because


def tell_action(action: Action) -> Line:
    bookkeeping = isinstance(action, PatchStatus | PatchMetadata | Announce) or (
        isinstance(action, Create | Update) and action.target.kind not in ("RayCluster", "Service", "Job")
    )
    text = f"Decided to {deed(action)}{detail(reason(action))}{NO_OUTCOME}"
    return Line(f"decided-{action.do}", text, "routine" if bookkeeping else "change")


def with_outcome(decision: Entry, acted: Acted) -> Entry:
    """`decision` is as `tell_action` made it."""
    why = detail(acted.message) if acted.outcome not in ("done", *FAILED) else ""
    text = f"{decision.text.removesuffix(NO_OUTCOME)} ({acted.outcome}{why})"
    tone: Tone = "routine" if acted.outcome in WITHOUT_EFFECT else decision.tone
    return replace(decision, text=text, tone=tone, outcome=acted.outcome)


def tell_outcome(acted: Acted, action: Action | None) -> Line | None:
    """Only what needs a line of its own."""
    if acted.outcome in FAILED:
        what = deed(action) if action else "carry out a decision"
        return Line("action-failed", f"{FAILED[acted.outcome]} {what}{detail(acted.message)}", "trouble")
    if acted.pruned:
        return Line("status-pruned", f"The installed CRD drops {some(acted.pruned)} from the status", "routine")
    return None


def tell_delivery(delivery: DeliveryAttempted) -> Line:
    what = f"The alert for incident {delivery.incident} ({delivery.change})"
    if delivery.outcome == "delivered":
        tone: Tone = "change" if delivery.change == "firing" else "routine"
        return Line("alert-delivered", f"{what} reached {delivery.receiver}", tone)
    how = "was given up" if delivery.outcome == "abandoned" else "failed"
    return Line("alert-failed", f"{what} to {delivery.receiver} {how}{detail(delivery.error)}", "trouble")


def tell_incident(changed: IncidentChanged, severity_before: str | None = None) -> Line:
    incident = changed.incident
    name = f"Incident {incident.id} ({incident.kind})"
    if changed.change == "resolved":
        lasted = duration(
            (incident.resolved_at or changed.basis.now) - min(incident.since or incident.opened_at, incident.opened_at)
        )
        recovered = incident.ending == "recovered" and incident.severity != "info"
        text = f"{name} ended after {lasted}: {incident.ending or 'resolved'}"
        return Line("incident-resolved", text, "recovery" if recovered else "change")
    text = f"{name} {changed.change}, {incident.severity}: {brief(incident.summary)}"
    if changed.change == "updated":
        worse = incident.severity == "critical" and severity_before not in (None, "critical")
        return Line(
            "incident-updated",
            text.replace(" updated, ", " is now ", 1) if worse else text,
            "trouble" if worse else "routine",
        )
    return Line("incident-opened", text, "change" if incident.severity == "info" else "trouble")
