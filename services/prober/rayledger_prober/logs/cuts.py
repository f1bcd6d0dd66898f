"""Chooses where a log may be cut into chunks. Each is masked by itself, and half of a secret would not be found."""

import re
from collections.abc import Iterator

from rayledger_prober.masker import Masker

CHUNK_BYTES = 128 << 10
CONTEXT_BYTES = 8 << 10
"""How far a cut looks to each side."""
STEP_BYTES = 1 << 10

_KEY_BEGINS = re.compile(rb"-----BEGIN [A-Z ]{0,30}PRIVATE KEY")
_REWRITTEN_LINE = re.compile(r"\r+\n?")


def masked(raw: bytes, masker: Masker) -> str:
    """Each state of a progress bar becomes a line."""
    return masker.whole(_REWRITTEN_LINE.sub("\n", raw.decode(errors="replace")))


def settled_length(raw: bytes, masker: Masker) -> int:
    """How much of a growing log can be saved now: its whole lines, up to any secret that the next may complete."""
    end = _line_start(raw, len(raw), CHUNK_BYTES)
    if end is None:
        return safe_cut(raw, len(raw) - CONTEXT_BYTES, masker)
    recent = max(0, end - CONTEXT_BYTES)
    unfinished = [
        key.start() for key in _KEY_BEGINS.finditer(raw, recent, end) if b"-----END" not in raw[key.end() : end]
    ]
    for value in map(str.encode, masker.values_of_several_lines()):
        begun = (value[: found.end()] for found in re.finditer(rb"\n(?=.)", value[:CONTEXT_BYTES], re.DOTALL))
        unfinished += [end - len(each) for each in begun if each.strip() and raw.endswith(each, 0, end)]
    if not unfinished:
        return end
    return safe_cut(raw, min(unfinished), masker)


def stretches(raw: bytes, masker: Masker) -> Iterator[tuple[int, int]]:
    """The offsets of chunks that cover `raw`."""
    start = 0
    while start < len(raw):
        end = len(raw) if len(raw) - start <= CHUNK_BYTES else safe_cut(raw, start + CHUNK_BYTES, masker)
        yield start, end
        start = end


def safe_cut(raw: bytes, wanted: int, masker: Masker) -> int:
    """An offset at or a little before `wanted`, between lines if it can be, at which no secret is cut in two."""
    places = [max(0, wanted - back) for back in range(0, 2 * CONTEXT_BYTES + 1, STEP_BYTES)]
    lines = [start for at in places if (start := _line_start(raw, at, CONTEXT_BYTES)) is not None]
    cuts = [*lines, *(_character_start(raw, at) for at in places)]
    return next((cut for cut in dict.fromkeys(cuts) if _is_safe(raw, cut, masker)), cuts[0])


def _is_safe(raw: bytes, cut: int, masker: Masker) -> bool:
    before, after = raw[max(0, cut - CONTEXT_BYTES) : cut], raw[cut : cut + CONTEXT_BYTES]
    return masked(before, masker) + masked(after, masker) == masked(before + after, masker)


def _character_start(raw: bytes, at: int) -> int:
    return next((each for each in range(at, max(-1, at - 4), -1) if each >= len(raw) or raw[each] & 0xC0 != 0x80), at)


def _line_start(raw: bytes, at: int, within: int) -> int | None:
    """A carriage return ends a line only if it is known that no line feed follows."""
    earliest = max(0, at - within)
    found = max(raw.rfind(b"\n", earliest, at), raw.rfind(b"\r", earliest, max(0, at - 1)))
    return found + 1 if found >= 0 or not earliest else None
