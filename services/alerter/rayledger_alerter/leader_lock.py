"""Lets one alerter deliver at a time, as during a rolling update. It has no Kubernetes rights, so no Lease."""

import asyncio
import uuid
from collections.abc import Callable
from contextlib import suppress

from nats.js.errors import APIError

from rayledger_alerter.key_value import MAX_BYTES, KeyValueStream
from rayledger_runtime.bus.connection import BUS_ERRORS, NO_ROOM
from rayledger_runtime.errors import UserError

KEY = "turn"
TICK_SECONDS = 0.5
PATIENCE = 8
"""Ticks without a renewal, after which the holder is taken for dead. No two clocks are compared."""


class LeaderLock:
    def __init__(self, shelf: KeyValueStream) -> None:
        self._shelf = shelf
        self._name = uuid.uuid4().hex.encode()

    async def take(self, on_waiting: Callable[[], None]) -> None:
        seen = unchanged = patience = 0
        while True:
            await self._make_shelf()
            try:
                holder, revision = await self._shelf.get(KEY)
                seen, unchanged = revision, unchanged + 1 if revision == seen else 0
                # If the key then vanishes, NATS was wiped, and only the holder still knows what has been sent.
                patience = PATIENCE if revision else patience
                free = holder in (b"nobody", self._name) or unchanged >= patience
                if free and await self._shelf.swap(KEY, self._name, revision):
                    return
                on_waiting()
            except BUS_ERRORS:
                unchanged = 0
            await asyncio.sleep(TICK_SECONDS)

    async def _make_shelf(self) -> None:
        try:
            await self._shelf.ensure()
        except APIError as error:
            if error.err_code == NO_ROOM:
                raise UserError(
                    f"JetStream has no room for the alerter's {MAX_BYTES >> 20} MB; raise its max_file_store"
                ) from None
        except BUS_ERRORS:
            pass

    async def keep(self, on_wipe: Callable[[], None]) -> None:
        """Returns when another has the turn. While NATS is away nobody can take it, so delivery goes on."""
        while True:
            await asyncio.sleep(TICK_SECONDS)
            with suppress(*BUS_ERRORS):
                if not await self.renew(on_wipe):
                    return

    async def renew(self, on_wipe: Callable[[], None]) -> bool:
        """False if another has the turn."""
        while True:
            holder, revision = await self._shelf.get(KEY)
            if not revision:
                await self._shelf.ensure()
                on_wipe()
            elif holder != self._name:
                return False
            if await self._shelf.swap(KEY, self._name, revision):
                return True

    async def release(self) -> None:
        holder, revision = await self._shelf.get(KEY)
        if holder == self._name:
            await self._shelf.swap(KEY, b"nobody", revision)
