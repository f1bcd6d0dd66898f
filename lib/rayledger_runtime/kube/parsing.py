"""Parses the API server's JSON, which may be nested deeper than orjson allows."""

import re
from typing import Any

import orjson

MAX_DEPTH = 200
"""Deeper values become null. The watcher refuses an object at a far smaller depth, and reports that."""
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[\[\]{}]')


def loads(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return orjson.loads(_shallow(data))


def _shallow(data: bytes) -> bytes:
    pieces, depth, start = [], 0, 0
    for token in _TOKEN.finditer(data):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == MAX_DEPTH:
                pieces += [data[start : token.start()], b"null"]
        elif token[0] in (b"]", b"}"):
            if depth == MAX_DEPTH:
                start = token.end()
            depth -= 1
    return b"".join([*pieces, data[start:]])
