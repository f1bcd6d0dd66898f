"""Changes of an object's conditions. Most only repeat what a pod or Ray has shown, with less of the reason."""

from collections.abc import Iterator

from rayledger_core.reports.timeline.entries import Line, Tone
from rayledger_core.reports.timeline.text import detail
from rayledger_core.state.objects import KubeObject, mapping

REPEATED = (
    *("HeadPodReady", "RayClusterProvisioned", "AppsRunning", "Reconciling", "UpgradeInProgress"),
    *("Suspending", "RayClusterSuspending", "SuccessCriteriaMet", "FailureTarget"),
)
SUSPENDED = ("Suspended", "RayClusterSuspended")
TROUBLES = ("Stalled", "ReplicaFailure", "Failed")
BAD_NEWS = ("Fail", "Invalid", "Error", "Timeout", "Unsupported")
PLAIN_REASONS = {"ZeroServeEndpoints": "no pod takes requests", "NonZeroServeEndpoints": "", "AllPodsReady": ""}


def tell(old: KubeObject, new: KubeObject) -> Iterator[Line]:
    for condition in map(mapping, new.status.get("conditions") or ()):
        name, status, reason = (str(condition.get(field) or "") for field in ("type", "status", "reason"))
        before = old.condition(name)
        if (before.get("status"), before.get("reason") or "") == (status, reason):
            continue
        flipped = (before.get("status") == "True") != (status == "True")
        message = condition.get("message")
        line = _in_words(new, name, status == "True", reason, message) if flipped else None
        yield line or _literally(name, status, reason, message, flipped)


def _in_words(obj: KubeObject, name: str, holds: bool, reason: str, message: object) -> Line | None:
    kind = obj.ref.kind
    if name in SUSPENDED:
        return Line("suspended" if holds else "resumed", f"{kind} {'is suspended' if holds else 'was resumed'}")
    if name != "Ready" or (kind == "RayCluster" and obj.owner_uid):
        return None
    if holds:
        return Line("ready", f"{kind} is ready", "recovery")
    meant = obj.spec.get("suspend") or obj.deleted_at
    # A cluster is also not ready while it merely grows.
    tone: Tone = "routine" if meant else "change" if kind == "RayCluster" else "trouble"
    why = PLAIN_REASONS.get(reason, message or reason)
    return Line("not-ready", f"{kind} is not ready{detail(why)}", tone)


def _literally(name: str, status: str, reason: str, message: object, flipped: bool) -> Line:
    text = f"{name} is {status}{f' ({reason})' if reason else ''}{detail(message)}"
    bad = any(word in reason for word in BAD_NEWS) and name not in (*REPEATED, "Ready")
    if bad or (name in TROUBLES and status == "True"):
        return Line("condition-changed", text, "trouble")
    return Line("condition-changed", text, "change" if flipped and name not in (*REPEATED, "Ready") else "routine")
