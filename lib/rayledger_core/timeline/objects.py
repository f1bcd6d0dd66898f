"""What happened to an object other than a pod between two versions."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rayledger_core import labels, yamltext
from rayledger_core.diffs import Change, changes
from rayledger_core.timeline.entries import Line, Tone
from rayledger_core.timeline.words import counted, detail, dig, some, value
from rayledger_core.view.objects import OWNER_KINDS, Seen, mapping

YAML_FIELDS = ("serveConfigV2", "runtimeEnvYAML")
# The head pod's own lines say the same, with the reason.
REPEATED_CONDITIONS = ("HeadPodReady",)
BAD_NEWS = ("Fail", "Invalid", "Error", "Timeout", "Unsupported")
STATUS_FIELDS = (
    (("activeServiceStatus", "rayClusterName"), "active-cluster", "The active cluster"),
    (("pendingServiceStatus", "rayClusterName"), "pending-cluster", "The pending cluster"),
    (("jobDeploymentStatus",), "state-changed", "The job's deployment"),
    (("jobStatus",), "state-changed", "The job"),
)


def tell(old: Seen, new: Seen) -> Iterator[Line]:
    if new.deleted_at and not old.deleted_at:
        waits = f", and waits for {some(new.finalizers)}" if new.finalizers else ""
        yield Line("deleting", f"{new.ref.kind} is being deleted{waits}")
    if old.omitted or new.omitted:
        yield Line("omitted", f"Changes are not known{detail(old.omitted or new.omitted)}")
    elif new.ref.kind == "EndpointSlice":
        yield from _endpoints(old, new)
    else:
        yield from _edits(old, new)
        yield from _conditions(old, new)
        yield from _status(old, new)


def _edits(old: Seen, new: Seen) -> Iterator[Line]:
    by = f" by {new.manager}" if new.manager else ""
    cluster = dig(new.spec, "selector", labels.CLUSTER) if new.ref.kind == "Service" else None
    if cluster and cluster != dig(old.spec, "selector", labels.CLUSTER):
        yield Line("traffic-switched", f"Service was pointed at cluster {cluster}{by}")
    elif edits := [inner for change in changes(old.spec, new.spec) for inner in _within_yaml(change)]:
        yield Line("spec-changed", f"Spec edited{by}: {some(map(_edit, edits), 6, '; ')}")
    if (paused := new.annotations.get(labels.PAUSED)) != old.annotations.get(labels.PAUSED):
        yield Line("metadata-changed", f"Annotated{by}: {_edit(Change(labels.PAUSED, None, paused))}")


def _within_yaml(change: Change) -> list[Change]:
    if change.path in YAML_FIELDS and isinstance(change.old, str) and isinstance(change.new, str):
        with suppress(yamltext.YamlError):
            before, after = yamltext.load(change.old), yamltext.load(change.new)
            return list(changes(before, after, change.path)) or [change]
    return [change]


def _edit(change: Change) -> str:
    if change.new is None:
        return f"{change.path} removed"
    if not _is_short(change.new):
        return f"{change.path} {'added' if change.old is None else 'changed'}"
    if change.old is None or not _is_short(change.old):
        return f"{change.path} set to {value(change.new)}"
    return f"{change.path} {value(change.old)} -> {value(change.new)}"


def _is_short(item: Any) -> bool:
    return not isinstance(item, dict) and len(str(item)) <= 60 and "\n" not in str(item)


def _conditions(old: Seen, new: Seen) -> Iterator[Line]:
    for condition in map(mapping, new.status.get("conditions") or ()):
        name, status, reason = (str(condition.get(field) or "") for field in ("type", "status", "reason"))
        before = old.condition(name)
        if (before.get("status"), before.get("reason") or "") != (status, reason):
            why = f" ({reason})" if reason else ""
            text = f"{name} is {status}{why}{detail(condition.get('message'))}"
            yield Line("condition-changed", text, _condition_tone(name, before.get("status"), status, reason))


def _condition_tone(name: str, before: str | None, status: str, reason: str) -> Tone:
    if name in REPEATED_CONDITIONS:
        return "routine"
    if any(word in reason for word in BAD_NEWS) or (name, before, status) == ("Ready", "True", "False"):
        return "trouble"
    if (before or "False") == status:
        return "routine"
    return "recovery" if (name, status) == ("Ready", "True") else "change"


def _status(old: Seen, new: Seen) -> Iterator[Line]:
    if new.ref.kind not in OWNER_KINDS:
        return
    for path, kind, noun in STATUS_FIELDS:
        if (now := dig(new.status, *path)) and now != dig(old.status, *path):
            yield Line(kind, f"{noun} is now {value(now)}")
    for field in ("state", "serviceStatus"):
        if (now := new.status.get(field) or "") != (old.status.get(field) or ""):
            # Conditions say more, where the CRD has them.
            tone: Tone = "routine" if new.status.get("conditions") else "change"
            yield Line("state-changed", f"Status is now {value(now) if now else 'blank'}", tone)


def _endpoints(old: Seen, new: Seen) -> Iterator[Line]:
    before, now = (
        sum(dig(endpoint, "conditions", "ready") is not False for endpoint in each.body.get("endpoints") or ())
        for each in (old, new)
    )
    if before == now:
        return
    service = new.labels.get("kubernetes.io/service-name", "")
    tone: Tone = "routine"
    if service.endswith("-serve-svc") and not (before and now):
        tone = "recovery" if now else "trouble"
    amount = counted(now, "ready endpoint") if now else "no ready endpoint"
    yield Line("endpoints-changed", f"Service {service} has {amount}", tone)
