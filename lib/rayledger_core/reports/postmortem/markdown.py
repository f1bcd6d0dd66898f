"""Markdown in which what came from a cluster stays text: it opens no tag, link, image, heading or table cell."""

import re
from collections.abc import Iterable, Sequence

from rayledger_core.kube.text import COLOUR

# An underscore inside a word starts no emphasis, and names are easier to read and to copy without the backslash.
MARKUP = re.compile(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])")
# GitHub and its like make links and mentions of these even when they are escaped.
LINKED = re.compile(r"://|www\.|@|#\d|:[a-z_+-]+:", re.IGNORECASE)
BLOCK_START = re.compile(r"^(\d*)([-+=.):])")


def visible(raw: str) -> str:
    """Spells out control characters, and the marks that reorder text."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in raw)


def text(raw: object) -> str:
    words = visible(" ".join(COLOUR.sub("", str(raw)).split())).split(" ")
    escaped = " ".join(code(word) if LINKED.search(word) else MARKUP.sub(r"\\\g<0>", word) for word in words)
    return BLOCK_START.sub(r"\1\\\2", escaped)


def code(raw: object) -> str:
    # A table takes a bar for the end of its cell even inside a code span, so each bar stands outside.
    return "\\|".join(_span(part) if part else "" for part in visible(str(raw)).split("|"))


def _span(raw: str) -> str:
    ticks, gap = _ticks(raw, 1), " " if "`" in raw or raw.endswith("\\") else ""
    return f"{ticks}{gap}{raw}{gap}{ticks}"


def block(raw: str, language: str = "text") -> str:
    lines = [visible(line.expandtabs()).rstrip() for line in COLOUR.sub("", raw).strip("\n").split("\n")]
    fence = _ticks(raw, 3)
    return "\n".join([fence + language, *lines, fence])


def _ticks(raw: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", COLOUR.sub("", raw) + " " + raw))])


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Its cells must be Markdown already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def numbered(items: Iterable[str]) -> str:
    return "\n".join(f"{number}. {item}" for number, item in enumerate(items, 1))
