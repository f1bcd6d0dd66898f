"""Lets only one alerter deliver at a time, as in a rolling update. It has no Kubernetes rights, so uses no Lease."""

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
EXPIRY_TICKS = 8
"""Ticks without a renewal after which the lock is free. Counting them avoids comparing two clocks."""


class LeaderLock:
    def __init__(self, key_values: KeyValueStream) -> None:
        self._key_values = key_values
        self._name = uuid.uuid4().hex.encode()

    async def acquire(self, on_waiting: Callable[[], None]) -> None:
        seen = unchanged = expiry_ticks = 0
        while True:
            await self._ensure_stream()
            try:
                holder, revision = await self._key_values.get(KEY)
                seen, unchanged = revision, unchanged + 1 if revision == seen else 0
                # If the key then vanishes, NATS was wiped, and only the holder still knows what has been sent.
                expiry_ticks = EXPIRY_TICKS if revision else expiry_ticks
                free = holder in (b"nobody", self._name) or unchanged >= expiry_ticks
                if free and await self._key_values.compare_and_swap(KEY, self._name, revision):
                    return
                on_waiting()
            except BUS_ERRORS:
                unchanged = 0
            await asyncio.sleep(TICK_SECONDS)

    async def _ensure_stream(self) -> None:
        try:
            await self._key_values.ensure()
        except APIError as error:
            if error.err_code == NO_ROOM:
                problem = f"JetStream has no room for the alerter's {MAX_BYTES >> 20} MB"
                raise UserError(problem, "raise its max_file_store") from None
        except BUS_ERRORS:
            pass

    async def hold(self, on_wipe: Callable[[], None]) -> None:
        """Renews the lock until another alerter has it. While NATS is down nobody can take it, so delivery goes on."""
        while True:
            await asyncio.sleep(TICK_SECONDS)
            with suppress(*BUS_ERRORS):
                if not await self.renew(on_wipe):
                    return

    async def renew(self, on_wipe: Callable[[], None]) -> bool:
        """Returns False if another alerter has the lock. Calls `on_wipe` if NATS has lost the state."""
        while True:
            holder, revision = await self._key_values.get(KEY)
            if not revision:
                await self._key_values.ensure()
                on_wipe()
            elif holder != self._name:
                return False
            if await self._key_values.compare_and_swap(KEY, self._name, revision):
                return True

    async def release(self) -> None:
        holder, revision = await self._key_values.get(KEY)
        if holder == self._name:
            await self._key_values.compare_and_swap(KEY, b"nobody", revision)
