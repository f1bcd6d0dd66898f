"""Reads a log file of a Ray node through the dashboard, keeping a bounded part of it in memory.

Ray serves a file whole, or its last lines, and never from an offset. Its routes that follow a file are not used: they
hold one of the dashboard's hundred places for requests until the file is next written to, which may be never.
"""

import re
import time
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlencode

from rayledger_prober.dashboard import DashboardClient
from rayledger_prober.transport import NoAnswer

ROUTE = "/api/v0/logs/file"
BLOCK_BYTES = 1 << 16
PLAIN_SINCE = (2, 41)
ERROR_IN_PLAIN_TEXT = b"[get_logs] Fetch log error"
MAX_SCANNED_BYTES = 64 << 20
SCAN_SECONDS = 5.0
READ_SECONDS = 20.0


class RayFile(NamedTuple):
    node_id: str
    name: str
    ray_version: str


class FileWindow:
    """Takes a file piece by piece, and keeps the bytes from `start` to `stop` and the last `tail_bytes`."""

    def __init__(self, start: int, stop: int, tail_bytes: int) -> None:
        self.start, self._stop, self._tail_bytes = start, stop, tail_bytes
        self.size = 0
        self.whole = True
        """False if the file was too long to read to its end."""
        self.front = bytearray()
        self.tail = bytearray()
        """What follows `front`, or else the end of that."""
        self._deadline = time.monotonic() + SCAN_SECONDS

    def add(self, piece: bytes) -> bool:
        """Returns whether to go on."""
        at, self.size = self.size, self.size + len(piece)
        self.front += piece[max(0, self.start - at) : max(0, self._stop - at)]
        self.tail += piece[max(0, max(self.start, self._stop) - at) :]
        del self.tail[: max(0, len(self.tail) - self._tail_bytes)]
        self.whole = self.size <= self._stop or (self.size <= MAX_SCANNED_BYTES and time.monotonic() < self._deadline)
        return self.whole


class _Blocks:
    """Ray answers 200 before it knows whether it can read the file, and then sends an error in place of a block.

    Before 2.41 it also puts a 1 before each block, and a 0 before an error.
    """

    def __init__(self, take: Callable[[bytes], bool], *, framed: bool) -> None:
        self._take, self._framed = take, framed
        self._pending = bytearray()
        self._wanted = True
        self.failed = False

    def add(self, piece: bytes) -> bool:
        self._pending += piece
        while self._wanted and len(self._pending) >= BLOCK_BYTES + self._framed:
            self.flush()
        return self._wanted

    def flush(self) -> None:
        block = bytes(self._pending[: BLOCK_BYTES + self._framed])
        del self._pending[: len(block)]
        if block and self._wanted:
            self.failed = not block.startswith(b"1") if self._framed else block.startswith(ERROR_IN_PLAIN_TEXT)
            self._wanted = not self.failed and self._take(block[self._framed :])


def _is_framed(ray_version: str) -> bool:
    return () < tuple(map(int, re.findall(r"\d{1,6}", ray_version)[:2])) < PLAIN_SINCE


def end_of(reply: bytes, ray_version: str, max_bytes: int) -> bytes | None:
    """The last whole lines in a reply that was read at once. None if Ray sent an error."""
    window = FileWindow(0, 0, max_bytes)
    blocks = _Blocks(window.add, framed=_is_framed(ray_version))
    blocks.add(reply)
    blocks.flush()
    # Half of a line could hold half of a secret, which masking would not know.
    lines = window.tail if window.size <= max_bytes else window.tail.partition(b"\n")[2]
    return None if blocks.failed else bytes(lines)


async def read_file(head: DashboardClient, file: RayFile, window: FileWindow, lines: int = -1) -> FileWindow:
    """Fills the window with the file, or with that many of its last lines. Raises NoAnswer."""
    blocks = _Blocks(window.add, framed=(framed := _is_framed(file.ray_version)))
    query = {"node_id": file.node_id, "filename": file.name, "lines": lines} | ({} if framed else {"format": "text"})
    status = await head.stream(f"{ROUTE}?{urlencode(query)}", blocks.add, READ_SECONDS)
    blocks.flush()
    if status != 200 or blocks.failed:
        raise NoAnswer("error", "Ray could not read the file from its node")
    return window
