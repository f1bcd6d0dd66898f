"""Reads single fields of Ray's replies, which may have any shape or size."""

from contextlib import suppress
from typing import Any

import orjson

from rayledger_core.kube import nested
from rayledger_proto.base import Json

MAX_NAME_LENGTH = 256
MAX_RESOURCES = 16


def json_object(text: str | bytes) -> Json | None:
    with suppress(orjson.JSONDecodeError):
        return value if isinstance(value := orjson.loads(text), dict) else None
    return None


def identifier(value: object, *path: str) -> str:
    """A status, an address or an id. Free text must go through a `Masker` instead."""
    return nested.string(value, *path)[:100]


def resource_amounts(resources: dict[Any, Any]) -> dict[str, float]:
    valid = {
        str(name)[:MAX_NAME_LENGTH]: n for name, n in resources.items() if type(n) in (int, float) and 0 < n < 1e30
    }
    return {name: float(valid[name]) for name in sorted(valid)[:MAX_RESOURCES]}


def state_api_rows(reply: Json) -> list[Any] | None:
    """The rows in a reply from Ray's state API, `/api/v0/...`."""
    rows = nested.at(reply, "data", "result", "result")
    return rows if isinstance(rows, list) else None
