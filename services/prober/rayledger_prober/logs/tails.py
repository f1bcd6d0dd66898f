"""Cuts a log down to the part worth keeping."""

import re

from rayledger_prober.masker import Masker, abridged

TAIL_LINES = 80
LINES_BEFORE_PANIC = 10
LINES_OF_PANIC = 30
MAX_LINE_LENGTH = 1000
MAX_TAIL_LENGTH = 16_000
# Masked together with the lines that are kept, so that a multi-line secret is recognised by its first line.
CONTEXT_LINES = 100
MAX_RAW_LINE_LENGTH = 20_000
GAP = "[...]"

_PANIC = re.compile(r"(?:panic|fatal error): ")
_VARYING = re.compile(r"\b[0-9a-f-]{8,}\b|\d+")


def tail_of(lines: list[str], masker: Masker) -> str:
    """The end, or for a Go panic its beginning, since what follows is the stack of every goroutine."""
    at = next((at for at in reversed(range(len(lines))) if _PANIC.match(lines[at])), None)
    if at is None:
        return "\n".join(_last(_scrubbed(lines[-TAIL_LINES - CONTEXT_LINES :], masker)[-TAIL_LINES:], MAX_TAIL_LENGTH))
    before = _scrubbed(lines[max(0, at - CONTEXT_LINES) : at], masker)[-LINES_BEFORE_PANIC:]
    after = _scrubbed(lines[at : at + CONTEXT_LINES], masker)
    panic = _last(after[:LINES_OF_PANIC][::-1], MAX_TAIL_LENGTH // 2)[::-1]
    cut = [GAP] if len(lines) - at > len(panic) else []
    return "\n".join([*_last(before, MAX_TAIL_LENGTH // 2), *panic, *cut])


def _scrubbed(lines: list[str], masker: Masker) -> list[str]:
    text = masker.whole("\n".join(abridged(line, MAX_RAW_LINE_LENGTH) for line in lines))
    return [abridged(line, MAX_LINE_LENGTH) for line in text.splitlines()]


def _last(lines: list[str], max_length: int) -> list[str]:
    for count, line in enumerate(reversed(lines)):
        if (max_length := max_length - len(line) - 1) < 0:
            return lines[len(lines) - count :]
    return lines


def line_patterns(tail: str) -> frozenset[str]:
    """The distinct lines without their numbers and ids, so that a retry loop's output does not count as new."""
    return frozenset(_VARYING.sub("#", line).strip() for line in tail.splitlines())
