"""Which Secrets a workload can read, and since when it has had their values."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

_NAMED_BY = {
    "secretKeyRef": ("name",),
    "secretRef": ("name",),
    "secret": ("secretName", "name"),
    "authOptions": ("secretName",),
}
_DEEPEST = 20


class SecretUse(NamedTuple):
    """The Secrets of one pod or Ray object."""

    secrets: dict[str, bool]
    """By name, whether a container cannot start without it."""
    started: datetime | None = None
    """When its first container started. None for a template, and for a pod that has not run."""


def referenced_secrets(spec: Any) -> dict[str, bool]:
    """Those of `secretKeyRef`, `envFrom`, and secret and projected volumes, in any container or template of a spec."""
    found: dict[str, bool] = {}
    level = [spec]
    for _ in range(_DEEPEST):
        below: list[Any] = []
        for value in level:
            if isinstance(value, list):
                below += value
            elif isinstance(value, dict):
                for field in _NAMED_BY.keys() & value.keys():
                    _note(found, value[field], _NAMED_BY[field])
                below += value.values()
        if not (level := [each for each in below if isinstance(each, dict | list)]):
            break
    return found


def _note(found: dict[str, bool], reference: Any, fields: tuple[str, ...]) -> None:
    for field in fields if isinstance(reference, dict) else ():
        if (name := reference.get(field)) and isinstance(name, str):
            found[name] = found.get(name, False) or reference.get("optional") is not True


def needed_secrets(uses: Iterable[SecretUse]) -> dict[str, tuple[datetime | None, bool]]:
    """By name: since when a container may have had its values, and whether one is sure to have had them."""
    uses = list(uses)
    starts: dict[str, datetime] = {}
    required: set[str] = set()
    for secrets, started in uses:
        for name, needed in secrets.items() if started else ():
            starts[name] = min(filter(None, (starts.get(name), started)))
            required.update([name] if needed else ())
    # A pod that is gone may have had those that only a template names.
    first = min(filter(None, (use.started for use in uses)), default=None)
    return {name: (starts.get(name, first), name in required) for use in uses for name in use.secrets}
