"""Pull requests to a JetStream consumer, one batch at a time."""

import asyncio
import time
from contextlib import suppress

import orjson
from nats.aio.msg import Msg
from nats.js import api

from rayledger_runtime.bus.connection import Bus

BATCH = 500
PULL_SECONDS: float = 2
LATE_SECONDS = 0.1
EXPIRED = "408"


class PullConsumer:
    """Each pull has its own reply subject, so that a late expiry is not mistaken for that of the next pull."""

    def __init__(self, bus: Bus, consumer: str, inbox: str, arrived: asyncio.Queue[Msg | None]) -> None:
        self.wanted = 0
        """How many more messages the open pull asks for."""
        self._client, self._inbox, self._arrived = bus.client, inbox, arrived
        self._subject = f"$JS.API.CONSUMER.MSG.NEXT.{bus.subjects.stream}.{consumer}"
        self._count, self._expires_at = 0, 0.0

    @property
    def _reply(self) -> str:
        return f"{self._inbox}.{self._count}"

    async def keep_one_open(self) -> None:
        if self.wanted <= 0:
            self.wanted, self._count, self._expires_at = BATCH, self._count + 1, time.monotonic() + PULL_SECONDS
            request = orjson.dumps({"batch": BATCH, "expires": int(PULL_SECONDS * 10**9)})
            await self._client.publish(self._subject, request, reply=self._reply)

    async def next(self) -> list[Msg | None]:
        """Waits for a message, then returns all that arrived. Raises TimeoutError after two unanswered pulls."""
        with suppress(TimeoutError):
            return await self._answer(LATE_SECONDS)
        # NATS 2.9.10 sends no expiry status for a pull that expires just as a message comes for it.
        self.wanted = 0
        return await self._answer(1)

    async def _answer(self, grace_seconds: float) -> list[Msg | None]:
        await self.keep_one_open()
        async with asyncio.timeout(max(self._expires_at - time.monotonic(), 0) + grace_seconds):
            first = await self._arrived.get()
        return [first, *(self._arrived.get_nowait() for _ in range(self._arrived.qsize()))]

    def take_status(self, message: Msg) -> bool:
        """Handles a status message. Returns False unless it only says that a pull has expired."""
        if message.subject == self._reply:
            self.wanted = 0
        return (message.headers or {}).get(api.Header.STATUS) == EXPIRED
