"""Differences between two JSON values."""

import difflib
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

# The fields by which Kubernetes tells the items of a list apart.
ITEM_KEYS = ("name", "groupName", "type")


class Change(NamedTuple):
    """`old` is None for a field that was added, `new` for one that was removed."""

    path: str
    old: Any
    new: Any


def same(old: Any, new: Any) -> bool:
    """Far quicker than looking for changes. Python's own comparison takes 1 and True for the same."""
    return bool(old == new) and repr(old) == repr(new)


def changes(old: Any, new: Any, path: str = "") -> Iterator[Change]:
    """Paths read like `spec.workerGroupSpecs[gpu].replicas`: list items go by their names if they have any."""
    if same(old, new):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys(), key=str):
            yield from changes(old.get(key), new.get(key), f"{path}.{key}" if path else str(key))
    elif isinstance(old, list) and isinstance(new, list):
        yield from _list_changes(old, new, path)
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield Change(path, old, new)


def changed_paths(old: Any, new: Any) -> list[str]:
    return [change.path for change in changes(old, new)]


def _list_changes(old: list[Any], new: list[Any], path: str) -> Iterator[Change]:
    for key in ITEM_KEYS:
        before, after = _by_name(old, key), _by_name(new, key)
        if before is not None and after is not None:
            for name in before | after:
                yield from changes(before.get(name), after.get(name), f"{path}[{name}]")
            if [name for name in before if name in after] != [name for name in after if name in before]:
                yield Change(path, list(before), list(after))
            return
    if len(old) != len(new):
        yield Change(path, old, new)
        return
    for index, (was, is_now) in enumerate(zip(old, new, strict=True)):
        yield from changes(was, is_now, f"{path}[{index}]")


def _by_name(items: list[Any], key: str) -> dict[str, Any] | None:
    named = {item[key]: item for item in items if isinstance(item, dict) and isinstance(item.get(key), str)}
    return named if len(named) == len(items) else None


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    # Of the line breaks that YAML knows, only \n survives a block.
    style = '"' if any(mark in text for mark in "\x85\u2028\u2029") else "|" if "\n" in text else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _represent_text)
_Dumper.add_multi_representer(dict, _Dumper.represent_dict)


def as_yaml(value: Any) -> str:
    """Keys are sorted and multi-line text is a block, so that a small change makes a small diff."""
    return yaml.dump(value, Dumper=_Dumper, allow_unicode=True, width=1 << 20).removesuffix("...\n")


def unified(old: Any, new: Any, old_label: str, new_label: str) -> str:
    """A unified diff of the two as YAML; empty if they are the same."""
    lines = difflib.unified_diff(
        as_yaml(old).splitlines(), as_yaml(new).splitlines(), old_label, new_label, lineterm=""
    )
    return "\n".join(lines)
