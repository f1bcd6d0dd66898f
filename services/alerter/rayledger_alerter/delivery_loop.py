"""One spell as the alerter that delivers: read incidents, fold them, send, save."""

import asyncio
import time
from contextlib import aclosing, suppress
from datetime import timedelta

import structlog

from rayledger_alerter.aggregation import Aggregator
from rayledger_alerter.blindness import Blindness
from rayledger_alerter.config import Config
from rayledger_alerter.delivery_worker import DeliveryWorker, receipt
from rayledger_alerter.heartbeat import Heartbeats
from rayledger_alerter.key_value import KeyValueStream
from rayledger_alerter.receivers import receiver_for
from rayledger_alerter.resync import Resync
from rayledger_alerter.state_store import StateStore
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.observations import SnapshotBegan
from rayledger_proto.subjects import NO_NAMESPACE
from rayledger_runtime.bus import Bus, Delivery, follow, until_answered
from rayledger_runtime.clock import now
from rayledger_runtime.service import first_of

log = structlog.get_logger()

STALE_SECONDS = 10
GATHER_SECONDS = 0.05
STILL_NEWS = timedelta(minutes=15)
"""An alerter may first start later than the rest, or while NATS is wiped."""


class DeliveryLoop:
    def __init__(self, bus: Bus, shelf: KeyValueStream, config: Config, pulse: Heartbeats) -> None:
        self.folder = Aggregator(config.naming(None, bus.subjects.installation))
        self.saver = StateStore(bus, shelf, self.folder)
        self.couriers = [
            DeliveryWorker(receiver_for(each), self.folder, self.saver.record) for each in config.receivers
        ]
        self._bus, self._config, self._pulse = bus, config, pulse
        self._named = asyncio.Event()
        self._changed = asyncio.Event()
        self._caught_up = asyncio.Event()
        self._read_at = float("-inf")

    @property
    def current(self) -> bool:
        """Whether it has just seen the end of the stream."""
        return time.monotonic() - self._read_at < STALE_SECONDS

    def cluster(self) -> str:
        return self.folder.config.cluster

    async def run(self) -> None:
        await until_answered(self._bus, "load the alerts' state", self.saver.load)
        self._abandon_removed_receivers()
        audit = Resync(self._bus, self.folder, self._changed.set)
        blindness = Blindness(self._bus, self._pulse, self.folder, self.saver.cursor.first_start, self._sight_changed)
        readers = (self._read(), self._read_cluster(), audit.run(), blindness.run())
        await first_of(*readers, self._fold(), self.saver.run(), *(each.run() for each in self.couriers))

    def _sight_changed(self) -> None:
        # Without NATS, the rest of a backlog will not come.
        if not self._bus.client.is_connected:
            self._caught_up.set()
            self._named.set()
        self._changed.set()

    async def _read_cluster(self) -> None:
        """Unless the cluster has been given a name, alerts take the one in the watcher's snapshots."""
        installation = self._bus.subjects.installation
        self.folder.config = self._config.naming(self.saver.cursor.cluster, installation)
        if self._config.cluster:
            self._named.set()
            await asyncio.Future()
        async with aclosing(follow(self._bus, None, topic=SnapshotBegan.topic, namespace=NO_NAMESPACE)) as batches:
            async for batch in batches:
                for delivery in batch:
                    if isinstance(began := delivery.decode().event.data, SnapshotBegan) and began.cluster:
                        self.saver.cursor = self.saver.cursor.model_copy(update={"cluster": began.cluster})
                if not batch or not batch[-1].pending:
                    self.folder.config = self._config.naming(self.saver.cursor.cluster, installation)
                    self._named.set()

    def _abandon_removed_receivers(self) -> None:
        names = {courier.name for courier in self.couriers}
        for thread in [each for each in self.folder.threads.values() if each.receiver not in names]:
            while thread.outbox:
                self.saver.record(receipt(thread, "abandoned", "the receiver is no longer configured"))
                del thread.outbox[0]
            del self.folder.threads[thread.key]
            self.folder.changed_threads.add(thread.key)

    async def _read(self) -> None:
        cursor = self.saver.cursor
        async with aclosing(follow(self._bus, cursor.position, cursor.time, topic=IncidentChanged.topic)) as batches:
            async for batch in batches:
                for delivery in batch:
                    self._take(delivery)
                if batch or not self._caught_up.is_set():
                    self._changed.set()
                if not batch or not batch[-1].pending:
                    self._read_at = time.monotonic()
                    self._caught_up.set()

    def _take(self, delivery: Delivery) -> None:
        cursor = self.saver.cursor
        if isinstance(data := delivery.decode().event.data, IncidentChanged):
            # By the earlier of two clocks, so that one that runs ahead holds no page back.
            seen_at, news = min(delivery.time, now()), delivery.time >= cursor.first_start - STILL_NEWS
            self.folder.take(data.incident, delivery.position, seen_at, news=news)
        else:
            log.error("cannot read an incident; is the reconciler newer?", position=str(delivery.position))
        self.saver.cursor = cursor.model_copy(update={"position": delivery.position, "time": delivery.time})

    async def _fold(self) -> None:
        # Half-way through a backlog, an effect may lack its cause, and an old incident its end.
        await self._caught_up.wait()
        await self._named.wait()
        while True:
            self._changed.clear()
            self.folder.advance(now())
            self.saver.wake.set()
            for courier in self.couriers:
                courier.wake.set()
            wake_at = self.folder.wake_at
            with suppress(TimeoutError):
                async with asyncio.timeout((wake_at - now()).total_seconds() if wake_at else None):
                    await self._changed.wait()
            await asyncio.sleep(GATHER_SECONDS)
