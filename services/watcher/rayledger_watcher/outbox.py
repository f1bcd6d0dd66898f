"""The queue of payloads that wait to be published, in order."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from rayledger_proto.base import Payload
from rayledger_proto.observations import ObjectObserved

MAX_BACKLOG = 1000

Publish = Callable[[Sequence[Payload]], Awaitable[None]]


class Outbox:
    def __init__(self, publish: Publish) -> None:
        """`publish` may store one call's payloads in any order."""
        self._publish = publish
        self._queue: asyncio.Queue[Sequence[Payload] | Callable[[], None]] = asyncio.Queue()
        self._backlog = 0
        self._shrunk = asyncio.Event()

    def put(self, *payloads: Payload) -> None:
        """Listed objects are published as a batch. Others go one by one, since a retry would reorder a batch."""
        self._backlog += len(payloads)
        if listed := [each for each in payloads if is_listed(each)]:
            self._queue.put_nowait(listed)
        for each in payloads:
            if not is_listed(each):
                self._queue.put_nowait([each])

    def after_publishing(self, callback: Callable[[], None]) -> None:
        """Calls it once all that has been put so far is published."""
        self._queue.put_nowait(callback)

    async def wait_for_capacity(self) -> None:
        while self._backlog >= MAX_BACKLOG:
            self._shrunk.clear()
            await self._shrunk.wait()

    async def flush(self) -> None:
        published = asyncio.Event()
        self.after_publishing(published.set)
        await published.wait()

    async def run(self) -> None:
        while True:
            item = await self._queue.get()
            if callable(item):
                item()
            else:
                await self._publish(item)
                self._backlog -= len(item)
                self._shrunk.set()


def is_listed(payload: Payload) -> bool:
    return isinstance(payload, ObjectObserved) and payload.change == "listed"
