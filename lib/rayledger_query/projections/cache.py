"""Keeps projections between queries, separately for each set of permissions."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from cachetools import TTLCache

from rayledger_proto.base import Position
from rayledger_query.ledger import LedgerHead

T = TypeVar("T")


@dataclass
class _Slot(Generic[T]):
    projection: T
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    damaged: set[Position] = field(default_factory=set)


class ProjectionCache(Generic[T]):
    def __init__(self, size: int, seconds: float = 300) -> None:
        """Pruning and restoring a backup add no event, so a projection is built anew after `seconds`."""
        self._slots: TTLCache[Hashable, _Slot[T]] = TTLCache(size, seconds)

    @asynccontextmanager
    async def use(
        self, head: LedgerHead, damaged: set[Position], make: Callable[[], T], name: str = ""
    ) -> AsyncIterator[T]:
        """Callers share a projection only if their `head` shows the same permissions, and use it one at a time.

        `damaged` is the caller's set of unreadable rows. Those that the projection skipped earlier are added to it.
        """
        kinds = None if head.kinds is None else tuple(sorted(head.kinds.items()))
        key = (head.namespaces, head.log_namespaces, kinds, name)
        if (slot := self._slots.get(key)) is None:
            slot = self._slots[key] = _Slot(make())
        async with slot.lock:
            before = set(damaged)
            yield slot.projection
            slot.damaged |= damaged - before
            damaged |= slot.damaged
