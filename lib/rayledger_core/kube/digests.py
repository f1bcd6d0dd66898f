"""Short digests of JSON values."""

import hashlib
import re
from typing import Any

import orjson

_DIGEST_NAME = re.compile(r"(?:checksum|hash(?!icorp)|digest|fingerprint|md5|sha-?(?:1|256|512))", re.IGNORECASE)
_DIGEST_VALUE = re.compile(r"(?:\w{3,8}:)?[0-9a-fA-F]{32,128}")


def digest(value: Any) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def holds_digest(name: str, value: object) -> bool:
    """Whether this annotation or label is another program's digest, which may be of a spec or a Secret."""
    return isinstance(value, str) and bool(_DIGEST_NAME.search(name) or _DIGEST_VALUE.fullmatch(value))
