"""What happened to an object other than a pod between two versions."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rayledger_core.kube import yamltext
from rayledger_core.kube.diffs import Change, changes, same
from rayledger_core.ray import labels
from rayledger_core.reports.timeline import conditions
from rayledger_core.reports.timeline.entries import Line, Tone
from rayledger_core.reports.timeline.text import counted, detail, dig, some, value
from rayledger_core.state.objects import OWNER_KINDS, KubeObject

YAML_FIELDS = ("serveConfigV2", "runtimeEnvYAML")
FAILED = ("Failed", "ValidationFailed")
PADDING = ("metadata", "resources", "scaleStrategy", "rayStartParams")
STATUS_FIELDS = (
    (("jobDeploymentStatus",), "state-changed", "The job's deployment"),
    (("jobStatus",), "state-changed", "The job"),
)


def tell(old: KubeObject, new: KubeObject) -> Iterator[Line]:
    if new.deleted_at and not old.deleted_at:
        waits = f", and waits for {some(new.finalizers)}" if new.finalizers else ""
        yield Line("deleting", f"{new.ref.kind} is being deleted{waits}")
    if old.omitted or new.omitted:
        yield Line("omitted", f"Changes are not known{detail(old.omitted or new.omitted)}")
    elif new.ref.kind == "EndpointSlice":
        yield from _endpoints(old, new)
    else:
        yield from _edits(old, new)
        yield from conditions.tell(old, new)
        yield from _clusters(old, new)
        yield from _status(old, new)


def substance(spec: Any) -> Any:
    """Without the empty fields that KubeRay adds whenever it writes an object, and a manifest takes away again."""
    if isinstance(spec, list):
        return [substance(item) for item in spec]
    if not isinstance(spec, dict):
        return spec
    fields = ((name, substance(item)) for name, item in spec.items())
    return {name: item for name, item in fields if item is not None and (item != {} or name not in PADDING)}


def _edits(old: KubeObject, new: KubeObject) -> Iterator[Line]:
    by = f" by {new.manager}" if new.manager else ""
    cluster = dig(new.spec, "selector", labels.CLUSTER) if new.ref.kind == "Service" else None
    if cluster and cluster != dig(old.spec, "selector", labels.CLUSTER):
        yield Line("traffic-switched", f"Service was pointed at cluster {cluster}{by}")
    elif edits := _spec_edits(old, new):
        yield Line("spec-changed", f"Spec edited{by}: {some(map(_edit, edits), 6, '; ')}")
    if (paused := new.annotations.get(labels.PAUSED)) != old.annotations.get(labels.PAUSED):
        yield Line("metadata-changed", f"Annotated{by}: {_edit(Change(labels.PAUSED, None, paused))}")


def _spec_edits(old: KubeObject, new: KubeObject) -> list[Change]:
    found = () if same(old.spec, new.spec) else changes(substance(old.spec), substance(new.spec))
    return [inner for change in found for inner in _within_yaml(change)]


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


def _clusters(old: KubeObject, new: KubeObject) -> Iterator[Line]:
    was_active, was_pending, active, pending = (
        dig(each.status, f"{role}ServiceStatus", "rayClusterName")
        for each in (old, new)
        for role in ("active", "pending")
    )
    if active and active != was_active:
        text = f"Cluster {active} took over from {was_active}" if was_active else f"Cluster {active} is the active one"
        yield Line("active-cluster", text, "change" if was_active else "routine")
    if pending and pending != was_pending:
        text = f"A rollout from cluster {active} to {pending} began" if active else f"Cluster {pending} is the first"
        yield Line("pending-cluster", text, "change" if active else "routine")
    elif was_pending and not pending and active and active == was_active:
        yield Line("rollout-abandoned", f"The rollout to cluster {was_pending} was abandoned")


def _status(old: KubeObject, new: KubeObject) -> Iterator[Line]:
    if new.ref.kind not in OWNER_KINDS:
        return
    for path, kind, noun in STATUS_FIELDS:
        if (now := dig(new.status, *path)) and now != dig(old.status, *path):
            why = detail(new.status.get("message") or new.status.get("reason")) if now in FAILED else ""
            yield Line(kind, f"{noun} is now {value(now)}{why}", "trouble" if why else "change")
    for field in ("state", "serviceStatus"):
        if (now := new.status.get(field) or "") != (old.status.get(field) or ""):
            # Conditions say more, where the CRD has them.
            tone: Tone = "routine" if new.status.get("conditions") else "change"
            yield Line("state-changed", f"Status is now {value(now) if now else 'blank'}", tone)


def _endpoints(old: KubeObject, new: KubeObject) -> Iterator[Line]:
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
