"""Divides the clusters among several probers."""

import time
from functools import partial
from hashlib import sha256

from rayledger_runtime.bus import Bus

PEER_SILENT_AFTER = 5


class Shard:
    def __init__(self, index: int = 0, count: int = 1) -> None:
        self._index, self._count = index, count
        self._heard: dict[int, float] = {}

    def has(self, namespace: str, cluster: str) -> bool:
        """A cluster's jobs and logs go to the same shard, since masking a log needs the secrets of all of them."""
        digest = sha256(f"{namespace}/{cluster}".encode()).digest()
        return int.from_bytes(digest[:8]) % self._count == self._index

    async def listen(self, bus: Bus) -> None:
        for peer in range(1, self._count if self._index == 0 else 0):
            await bus.listen(bus.subjects.heartbeat(self._name(peer)), partial(self._hear, peer))

    def _hear(self, peer: int, _: str) -> None:
        self._heard[peer] = time.monotonic()

    def _name(self, index: int) -> str:
        return f"prober-{index}-of-{self._count}"

    @property
    def silent(self) -> list[int]:
        """The shards whose heartbeats are missing. Only shard 0 tracks the others."""
        since = time.monotonic() - PEER_SILENT_AFTER
        return [peer for peer in range(1, self._count) if self._index == 0 and self._heard.get(peer, since) <= since]

    async def send_heartbeat(self, bus: Bus) -> None:
        """Shard 0 sends the prober's heartbeat only while it hears all others, so that any failure stops it."""
        if not self.silent:
            await bus.send_heartbeat(self._name(self._index) if self._index else "")
