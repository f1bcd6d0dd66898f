"""Reads nested fields of JSON that may have any shape, as a CRD that keeps unknown fields allows.

A null, or a value of the wrong type, reads as absent. Reporting it is the job of validation.
"""

from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from typing import Any, Self, TypeVar

from rayledger_core.kube.timestamps import parse_time
from rayledger_proto.base import Json

T = TypeVar("T")


def at(value: object, *path: str) -> Any:
    """What lies at a path of keys, or None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def mapping(value: object, *path: str) -> Json:
    found = at(value, *path)
    return found if isinstance(found, dict) else {}


def sequence(value: object, *path: str) -> list[Any]:
    found = at(value, *path)
    return found if isinstance(found, list) else []


def string(value: object, *path: str, default: str = "") -> str:
    found = at(value, *path)
    return found if found and isinstance(found, str) else default


def strings(value: object, *path: str) -> dict[str, str]:
    """A new map of the string entries at a path."""
    return {key: item for key, item in mapping(value, *path).items() if isinstance(key, str) and isinstance(item, str)}


def integer(value: object, *path: str, default: int = 0) -> int:
    found = at(value, *path)
    return found if type(found) is int else default


def optional_integer(value: object, *path: str) -> int | None:
    found = at(value, *path)
    return found if type(found) is int else None


def boolean(value: object, *path: str) -> bool:
    return at(value, *path) is True


def timestamp(value: object, *path: str) -> datetime | None:
    return parse_time(at(value, *path))


def annotation(obj: Json, key: str) -> str:
    return string(obj, "metadata", "annotations", key)


def env(container: Json) -> dict[str, Json]:
    """A container's variables by name. The last of a name wins, as in Kubernetes."""
    return {string(entry, "name"): entry for entry in sequence(container, "env") if isinstance(entry, dict)}


def only(fields: Json, *names: str) -> Json:
    """Those of the named fields that are present."""
    return {name: fields[name] for name in names if name in fields}


def copied(value: Any) -> Any:
    """A deep copy in plain dicts and lists, without the fields that are null."""
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [copied(item) for item in value]
    return value


class TypedJson(dict[str, Any]):
    """A JSON object whose known fields are also typed attributes, each parsed on first use.

    It is still the JSON itself, so it can be compared, diffed and passed on with its unknown fields. Never modify one.
    """

    @classmethod
    def at(cls, value: object, *path: str) -> Self:
        return cls(mapping(value, *path))

    @classmethod
    def list_at(cls, value: object, *path: str) -> list[Self]:
        return [cls(item) for item in sequence(value, *path) if isinstance(item, dict)]

    @classmethod
    def map_at(cls, value: object, *path: str) -> dict[str, Self]:
        return {name: cls.at(item) for name, item in mapping(value, *path).items()}


def field(read: Callable[..., T], *path: str, **options: object) -> cached_property[T]:
    """Declares an attribute of a `TypedJson`: what one of the readers above finds at a path."""
    return cached_property(lambda self: read(self, *path, **options))
