"""Takes secrets out of free text: commands, messages and log tails."""

import base64
import html
import json
import shlex
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from urllib.parse import quote, quote_plus, unquote

from rayledger_core.masking.commands import variable_spans
from rayledger_core.masking.names import PLACEHOLDER
from rayledger_core.masking.patterns import Span, secret_spans

SCRUBBED = "[masked]"
SHORTEST_KNOWN = 6
"""Shorter values turn up in ordinary words, where hiding them would garble the text and give them away."""
_SHORTEST_KNOWN_LINE = 16
_LONGEST_ENCODED = 8192
_PASSES = 4
_LONGEST_CACHED = 2000

Hide = Callable[[str], str]


def scrub(text: str, known: Collection[str] = ()) -> str:
    """`text` without what looks like a secret, and without the `known` values."""
    return redact(text, lambda _: SCRUBBED, spellings(known))


def scrub_command(text: str) -> str:
    """A command without what looks like a secret, and without the values of the env vars that it sets."""
    return redact(text, lambda _: SCRUBBED, command=True)


def redact(text: str, hide: Hide, spelled: Collection[str] = (), *, command: bool = False) -> str:
    if not spelled and len(text) <= _LONGEST_CACHED and _is_clean(text, command):
        return text
    # A replacement can change how its neighbours read. Going on until nothing is found makes this idempotent.
    for _ in range(_PASSES):
        spans = _spans(text, command)
        spans.extend(span for value in spelled for span in _occurrences(text, value))
        changed = _replace(text, spans, hide) if spans else text
        if changed == text:
            return text
        text = changed
    return hide(text)


@lru_cache(maxsize=4096)
def _is_clean(text: str, command: bool) -> bool:
    """Cached, because every version of every pod repeats much the same words."""
    return not _spans(text, command)


def _spans(text: str, command: bool) -> list[Span]:
    return secret_spans(text) + (variable_spans(text) if command else [])


def spellings(known: Collection[str], *, shortest: int = SHORTEST_KNOWN) -> set[str]:
    """The ways in which programs print these values."""
    spelled = (
        _cached_spell(value) if len(value) <= _LONGEST_CACHED else _spell(value)
        for value in known
        if len(value) >= shortest
    )
    return {each for found in spelled for each in found if len(each) >= shortest}


def _spell(value: str) -> frozenset[str]:
    found = {value}
    if len(value) <= _LONGEST_ENCODED:
        found.update(each for each in _encoded(value.encode(errors="replace")) if len(each) >= SHORTEST_KNOWN)
    if not (value.isascii() and value.isalnum()):
        found.update(_escaped(value))
        found.update(line for line in map(str.strip, value.splitlines()) if len(line) >= _SHORTEST_KNOWN_LINE)
    return frozenset(found)


_cached_spell = lru_cache(maxsize=2048)(_spell)


def _encoded(data: bytes) -> Iterator[str]:
    yield from (data.hex(), data.hex().upper())
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(data).decode()
        # Within a longer text, as in `user:password`, only these characters do not depend on what is around it.
        for shift in range(3):
            yield encode(bytes(shift) + data).decode()[(0, 2, 3)[shift] : (shift + len(data)) * 4 // 3]


def _escaped(value: str) -> Iterator[str]:
    # The added quote makes repr escape single quotes, as it does in a longer string that has both kinds.
    quoted = (json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1], repr(value)[1:-1])
    for once in (*quoted, repr(value + '"')[1:-2]):
        yield from (once, json.dumps(once)[1:-1], repr(once)[1:-1])
    data = value.encode(errors="replace")
    yield from (value.strip(), repr(data)[2:-1], quote(data), quote(data, safe=""), quote_plus(data), unquote(value))
    yield from (html.escape(value), shlex.quote(value)[1:-1] if "'" in value else value)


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
