"""Parses the API server's JSON, which may be nested deeper than orjson allows."""

import re
from typing import Any

import orjson

DEEPEST = 200
"""What lies deeper becomes null. The watcher refuses an object long before that, and says why on that object."""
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
            if depth == DEEPEST:
                pieces += [data[start : token.start()], b"null"]
        elif token[0] in (b"]", b"}"):
            if depth == DEEPEST:
                start = token.end()
            depth -= 1
    return b"".join([*pieces, data[start:]])
