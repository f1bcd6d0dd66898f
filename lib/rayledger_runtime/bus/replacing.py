"""Replacing a stream that has lost its tail.

NATS acknowledges before it syncs, so a power cut can take the newest messages, and their positions would be given
twice. Any reader may be the one to notice, but only the stream's owner may delete it. The others ask.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NoReturn

import structlog
from nats.aio.msg import Msg

from rayledger_runtime.bus.connection import BUS_ERRORS, STREAM_OWNER, Bus

log = structlog.get_logger()

ASK_SECONDS = 0.5


async def replace_stream(bus: Bus, created: int) -> NoReturn:
    """Raises ConnectionError once the stream that was made at that time is gone."""
    if bus.service == STREAM_OWNER:
        if (await bus.stream()).created == created:
            log.warning("the stream lost its newest messages; starting a new one")
            await bus.jetstream.delete_stream(bus.subjects.stream)
    else:
        log.warning(f"the stream lost its newest messages; waiting for the {STREAM_OWNER} to start a new one")
        await _ask_until_replaced(bus, created)
    raise ConnectionError("the stream was replaced")


async def _ask_until_replaced(bus: Bus, created: int) -> None:
    """Also through an outage of NATS, after which new messages could hide the loss."""
    while True:
        with suppress(*BUS_ERRORS):
            bus.require_connection()
            if (await bus.stream()).created != created:
                return
            await bus.client.publish(bus.subjects.new_stream_request, str(created).encode())
        await asyncio.sleep(ASK_SECONDS)


@asynccontextmanager
async def taking_requests(bus: Bus) -> AsyncIterator[set[int]]:
    """Holds the stream that a reader last asked to have replaced. It stays empty for all but the owner."""
    requested: set[int] = set()
    if bus.service != STREAM_OWNER:
        yield requested
        return

    async def take(message: Msg) -> None:
        requested.clear()
        with suppress(ValueError):
            requested.add(int(message.data))

    subscription = await bus.client.subscribe(bus.subjects.new_stream_request, cb=take)
    try:
        yield requested
    finally:
        with suppress(*BUS_ERRORS):
            await subscription.unsubscribe()
