"""Takes secrets out of free text: commands, messages and log tails."""

import json
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from urllib.parse import quote, quote_plus, unquote

from rayledger_core.masking.names import PLACEHOLDER
from rayledger_core.masking.patterns import Span, secret_spans

SCRUBBED = "[masked]"
SHORTEST_KNOWN = 6
"""Shorter values turn up in ordinary words, where hiding them would garble the text and give them away."""
_SHORTEST_KNOWN_LINE = 16
_PASSES = 4
_LONGEST_REMEMBERED = 2000

Hide = Callable[[str], str]


def scrub(text: str, known: Collection[str] = ()) -> str:
    """`text` without what looks like a secret, and without the `known` values."""
    return redact(text, lambda _: SCRUBBED, spellings(known))


def redact(text: str, hide: Hide, spelled: Collection[str] = ()) -> str:
    if not spelled and len(text) <= _LONGEST_REMEMBERED and _is_clean(text):
        return text
    # A replacement can change how its neighbours read. Going on until nothing is found makes this idempotent.
    for _ in range(_PASSES):
        spans = secret_spans(text)
        spans.extend(span for value in spelled for span in _occurrences(text, value))
        changed = _replace(text, spans, hide) if spans else text
        if changed == text:
            return text
        text = changed
    return hide(text)


@lru_cache(maxsize=4096)
def _is_clean(text: str) -> bool:
    """Every version of every pod repeats much the same words."""
    return not secret_spans(text)


def spellings(known: Collection[str]) -> set[str]:
    """The ways in which programs print these values."""
    found: set[str] = set()
    for value in known:
        if len(value) < SHORTEST_KNOWN:
            continue
        found.add(value)
        if not (value.isascii() and value.isalnum()):
            found.update(_escaped(value))
            found.update(line for line in map(str.strip, value.splitlines()) if len(line) >= _SHORTEST_KNOWN_LINE)
    return {value for value in found if len(value) >= SHORTEST_KNOWN}


def _escaped(value: str) -> Iterator[str]:
    # The added quote makes repr escape single quotes, as it does in a longer string that has both kinds.
    quoted = (json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1], repr(value)[1:-1])
    for once in (*quoted, repr(value + '"')[1:-2]):
        yield from (once, json.dumps(once)[1:-1], repr(once)[1:-1])
    data = value.encode(errors="replace")
    yield from (value.strip(), repr(data)[2:-1], quote(data), quote(data, safe=""), quote_plus(data), unquote(value))


def _occurrences(text: str, value: str) -> Iterator[Span]:
    at = text.find(value)
    while at >= 0:
        yield at, at + len(value)
        at = text.find(value, at + len(value))


def _replace(text: str, spans: list[Span], hide: Hide) -> str:
    """Placeholders join the spans, so that one is either kept or swallowed whole."""
    placeholders = {found.span() for found in PLACEHOLDER.finditer(text)}
    parts: list[str] = []
    at = 0
    for start, end in _merged([*spans, *placeholders]):
        if (start, end) not in placeholders:
            parts += text[at:start], hide(text[start:end])
            at = end
    return "".join(parts) + text[at:]


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
