"""Cuts a log down to the part worth keeping."""

import re

from rayledger_prober.masker import Masker, abridged

TAIL_LINES = 80
LINES_BEFORE_PANIC = 10
LINES_OF_PANIC = 30
LONGEST_LINE = 1000
LONGEST_TAIL = 16_000
# Scrubbed along with what is kept, so that a secret of several lines is recognised by its first.
CONTEXT_LINES = 100
LONGEST_RAW_LINE = 20_000
GAP = "[...]"

_PANIC = re.compile(r"(?:panic|fatal error): ")
_VARYING = re.compile(r"\b[0-9a-f-]{8,}\b|\d+")


def tail_of(lines: list[str], scrubber: Masker) -> str:
    """The end, or for a Go panic its beginning, since what follows is the stack of every goroutine."""
    at = next((at for at in reversed(range(len(lines))) if _PANIC.match(lines[at])), None)
    if at is None:
        return "\n".join(_last(_scrubbed(lines[-TAIL_LINES - CONTEXT_LINES :], scrubber)[-TAIL_LINES:], LONGEST_TAIL))
    before = _scrubbed(lines[max(0, at - CONTEXT_LINES) : at], scrubber)[-LINES_BEFORE_PANIC:]
    after = _scrubbed(lines[at : at + CONTEXT_LINES], scrubber)
    panic = _last(after[:LINES_OF_PANIC][::-1], LONGEST_TAIL // 2)[::-1]
    cut = [GAP] if len(lines) - at > len(panic) else []
    return "\n".join([*_last(before, LONGEST_TAIL // 2), *panic, *cut])


def _scrubbed(lines: list[str], scrubber: Masker) -> list[str]:
    text = scrubber.whole("\n".join(abridged(line, LONGEST_RAW_LINE) for line in lines))
    return [abridged(line, LONGEST_LINE) for line in text.splitlines()]


def _last(lines: list[str], room: int) -> list[str]:
    for count, line in enumerate(reversed(lines)):
        if (room := room - len(line) - 1) < 0:
            return lines[len(lines) - count :]
    return lines


def meaning(tail: str) -> frozenset[str]:
    """The kinds of line in a tail. A retry loop's times and counters do not add to them."""
    return frozenset(_VARYING.sub("#", line).strip() for line in tail.splitlines())
