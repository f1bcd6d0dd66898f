"""Finds the captures that earlier probers published, by their event ids."""

import structlog
from nats.js import api

from rayledger_proto.probes import ContainerCaptured
from rayledger_runtime.bus import Bus
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.errors import describe

log = structlog.get_logger()

PREFIX = "capture."
BATCH = 2000


async def published_ids(bus: Bus) -> set[str]:
    """Needed because JetStream drops a repeated id for only two minutes. A failure costs one duplicate of each."""
    ids: set[str] = set()
    try:
        consumer = await bus.add_ephemeral_consumer(
            filter_subject=bus.subjects.of(ContainerCaptured.topic, "*"), headers_only=True
        )
        left = consumer.num_pending or 0
        subscription = await bus.jetstream.pull_subscribe_bind(consumer.name, bus.subjects.stream)
        while left > 0:
            messages = await subscription.fetch(min(left, BATCH), timeout=5)
            left -= len(messages)
            seen = ((message.headers or {}).get(api.Header.MSG_ID, "") for message in messages)
            ids.update(id for id in seen if id.startswith(PREFIX))
        await subscription.unsubscribe()
    except BUS_ERRORS as error:
        log.warning("cannot tell which containers were captured before", error=describe(error))
    return ids
