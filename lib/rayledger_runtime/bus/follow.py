"""Reading the stream in order, across restarts and wipes of NATS.

nats-py's ordered consumer silently skips messages after a stream is made anew, and its `fetch` waits for a full
batch. So this pulls from a throwaway consumer, and on any doubt makes another, having checked which stream it is.
"""

import asyncio
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import datetime

import orjson
import structlog
from nats.aio.msg import Msg
from nats.js import api

from rayledger_proto.base import Position
from rayledger_proto.envelope import Stored, decode
from rayledger_runtime.bus.connection import BUS_ERRORS, Bus
from rayledger_runtime.errors import describe

log = structlog.get_logger()

BATCH = 500
PULL_SECONDS = 2
PULL = orjson.dumps({"batch": BATCH, "expires": PULL_SECONDS * 10**9})
PULL_EXPIRED = "408"


@dataclass(frozen=True, slots=True)
class Delivery:
    position: Position
    raw: bytes
    time: datetime
    """When JetStream stored it."""
    pending: int
    """How many messages lay behind it."""

    def decode(self) -> Stored:
        return Stored(self.position, decode(self.raw, self.time))


async def follow(bus: Bus, after: Position | None) -> AsyncGenerator[list[Delivery]]:
    """Yields, for ever, batches of what comes after `after` (None: from the start), each as soon as it arrives.

    A batch is empty when the stream has been idle for a while. If messages were lost, the positions show it: the
    sequence jumps, or the stream is another.
    """
    while True:
        try:
            async with aclosing(_consume(bus, after)) as batches:
                async for batch in batches:
                    after = batch[-1].position if batch else after
                    yield batch
        except BUS_ERRORS as error:
            log.debug("lost the stream; reading it anew", error=describe(error))
        await asyncio.sleep(0.2)


async def _consume(bus: Bus, after: Position | None) -> AsyncGenerator[list[Delivery]]:
    created, name = await _make_consumer(bus, after)
    arrived: asyncio.Queue[Msg] = asyncio.Queue()
    inbox = bus.client.new_inbox()
    subscription = await bus.client.subscribe(inbox, cb=arrived.put, pending_bytes_limit=1 << 30)
    delivered = wanted = 0
    try:
        while True:
            if not wanted:
                await bus.client.publish(f"$JS.API.CONSUMER.MSG.NEXT.{bus.subjects.stream}.{name}", PULL, reply=inbox)
                wanted = BATCH
            async with asyncio.timeout(PULL_SECONDS + 1):
                messages = [await arrived.get()]
            messages += [arrived.get_nowait() for _ in range(arrived.qsize())]
            batch = []
            for message in messages:
                if not message.reply:
                    if (message.headers or {}).get(api.Header.STATUS) != PULL_EXPIRED:
                        return
                    wanted = 0
                    continue
                meta = message.metadata
                delivered, wanted = delivered + 1, wanted - 1
                if meta.sequence.consumer != delivered:
                    return
                position = Position(created, meta.sequence.stream)
                batch.append(Delivery(position, message.data, meta.timestamp, meta.num_pending))
            yield batch
    finally:
        with suppress(*BUS_ERRORS):
            await subscription.unsubscribe()


async def _make_consumer(bus: Bus, after: Position | None) -> tuple[int, str]:
    state = await bus.stream()
    start = after.sequence + 1 if after and after.stream == state.created else 1
    if start > state.last + 1:
        # NATS acknowledges before it syncs, so a power cut can take the tail, and the positions would be given twice.
        log.warning("the stream lost its newest messages; starting a new one")
        await bus.jetstream.delete_stream(bus.subjects.stream)
        raise ConnectionError("the stream was replaced")
    name = uuid.uuid4().hex
    config = api.ConsumerConfig(
        name=name,
        deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
        opt_start_seq=start,
        ack_policy=api.AckPolicy.NONE,
        inactive_threshold=30,
        mem_storage=True,
        num_replicas=1,
    )
    await bus.jetstream.add_consumer(bus.subjects.stream, config)
    if (await bus.stream()).created != state.created:
        raise ConnectionError("the stream was replaced")
    return state.created, name
