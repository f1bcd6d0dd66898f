"""Keeps what was folded from the ledger between requests, so that a live page reads only what is new."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import Generic, TypeVar

from rayledger_proto.base import Position
from rayledger_query.ledger import Head

T = TypeVar("T")

# Pruning and a restored backup do not show in new events, so little is trusted for long.
LIFE_SECONDS = 300


@dataclass
class _Slot(Generic[T]):
    value: T
    made: float = field(default_factory=monotonic)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    damaged: set[Position] = field(default_factory=set)


class ProjectionCache(Generic[T]):
    def __init__(self, most: int, seconds: float = LIFE_SECONDS) -> None:
        self._seconds = seconds
        self._most = most
        self._slots: OrderedDict[Hashable, _Slot[T]] = OrderedDict()

    @asynccontextmanager
    async def use(self, head: Head, damaged: set[Position], make: Callable[[], T], name: str = "") -> AsyncIterator[T]:
        """Callers share a value only if they may see the same, which their `head` says.

        `damaged` is the caller's set of rows that could not be read. The value's own are added to it.
        """
        kinds = None if head.kinds is None else tuple(sorted(head.kinds.items()))
        key = (head.namespaces, head.log_namespaces, kinds, name)
        for old in [old for old, slot in self._slots.items() if monotonic() - slot.made > self._seconds]:
            del self._slots[old]
        if key not in self._slots:
            self._slots[key] = _Slot(make())
        self._slots.move_to_end(key)
        slot = self._slots[key]
        if len(self._slots) > self._most:
            self._slots.popitem(last=False)
        async with slot.lock:
            before = set(damaged)
            yield slot.value
            slot.damaged |= damaged - before
            damaged |= slot.damaged
