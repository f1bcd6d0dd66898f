"""Reads text files in whichever encoding an editor or shell saved them."""

import json
import logging
import re
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

# It warns of lost characters for an empty file. With Latin-1 as the last encoding, none is ever lost.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


class UnreadableFile(Exception):
    """A file cannot be read. The message gives the cause, but neither the file's name nor any of its content."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line


def read_text(source: Path | BinaryIO, max_bytes: int) -> str:
    """Reads UTF-8, UTF-16, UTF-32 and Windows-1252. Every line ends in a line feed."""
    # Imported here to keep start-up fast, since most commands read no file.
    from bs4.dammit import UnicodeDammit

    try:
        with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UnreadableFile(error.strerror or "cannot be read") from error
    if len(data) > max_bytes:
        raise UnreadableFile(f"larger than {max_bytes / 2**20:g} MiB")
    text = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "windows-1252", "latin-1"]).unicode_markup
    if text is None or "\0" in text:
        raise UnreadableFile("not text, or UTF-16 that is cut short; save it as UTF-8")
    # Concatenated files have a byte order mark at each join, and `copy` on Windows appends Ctrl-Z.
    return re.sub("(?m)^\ufeff+", "", re.sub("\r\n?", "\n", text)).rstrip("\x1a")
