"""Who else writes a RayService's spec, and how an undo leaves their next apply working."""

from contextlib import suppress

import orjson

from rayledger_core.kube import nested
from rayledger_core.kube.diffs import same
from rayledger_core.ray.stored_revisions import RELEASED_FIELDS
from rayledger_core.state import RayService
from rayledger_proto.base import Json

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_SYNC = "may put the spec back at its next sync, so revert the change in Git too"
_TOOLS = (
    ("Argo CD", ("argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"), "argocd", _SYNC),
    ("Flux", ("kustomize.toolkit.fluxcd.io/name",), "kustomize-controller", _SYNC),
    ("Flux", ("helm.toolkit.fluxcd.io/name",), "helm-controller", _SYNC),
    ("Helm", ("meta.helm.sh/release-name",), "helm", "does not know of this edit, so roll back the release too"),
)
"""Each with the labels or annotations that it leaves, and the start of its field manager's name."""


def owner_warning(service: RayService) -> str:
    """Empty unless a tool that has its own copy of the manifest owns the object."""
    marks = service.labels.keys() | service.annotations.keys()
    managers = [nested.string(each, "manager") for each in managed_fields(service)]
    for tool, keys, manager, consequence in _TOOLS:
        if marks.intersection(keys) or any(each.startswith(manager) for each in managers):
            return f"{tool} owns {service.ref} and {consequence}."
    return ""


def managed_fields(service: RayService) -> list[Json]:
    return nested.sequence(service.body, "metadata", "managedFields")


def last_applied_after(service: RayService, edited: Json) -> str | None:
    """kubectl's record of the manifest, with the same edit as the object.

    A client-side apply removes only the fields that are in this record, so it would leave those that an undo put back.
    """
    with suppress(orjson.JSONDecodeError):
        if isinstance(applied := orjson.loads(service.annotations.get(LAST_APPLIED, "")), dict):
            spec = _with_edit(nested.mapping(applied, "spec"), service.spec, edited)
            return orjson.dumps(applied | {"spec": spec}, option=orjson.OPT_SORT_KEYS).decode() + "\n"
    return None


def _with_edit(applied: Json, before: Json, after: Json) -> Json:
    result = {key: value for key, value in applied.items() if key in after or key not in before}
    for key, value in after.items():
        if same(before.get(key), value):
            continue
        both = isinstance(value, dict) and isinstance(before.get(key), dict)
        result[key] = _with_edit(nested.mapping(applied, key), before[key], value) if both else value
    return result


def handed_back(before: RayService, after: RayService, manager: str) -> list[Json] | None:
    """`after`'s managedFields, with those of `manager` given to whoever applies the manifest. None if nobody does.

    Otherwise a server-side apply would conflict on each field that an undo changed, and leave those that it put back.
    """
    entries = managed_fields(after)
    ours = next((each for each in entries if each.get("manager") == manager), None)
    if ours is None or not (appliers := _appliers(before)):
        return None
    result = {_identity(each): each for each in entries if each is not ours}
    spec, parts = nested.mapping(ours, "fieldsV1", "f:spec"), []
    for key, fields in spec.items():
        heir = next((each for each in appliers if key in nested.mapping(each, "fieldsV1", "f:spec")), appliers[0])
        parts.append((heir, {"f:spec": {key: fields}}))
    parts.append((appliers[0], nested.only(nested.mapping(ours, "fieldsV1"), "f:metadata")))
    for heir, fields in parts:
        # An entry whose fields were all taken is gone.
        entry = result.get(_identity(heir), heir | {"fieldsV1": {}})
        result[_identity(heir)] = entry | {"fieldsV1": _union(nested.mapping(entry, "fieldsV1"), fields)}
    return list(result.values())


def _appliers(service: RayService) -> list[Json]:
    """Server-side before client-side, and the latest first."""

    def applies(entry: Json) -> bool:
        if entry.get("operation") == "Apply":
            return any(f"f:{each}" in nested.mapping(entry, "fieldsV1", "f:spec") for each in RELEASED_FIELDS)
        return f"f:{LAST_APPLIED}" in nested.mapping(entry, "fieldsV1", "f:metadata", "f:annotations")

    found = filter(applies, managed_fields(service))
    return sorted(found, key=lambda each: (each.get("operation") == "Apply", each.get("time", "")), reverse=True)


def _identity(entry: Json) -> tuple[str, ...]:
    return tuple(nested.string(entry, key) for key in ("manager", "operation", "apiVersion", "subresource"))


def _union(one: Json, other: Json) -> Json:
    return one | {key: _union(nested.mapping(one, key), fields) for key, fields in other.items()}
