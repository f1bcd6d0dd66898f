"""Durations as annotations give them."""

import re
from datetime import timedelta

_DURATION_PART = re.compile(r"([0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18})(ns|us|µs|μs|ms|s|m|h)")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_LONGEST_SECONDS = 2**63 / 1e9


def parse_duration(text: str) -> timedelta:
    """Reads a Go duration, such as `1h30m`, or whole seconds."""
    signed = text.strip()
    body = signed[1:] if signed.startswith(("+", "-")) else signed
    parts = _DURATION_PART.findall(body := f"{body}s" if body.isdecimal() else body)
    if not parts or "".join(number + unit for number, unit in parts) != body:
        raise ValueError("not a duration, such as 90s or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if seconds > _LONGEST_SECONDS:
        raise ValueError("a duration of more than 292 years")
    return timedelta(seconds=-seconds if signed.startswith("-") else seconds)
