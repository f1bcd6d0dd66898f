"""Reading the stream in order, across restarts and wipes of NATS.

nats-py's ordered consumer silently skips messages after a stream is made anew, and its `fetch` waits for a full
batch. So this pulls from a throwaway consumer, and on any doubt makes another, having checked which stream it is.
"""

import asyncio
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

import structlog
from nats.aio.msg import Msg
from nats.js import api

from rayledger_proto.base import Position
from rayledger_proto.envelope import Event, Stored, decode
from rayledger_runtime.bus.connection import BUS_ERRORS, Bus
from rayledger_runtime.bus.pull_consumer import BATCH, PullConsumer
from rayledger_runtime.bus.replacing import replace_stream, taking_requests
from rayledger_runtime.errors import describe

log = structlog.get_logger()

SHARED_BYTES = 32_768

_decode_small: Callable[[bytes, datetime], Event] = decode


def share_decoded_events() -> None:
    """For services in one process, which read each event within a batch of each other and can then hold one copy.

    A service that runs alone would only be slowed by it.
    """
    global _decode_small
    _decode_small = lru_cache(maxsize=BATCH)(decode)


@dataclass(frozen=True, slots=True)
class Delivery:
    position: Position
    raw: bytes
    time: datetime
    """When JetStream stored it."""
    pending: int
    """How many messages lay behind it."""

    def decode(self) -> Stored:
        read = _decode_small if len(self.raw) <= SHARED_BYTES else decode
        return Stored(self.position, read(self.raw, self.time))


async def follow(
    bus: Bus, after: Position | None, time: datetime | None = None, *, topic: str | None = None, namespace: str = "*"
) -> AsyncGenerator[list[Delivery]]:
    """Yields, for ever, batches of what comes after `after` (None: from the start), each as soon as it arrives.

    A batch is empty when the stream has been idle for a while. If messages were lost, the positions show it: the
    sequence jumps, or the stream is another. `time` is that of the delivery at `after`, if the caller has kept it.
    With a `topic`, and a `namespace` of it, the rest is left out. A jump then means nothing; and if nothing waits, an
    empty batch says so at once.
    """
    while True:
        try:
            async with taking_requests(bus) as requested, aclosing(_consume(bus, after, topic, namespace)) as batches:
                async for batch in batches:
                    if batch and batch[0].position == after:
                        if time and batch[0].time != time:
                            await replace_stream(bus, batch[0].position.stream)
                        more, batch = batch[0].pending, batch[1:]
                        if not batch and (more or not topic):
                            continue
                    if batch:
                        after, time = batch[-1].position, batch[-1].time
                    yield batch
                    # The caller has dealt with all that the stream holds, so nothing is lost with it.
                    if requested and not topic and not (batch and batch[-1].pending):
                        await replace_stream(bus, requested.pop())
        except BUS_ERRORS as error:
            log.debug("lost the stream; reading it anew", error=describe(error))
        await asyncio.sleep(0.2)


async def _consume(
    bus: Bus, first: Position | None, topic: str | None, namespace: str
) -> AsyncGenerator[list[Delivery]]:
    """From `first` itself, if the stream still has it. Ends on any doubt."""
    async with _inbox(bus) as (inbox, arrived):
        created, name, pending = await _make_consumer(bus, first, topic, namespace)
        if topic and not pending:
            yield []
        pulls, delivered = PullConsumer(bus, name, inbox, arrived), 0
        while True:
            batch = []
            for message in await pulls.next():
                if message is None:
                    return
                if not message.reply:
                    if not pulls.take_status(message):
                        return
                    continue
                meta, delivered = message.metadata, delivered + 1
                if meta.sequence.consumer != delivered:
                    return
                position = Position(created, meta.sequence.stream)
                batch.append(Delivery(position, message.data, meta.timestamp, meta.num_pending))
            pulls.wanted -= len(batch)
            if batch and batch[-1].pending:
                # NATS reads the next batch of a backlog while the caller works on this one.
                await pulls.keep_one_open()
            yield batch


@asynccontextmanager
async def _inbox(bus: Bus) -> AsyncIterator[tuple[str, asyncio.Queue[Msg | None]]]:
    """A prefix and what arrives under it. None marks a reconnection, which the consumer may not have survived."""
    bus.require_connection()
    arrived: asyncio.Queue[Msg | None] = asyncio.Queue()

    def interrupt() -> None:
        arrived.put_nowait(None)

    inbox = bus.client.new_inbox()
    subscription = await bus.client.subscribe(f"{inbox}.*", cb=arrived.put, pending_bytes_limit=1 << 30)
    bus.on_reconnect.add(interrupt)
    try:
        yield inbox, arrived
    finally:
        bus.on_reconnect.discard(interrupt)
        with suppress(*BUS_ERRORS):
            await subscription.unsubscribe()


async def _make_consumer(
    bus: Bus, first: Position | None, topic: str | None, namespace: str
) -> tuple[int, str, int | None]:
    state = await bus.stream()
    start = first.sequence if first and first.stream == state.created else 0
    if start > state.last:
        await replace_stream(bus, state.created)
    name = uuid.uuid4().hex
    config = api.ConsumerConfig(
        name=name,
        deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
        opt_start_seq=max(start, 1),
        filter_subject=bus.subjects.of(topic, namespace) if topic else None,
        ack_policy=api.AckPolicy.NONE,
        inactive_threshold=30,
        mem_storage=True,
        num_replicas=1,
    )
    consumer = await bus.jetstream.add_consumer(bus.subjects.stream, config)
    if (await bus.stream()).created != state.created:
        raise ConnectionError("the stream was replaced")
    return state.created, name, consumer.num_pending
