"""Short digests of JSON values."""

import hashlib
from typing import Any

import orjson


def digest(value: Any) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]
