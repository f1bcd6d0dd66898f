"""Timeline entries for changed conditions. Most are routine, since a pod or Ray has already shown more."""

from collections.abc import Iterator

from rayledger_core.kube.text import detail
from rayledger_core.ray import labels
from rayledger_core.reports.timeline.entries import Line, Tone
from rayledger_core.state.objects import KubeObject, StatusCondition
from rayledger_core.state.revisions import ROLLED_BACK

REDUNDANT = (
    *("Ready", "HeadPodReady", "RayClusterProvisioned", "AppsRunning", "Reconciling", "UpgradeInProgress"),
    *("Suspending", "RayClusterSuspending", "SuccessCriteriaMet", "FailureTarget", "Idle"),
)
SUSPENDED = ("Suspended", "RayClusterSuspended")
FAILURE_CONDITIONS = ("Stalled", "ReplicaFailure", "Failed")
FAILURE_WORDS = ("Fail", "Invalid", "Error", "Timeout", "Unsupported")
PLAIN_REASONS = {"ZeroServeEndpoints": "no pod takes requests", "NonZeroServeEndpoints": "", "AllPodsReady": ""}


def describe(old: KubeObject, new: KubeObject) -> Iterator[Line]:
    for condition in new.conditions:
        before = old.condition(condition.type)
        if (before.status, before.reason) != (condition.status, condition.reason):
            flipped = (before.status == "True") != (condition.status == "True")
            if condition.type == "Draining":
                yield _draining(condition)
            else:
                yield (_in_words(new, condition) if flipped else None) or _literally(condition, flipped)


def _draining(condition: StatusCondition) -> Line:
    """The start of the deletion delay has an entry from the cluster, and the end has the decision to delete it."""
    if condition.status != "True":
        return Line("condition-changed", "Nothing is draining", "routine")
    tone: Tone = "routine" if condition.reason == "DeletionDelay" else "change"
    return Line("drain-waiting", f"Draining{detail(condition.message)}", tone)


def _in_words(obj: KubeObject, condition: StatusCondition) -> Line | None:
    kind, name, holds = obj.kind, condition.type, condition.status == "True"
    if name in SUSPENDED:
        return Line("suspended" if holds else "resumed", f"{kind} {'is suspended' if holds else 'was resumed'}")
    # A Certificate is not ready for a moment after each new pod. If issuing fails, `Issuing` says so.
    if name != "Ready" or (kind == "RayCluster" and obj.owner_uid) or kind == "Certificate":
        return None
    if holds:
        return Line("ready", f"{kind} is ready", "recovery")
    expected = obj.spec.get("suspend") or obj.deleted_at or labels.IDLE_SUSPENDED in obj.annotations
    # A cluster is also not ready while it merely grows.
    tone: Tone = "routine" if expected else "change" if kind == "RayCluster" else "trouble"
    why = PLAIN_REASONS.get(condition.reason, condition.message or condition.reason)
    return Line("not-ready", f"{kind} is not ready{detail(why)}", tone)


def _literally(condition: StatusCondition, flipped: bool) -> Line:
    name, status, reason = condition.type, condition.status, condition.reason
    text = f"{name} is {status}{f' ({reason})' if reason else ''}{detail(condition.message)}"
    # The revision's failure has an entry of its own.
    if reason == ROLLED_BACK or (name, reason) == ("RollbackInProgress", "ReleaseFailed"):
        return Line("condition-changed", text, "routine")
    bad = any(word in reason for word in FAILURE_WORDS) and name not in REDUNDANT
    if bad or (name in FAILURE_CONDITIONS and status == "True"):
        return Line("condition-changed", text, "trouble")
    notable = flipped and name not in (*REDUNDANT, "Issuing")
    return Line("condition-changed", text, "change" if notable else "routine")
