"""The page's only way to the ledger."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from operator import methodcaller
from typing import Protocol, TypeVar

from aiohttp import web

from rayledger_proto.base import Position
from rayledger_proto.envelope import Stored
from rayledger_proto.observations import SnapshotBegan, SnapshotEnded
from rayledger_query.freshness import Coverage
from rayledger_query.ledger import EventPage, EventQuery, Head, Ledger, ObjectPage, ObjectQuery, RecordedObject

T = TypeVar("T")

# The store may share its event loop with other services, which must get their turn during a long read.
EVENTS_A_TURN = 50


class Read(Protocol):
    def __call__(self, request: web.Request, work: Callable[[Ledger], T], /) -> Awaitable[T]:
        """Runs `work` on as much of the ledger as the request's sender may see."""


class RequestLedger:
    """As one request may see it. Hides the paging."""

    def __init__(self, read: Read, request: web.Request) -> None:
        self._read = read
        self._request = request
        self.damaged: set[Position] = set()
        """The rows that were left out of what this request read."""

    async def head(self) -> Head:
        return await self._read(self._request, lambda source: source.head())

    async def objects(self, query: ObjectQuery) -> list[RecordedObject]:
        found: list[RecordedObject] = []
        while True:
            page: ObjectPage = await self._read(self._request, methodcaller("objects", query))
            found += page.objects
            if page.next is None:
                return found
            query = query.model_copy(update={"after": page.next})

    async def events(self, query: EventQuery) -> AsyncIterator[Stored]:
        while True:
            page: EventPage = await self._read(self._request, methodcaller("events", query))
            self.damaged.update(page.damaged)
            for count, record in enumerate(page.events, 1):
                yield record.decode()
                if count % EVENTS_A_TURN == 0:
                    await asyncio.sleep(0)
            if page.next is None:
                return
            query = query.model_copy(update={"after": page.next})

    async def first(self, query: EventQuery) -> Stored | None:
        return await anext(self.events(query.model_copy(update={"limit": 1})), None)

    async def latest(self, query: EventQuery) -> Stored | None:
        return await self.first(query.model_copy(update={"order": "newest"}))

    async def coverage(self) -> Coverage:
        marks = (EventQuery(uid="", type=each.event_type) for each in (SnapshotBegan, SnapshotEnded))
        return Coverage.of(*[await self.latest(query) for query in marks])

    async def at(self, position: Position) -> Stored | None:
        stored = await self.first(EventQuery(first=position, last=position, kept=True))
        return stored if stored and stored.position == position else None
