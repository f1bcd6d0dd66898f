"""Finds manifests' files and reads their text, however it was saved."""

import codecs
import re
import sys
from collections.abc import Iterator
from pathlib import Path

MAX_BYTES = 32 * 1024 * 1024
STDIN = "-"
_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl")
# UTF-32 comes first because its little-endian mark begins with that of UTF-16.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


class Unreadable(Exception):
    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line


def files_in(name: str) -> list[str]:
    """A folder's manifests at any depth, hidden ones aside. Anything else stands for itself."""
    if not name:
        raise Unreadable("the file name is empty")
    try:
        if name == STDIN or not Path(name).is_dir():
            return [name]
        found = list(_walk(Path(name)))
    except OSError as error:
        raise Unreadable(error.strerror or "cannot be listed") from error
    if not found:
        raise Unreadable("this folder has no .yaml, .yml or .json files")
    return found


def _walk(folder: Path) -> Iterator[str]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            # Links to folders can form a loop.
            if not path.is_symlink():
                yield from _walk_or_name(path)
        elif path.suffix.lower() in _SUFFIXES and not path.is_fifo():
            yield str(path)


def _walk_or_name(folder: Path) -> list[str]:
    """A folder that cannot be listed is passed on like a file, so that it is reported and the rest are read."""
    try:
        return list(_walk(folder))
    except OSError:
        return [str(folder)]


def text_of(name: str) -> str:
    return _decode(_bytes(name))


def _bytes(name: str) -> bytes:
    try:
        if name != STDIN:
            with Path(name).open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        elif sys.stdin is None:
            raise Unreadable("standard input is closed")
        else:
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
    except OSError as error:
        raise Unreadable(error.strerror or "cannot be read") from error
    if len(data) > MAX_BYTES:
        raise Unreadable(f"larger than {MAX_BYTES // 2**20} MiB; split it, for instance by namespace")
    return data


def _decode(data: bytes) -> str:
    # Like kubectl, which does not refuse a file over a Latin-1 letter in a comment.
    text = data.decode(_encoding(data), errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    # Files that were joined have a mark at each seam, and `copy` on Windows appends Ctrl-Z.
    return re.sub("(?m)^\ufeff+", "", text).rstrip("\x1a")


def _encoding(data: bytes) -> str:
    for marks, encoding in _MARKS:
        if data.startswith(marks):
            return encoding
    # Manifests are mostly ASCII, so in UTF-16 every other byte is zero.
    sample = data[:4096]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if abs(even - odd) > len(sample) // 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"
