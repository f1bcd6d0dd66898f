"""Finds the values of env vars that are set inside a command. Like the other searches, these are linear."""

import re
from collections.abc import Iterator

from rayledger_core.masking.names import is_harmless
from rayledger_core.masking.patterns import Span

_ASSIGNMENT = re.compile(
    r"""(?:(?<![^\s;&|("'`])(?:--env=|-e)?[A-Z_][A-Z0-9_]*+|\b(?:export|env) {1,8}[A-Za-z_]\w*+)=(?!=)"""
)
_WORD = re.compile(r"""(?:[^\s"'\\;&|]|\\.|"(?:[^"\\]|\\.)*+"|'[^']*+')*+""", re.DOTALL)
_QUOTED = re.compile(r"""(["'])(.*)\1""", re.DOTALL)
_TO_QUOTE = {quote: re.compile(rf"(?:[^{quote}\\]|\\.)*+", re.DOTALL) for quote in "\"'"}
_UP_TO_A_SPACE = re.compile(r"""[^\s;&|]*+""")
_ENV_VARS = re.compile(r"""env_vars(?P<quote>\\{0,7}["'])\s{0,8}:\s{0,8}\{""")
_ENTRY = re.compile(
    r"""\s{0,80}\\{0,7}["'][^"'\\]{1,256}+\\{0,7}["']\s{0,8}:\s{0,8}(?:(?P<quote>\\{0,7}["'])|(?P<bare>[^,}]*+),?)"""
)


def variable_spans(text: str) -> list[Span]:
    """Of `NAME=value`, and of the `env_vars` of a runtime environment that is written out as JSON or Python."""
    spans = [*_assignments(text)] if "=" in text else []
    if "env_vars" in text:
        spans += _env_vars(text)
    return [(start, end) for start, end in spans if not is_harmless(text[start:end])]


def _assignments(text: str) -> Iterator[Span]:
    at = 0
    while found := _ASSIGNMENT.search(text, at):
        start, before = found.end(), text[max(0, found.start() - 5) : found.start()]
        at = _end(_WORD, text, start, len(text))
        if quoted := _QUOTED.fullmatch(text, start, at):
            yield quoted.span(2)
            continue
        if to_quote := _TO_QUOTE.get(before[-1:]):
            # The quote before the name holds either a shell's script or this one variable.
            at = _end(to_quote, text, start, at if before[:-1].endswith("c ") else len(text))
        elif at == start:
            at = _end(_UP_TO_A_SPACE, text, start, len(text))
        yield start, at


def _end(pattern: re.Pattern[str], text: str, start: int, limit: int) -> int:
    found = pattern.match(text, start, limit)
    return found.end() if found else start


def _env_vars(text: str) -> Iterator[Span]:
    at = 0
    while mapping := _ENV_VARS.search(text, at):
        at = mapping.end()
        while entry := _ENTRY.match(text, at):
            if entry["quote"] is None:
                at = entry.end()
                yield entry.span("bare")
                continue
            # A quote within the value has more backslashes before it than the one that opened it.
            closing = re.compile(rf"(?<!\\){re.escape(entry['quote'])}\s{{0,80}}(?:,|(?=\}}))").search(
                text, entry.end()
            )
            yield entry.end(), closing.start() if closing else len(text)
            at = closing.end() if closing else len(text)
