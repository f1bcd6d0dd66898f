"""What an edit changed in a spec, without what only differs by who wrote the object."""

import json
import re
from contextlib import suppress
from typing import Any

from rayledger_core.kube import quantities, yamltext
from rayledger_core.kube.diffs import Change, changes, same
from rayledger_core.kube.text import value
from rayledger_core.masking.names import PLACEHOLDER
from rayledger_core.masking.text import SCRUBBED
from rayledger_proto.base import Json

YAML_FIELDS = ("serveConfigV2", "runtimeEnvYAML")
QUANTITY_FIELD = re.compile(r"\.(?:limits|requests|overhead)\.|\.(?:sizeLimit|divisor)$")
EMPTY_BY_DEFAULT = ("metadata", "resources", "scaleStrategy", "rayStartParams")


def spec_changes(old: Json, new: Json) -> list[Change]:
    """A change to a field that holds YAML is named by the field within it."""
    found = () if same(old, new) else changes(without_empty_fields(old), without_empty_fields(new))
    return [inner for change in found for inner in _within_yaml(change) if not _is_same_quantity(inner)]


def without_empty_fields(spec: Any) -> Any:
    """Drops the empty fields that KubeRay adds whenever it writes an object, and applying a manifest removes."""
    if isinstance(spec, list):
        return [without_empty_fields(item) for item in spec]
    if not isinstance(spec, dict):
        return spec
    fields = ((name, without_empty_fields(item)) for name, item in spec.items())
    return {name: item for name, item in fields if item is not None and (item != {} or name not in EMPTY_BY_DEFAULT)}


def _is_same_quantity(change: Change) -> bool:
    """A writer that decodes an object puts each quantity back in its canonical form: 1 becomes "1", and 0.5 `500m`."""
    amount = quantities.parse(change.old) if QUANTITY_FIELD.search(change.path) else None
    return amount is not None and amount == quantities.parse(change.new)


def _within_yaml(change: Change) -> list[Change]:
    if change.path in YAML_FIELDS and isinstance(change.old, str) and isinstance(change.new, str):
        with suppress(yamltext.YamlError):
            before, after = yamltext.load(change.old), yamltext.load(change.new)
            return list(changes(before, after, change.path)) or [change]
    return [change]


def describe_change(change: Change) -> str:
    if change.new is None:
        return f"{change.path} removed"
    if not _is_short(change.new):
        return f"{change.path} {'added' if change.old is None else 'changed'}"
    if change.old is None or not _is_short(change.old):
        return f"{change.path} set to {value(change.new)}"
    old, new = value(change.old), value(change.new)
    if old == new:
        # Only the type differs, which matters in a Serve config.
        old, new = (json.dumps(each, default=str) for each in (change.old, change.new))
    return f"{change.path} {old} -> {new}"


def summarize_change(change: Change) -> str:
    """For a list of changes. Two digests say no more than that a masked value differs, so they are left out."""
    hidden = Change(change.path, without_digests(change.old), without_digests(change.new))
    if hidden != change and hidden.old == hidden.new:
        return f"{change.path} changed (masked)"
    return describe_change(hidden)


def without_digests(item: Any) -> Any:
    if isinstance(item, list):
        return [without_digests(each) for each in item]
    if isinstance(item, dict):
        return {key: without_digests(each) for key, each in item.items()}
    return PLACEHOLDER.sub(SCRUBBED, item) if isinstance(item, str) else item


def _is_short(item: Any) -> bool:
    return not isinstance(item, dict) and len(str(item)) <= 60 and "\n" not in str(item)
