"""JSON merge patch (RFC 7386), as the API server applies it."""

from typing import Any


def merge_patch(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    before = target if isinstance(target, dict) else {}
    after = before | {key: merge_patch(before.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in after.items() if value is not None}
