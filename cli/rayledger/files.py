"""Finds manifest files and reads their text."""

import sys
from collections.abc import Iterator
from pathlib import Path

from rayledger_runtime.files import UnreadableFile, read_text

MAX_BYTES = 32 * 1024 * 1024
STDIN = "-"
_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl")


def files_in(name: str) -> list[str]:
    """The manifest files in a folder, at any depth and except hidden ones. Any other name is returned as it is."""
    if not name:
        raise UnreadableFile("the file name is empty")
    try:
        if name == STDIN or not Path(name).is_dir():
            return [name]
        found = list(_walk(Path(name)))
    except OSError as error:
        raise UnreadableFile(error.strerror or "cannot be listed") from error
    if not found:
        raise UnreadableFile("this folder has no .yaml, .yml or .json files")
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
    if name != STDIN:
        return read_text(Path(name), MAX_BYTES)
    if sys.stdin is None:
        raise UnreadableFile("standard input is closed")
    return read_text(sys.stdin.buffer, MAX_BYTES)
