"""A stand-in for NATS: one stream, its two-minute memory for ids, and messages that are not stored."""

import asyncio
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from types import SimpleNamespace

from nats.errors import NoRespondersError
from nats.js.errors import NotFoundError

from rayledger_proto.base import Position
from rayledger_proto.envelope import Stored, decode
from rayledger_proto.subjects import Subjects
from rayledger_runtime.bus import Bus
from rayledger_runtime.bus.connection import StreamState

DUPLICATE_WINDOW = 120
SUBJECTS = Subjects()


@dataclass(frozen=True)
class Delivery:
    """Decoded once for all its readers."""

    position: Position
    subject: str
    raw: bytes
    time: object
    stored: Stored
    pending = 0

    def decode(self):
        return self.stored


class JetStream:
    def __init__(self, world):
        self.ledger = []
        """What a store that is never behind would hold."""
        self.losses = 0
        self.forgets = None
        """Chooses one event that is acknowledged and then lost in a power cut, so that its position is used again."""
        self.subscribers = defaultdict(list)
        self.beats = {}
        self.created = 0
        self._world = world
        self.wipe()

    def wipe(self):
        self.created += 1
        self.messages, self.last, self._ids = [], 0, {}
        self._world.signals.send("stream")

    def append(self, subject, raw, id):
        world = self._world
        if world.loop.seconds < self._ids.get(id, -DUPLICATE_WINDOW) + DUPLICATE_WINDOW:
            return
        if self.forgets and self.forgets(decode(raw, world.loop.now()).data):
            self.forgets, self.losses = None, self.losses + 1
            return
        self._ids[id], self.last = world.loop.seconds, self.last + 1
        if world.remaining("lost messages") and world.random.random() < 0.2:
            self.losses += 1
            return
        stored = Stored(Position(self.created, self.last), decode(raw, world.loop.now()))
        self.messages.append(Delivery(stored.position, subject, raw, world.loop.now(), stored))
        self.ledger.append(stored)
        world.invariants.published(stored.event.data)
        world.signals.send("stream")


class Connection:
    """Stands in for nats-py's client, and for its JetStream context."""

    max_payload = 1 << 20
    is_closed = False

    def __init__(self, world, process):
        self._world, self._process = world, process

    @property
    def is_connected(self):
        self._process.require_alive()
        return not self._world.remaining("nats outage")

    async def subscribe(self, subject, cb):
        self._world.nats.subscribers[subject].append((self._process, cb))

    async def publish(self, subject, body, headers=None):
        world = self._world
        if not self.is_connected:
            raise ConnectionError("not connected")
        if headers:
            world.nats.append(subject, body, headers["Nats-Msg-Id"])
            if world.remaining("lost acks") and world.random.random() < 0.3:
                world.ack_lost()
                await asyncio.sleep(3)
                raise TimeoutError
            await asyncio.sleep(0)
        elif not world.remaining("lost messages"):
            world.nats.beats[subject] = body
            for process, callback in world.nats.subscribers[subject]:
                await process.deliver(callback, SimpleNamespace(data=body))

    async def request(self, subject, body, timeout):
        if not self.is_connected:
            raise ConnectionError("not connected")
        reply = self._world.loop.create_future()

        async def respond(data):
            if not reply.done():
                reply.set_result(SimpleNamespace(data=data))

        if not (listeners := [each for each in self._world.nats.subscribers[subject] if each[0].alive]):
            raise NoRespondersError
        for process, callback in listeners:
            process.spawn(callback(SimpleNamespace(data=body, respond=respond)))
        async with asyncio.timeout(timeout):
            return await reply

    async def stream_info(self, _stream):
        """No stream is ever half made."""
        return SimpleNamespace(created=self._world.loop.now())

    async def get_msg(self, _stream, *, seq, subject):
        assert seq is None
        nats = self._world.nats
        stored = (each.raw for each in reversed(nats.messages) if each.subject == subject)
        if (raw := nats.beats.get(subject) or next(stored, None)) is None:
            raise NotFoundError
        return SimpleNamespace(data=raw)

    async def add_stream(self, **_config):
        """That of the heartbeats, which is always there."""


class BusLink(Bus):
    """The real publishing, with its retries, over a stand-in connection."""

    def __init__(self, world, process, settings):
        self.world, self.process, self.service, self.subjects = world, process, process.role, SUBJECTS
        self.client = self.jetstream = Connection(world, process)
        self._settings, self.published, self._beat_stream_checked = settings, 0, -1
        self.on_reconnect = set()

    @property
    def reconnects(self):
        """NATS loses messages only by failing, which its clients notice."""
        return self.world.injected["nats outage"] + self.world.nats.losses

    async def stream(self):
        self.require_connection()
        return StreamState(self.world.nats.created, 1, self.world.nats.last)


async def consume(bus, first, topic, namespace="*"):
    """Stands in for a JetStream consumer under the real `follow`. Unlike that, it says only once that it is idle."""
    world, nats = bus.world, bus.world.nats
    bus.require_connection()
    created, messages, idle = nats.created, nats.messages, False
    index = bisect_left(messages, first, key=lambda each: each.position) if first else 0

    def wanted(subject):
        return not topic or (f".{topic}." in subject and namespace in ("*", subject.rpartition(".")[2]))

    while nats.created == created:
        if lag := world.remaining(f"lagging {bus.service}"):
            await asyncio.sleep(lag)
        bus.require_connection()
        batch, index = [each for each in messages[index:] if wanted(each.subject)], len(messages)
        if batch or not idle:
            idle = not batch
            yield batch
        elif nats.created == created:
            await world.signals.wait("stream")
        if batch and index == len(messages) and nats.created == created:
            # An idle stream yields an empty batch after a while.
            timer = world.loop.call_later(2, world.signals.send, "stream")
            await world.signals.wait("stream")
            timer.cancel()


async def published_ids(bus):
    """Stands in for the consumer of headers with which the prober learns what it has captured before."""
    return {each.stored.event.id for each in bus.world.nats.messages}
