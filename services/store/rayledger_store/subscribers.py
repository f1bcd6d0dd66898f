"""Keeps a durable consumer of incidents for each subscriber.

Whoever may create a consumer can read every topic, and have the server deliver to any subject. So the store
creates them, and subscribers need no such right.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from nats.js import api
from nats.js.errors import NotFoundError

from rayledger_proto.incidents import IncidentChanged
from rayledger_runtime.bus import Bus
from rayledger_runtime.bus.connection import BUS_ERRORS

CHECK_SECONDS = 5


async def keep_consumers(bus: Bus, names: Sequence[str]) -> None:
    """Runs until cancelled, since wiping a stream deletes its consumers too."""
    while True:
        for name in names:
            with suppress(*BUS_ERRORS):
                bus.require_connection()
                await _ensure(bus, name)
        await asyncio.sleep(CHECK_SECONDS)


async def _ensure(bus: Bus, name: str) -> None:
    try:
        await bus.jetstream.consumer_info(bus.subjects.stream, name)
    except NotFoundError:
        incidents = bus.subjects.of(IncidentChanged.topic, "*")
        config = api.ConsumerConfig(name=name, durable_name=name, filter_subject=incidents)
        await bus.jetstream.add_consumer(bus.subjects.stream, config)
