"""Replaces a stream that has lost its newest messages.

NATS acknowledges before it syncs to disk, so a power cut can lose messages, whose positions would then be reused. Any
reader may notice that, but only the stream's owner may delete the stream. The others ask the owner to.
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
    """Has the stream with this creation time deleted, then raises ConnectionError so that the reader starts over."""
    if bus.service == STREAM_OWNER:
        if (await bus.stream()).created == created:
            log.warning("the stream lost its newest messages; starting a new one")
            await bus.jetstream.delete_stream(bus.subjects.stream)
    else:
        log.warning(f"the stream lost its newest messages; waiting for the {STREAM_OWNER} to start a new one")
        await _ask_until_replaced(bus, created)
    raise ConnectionError("the stream was replaced")


async def _ask_until_replaced(bus: Bus, created: int) -> None:
    """Keeps asking through a NATS outage, because new messages could hide the loss afterwards."""
    while True:
        with suppress(*BUS_ERRORS):
            bus.require_connection()
            if (await bus.stream()).created != created:
                return
            await bus.client.publish(bus.subjects.new_stream_request, str(created).encode())
        await asyncio.sleep(ASK_SECONDS)


@asynccontextmanager
async def taking_requests(bus: Bus) -> AsyncIterator[set[int]]:
    """Yields a set that holds the stream which a reader last asked to have replaced. Only the owner's is filled."""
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
