"""Durations, wherever people write them: in annotations, flags, the receivers file and the web page."""

import re
from datetime import timedelta

import durationpy

_WORDS = {
    **{unit: unit for unit in ("ns", "us", "µs", "μs", "ms", "s", "m", "h", "d", "w")},
    **dict.fromkeys(("sec", "secs", "second", "seconds"), "s"),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), "m"),
    **dict.fromkeys(("hr", "hrs", "hour", "hours"), "h"),
    **dict.fromkeys(("day", "days"), "d"),
    **dict.fromkeys(("wk", "week", "weeks"), "w"),
}
_UNIT = re.compile(r" ?([a-zA-Zµμ]+)(?:,? and |, | )?")
_LONGEST_TEXT = 100
_LONGEST = timedelta(seconds=2**63 // 10**9)
"""Go's limit."""
_EXPECTED = "expected a duration with its unit, such as 30s, 5m or 1h30m"


class UnclearDuration(ValueError):
    """It has the form of a duration, but two meanings."""


def parse_duration(text: str, *, need_unit: bool = False) -> timedelta:
    """Reads Go's forms, such as `1h30m`, and also days, weeks, spaces and words, as in `2 days 3h`.

    A bare number is seconds in KubeRay's annotations. Elsewhere it could be anything, which `need_unit` says.
    No error quotes the text, which may be a misplaced secret.
    """
    text = " ".join(text.split())
    if len(text) > _LONGEST_TEXT or any(each.isdigit() and not each.isascii() for each in text):
        raise ValueError(_EXPECTED)
    if not need_unit and re.fullmatch(r"[-+]?\d+", text):
        text += "s"
    try:
        found = durationpy.from_str(_UNIT.sub(_unit, text))
    except durationpy.DurationError:
        raise ValueError(_EXPECTED) from None
    if abs(found) > _LONGEST:
        raise ValueError("expected a duration of at most 292 years")
    return found


def _unit(word: re.Match[str]) -> str:
    if word[1] == "M":
        raise UnclearDuration("M could mean minutes or months; write a duration such as 5m or 30d")
    if (unit := _WORDS.get(word[1].lower())) is None:
        raise ValueError(_EXPECTED)
    return unit
