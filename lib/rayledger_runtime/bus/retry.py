"""Asking NATS for something that a service cannot go on without."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from rayledger_runtime.bus.connection import BUS_ERRORS, Bus
from rayledger_runtime.errors import describe

log = structlog.get_logger()

T = TypeVar("T")

RETRY_SECONDS = 1


async def until_answered(bus: Bus, task: str, ask: Callable[[], Awaitable[T]]) -> T:
    """Asks again however long NATS is away. `task` completes "cannot …" in the log."""
    said = None
    while True:
        try:
            bus.require_connection()
            return await ask()
        except BUS_ERRORS as error:
            if describe(error) != said:
                said = describe(error)
                log.warning(f"cannot {task}; trying again", error=said)
        await asyncio.sleep(RETRY_SECONDS)
