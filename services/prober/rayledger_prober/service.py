"""The prober: follows the stream, polls Ray's heads, and carries out the actions that are meant for them."""

import asyncio
import time
from contextlib import aclosing, suppress

from rayledger_core.state import Pod, View
from rayledger_prober.action_queue import ActionQueue
from rayledger_prober.dashboard import DashboardClient
from rayledger_prober.jobs.pollers import JobPollers
from rayledger_prober.logs.collector import LogCollector
from rayledger_prober.masker import Maskers
from rayledger_prober.poller import report
from rayledger_prober.poller_manager import PollerManager
from rayledger_prober.shards import Shard
from rayledger_prober.targets import HeadTarget
from rayledger_prober.transport import Transport, open_transport
from rayledger_proto.actions import SubmitServeConfig
from rayledger_proto.decisions import Acted, Decided, TermBegan
from rayledger_proto.envelope import Stored
from rayledger_proto.gaps import Gap
from rayledger_proto.observations import KubeCluster, ObjectObserved, SnapshotEnded
from rayledger_runtime import rights
from rayledger_runtime.bus import Bus, follow, until_answered
from rayledger_runtime.clock import now
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.service import Service, first_of
from rayledger_runtime.settings import Settings
from rayledger_runtime.stream_cluster import require_own_snapshot, require_own_stream

BEAT_SECONDS = 2
ASK_AGAIN_SECONDS = 4.0


class Prober(Service):
    name = "prober"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.view = View()

    def waiting_for(self) -> str | None:
        return None if self.view.complete else "a snapshot from the watcher"

    async def run(self) -> None:
        settings = self.settings
        async with (
            Kube.connect(settings.context) as kube,
            Bus.connect(settings, self.name) as bus,
            open_transport(kube, settings, read_only=settings.mode != "manage") as route,
        ):
            cluster = await require_own_stream(bus, kube, settings)
            with suppress(ApiError):
                needed = rights.probing(settings.mode, proxied=route.name == "proxy")
                await rights.require(kube, needed, settings.namespace)
            await _Work(settings, self.view, kube, bus, route, cluster).run()


class _Work:
    def __init__(
        self, settings: Settings, view: View, kube: Kube, bus: Bus, route: Transport, cluster: KubeCluster
    ) -> None:
        self._cluster = cluster
        self._settings = settings
        self._view = view
        self._kube = kube
        self._bus = bus
        self._route = route
        self._shard = Shard(settings.shard, settings.shards)
        self._orders = ActionQueue(self._shard)
        self._scrubbers = Maskers(settings, view)
        self._collector = LogCollector(view, kube, bus, settings, self._scrubbers, self._shard)
        self._fleet = PollerManager(view, bus, settings.probe_seconds, self._head_at, self._shard)
        self._followers = JobPollers(view, bus, settings.probe_seconds, self._head_at, self._shard)

    def _head_at(self, target: HeadTarget) -> DashboardClient:
        return DashboardClient(
            target, self._kube, self._route, self._settings, self._scrubbers[target.cluster.uid], self._view
        )

    async def run(self) -> None:
        await until_answered(self._bus, "read the stream", self._find_start)
        try:
            await first_of(self._follow(), self._beat(), self._ask_for_snapshots(), self._collector.run())
        finally:
            await self._fleet.close()
            await self._followers.close()

    async def _find_start(self) -> None:
        self._view.position = (await self._bus.stream()).head
        # The term may have begun long before the place where this starts to read.
        if (last := await self._bus.last(TermBegan.topic)) and isinstance(last.data, TermBegan):
            self._view.term = last.data.term

    async def _follow(self) -> None:
        async with aclosing(follow(self._bus, self._view.position)) as batches:
            async for batch in batches:
                for delivery in batch:
                    self._fold(delivery.decode())
                for order in self._orders.take_void(self._view.term, now()):
                    await report(self._bus, order)
                if self._view.complete:
                    await self._catch_up()

    def _fold(self, stored: Stored) -> None:
        require_own_snapshot(stored.event.data, self._cluster)
        self._view.apply(stored)
        match data := stored.event.data:
            case ObjectObserved() if data.ref.kind == "Pod":
                # At once, whatever the state of the view. A deleted pod is no longer in it.
                pod = self._view.objects.get(data.ref.uid)
                self._collector.saw(pod if isinstance(pod, Pod) else Pod(data, stored.position))
            case SnapshotEnded() | Gap(cause="prober-silent", until=None):
                self._fleet.repeat()
                self._followers.repeat()
            case Decided() if self._settings.mode == "manage":
                self._orders.decided(stored.event.id, data)
            case Acted():
                self._orders.acted(data)

    async def _catch_up(self) -> None:
        touched, self._view.dirty = self._view.dirty, set()
        for uid in touched:
            await self._fleet.update(uid)
            await self._followers.update(uid)
            if self._view.objects.get(uid) is None:
                self._scrubbers.pop(uid, None)
        for order in self._orders.take_due():
            await (self._fleet if isinstance(order.action, SubmitServeConfig) else self._followers).assign(order)

    async def _beat(self) -> None:
        await self._shard.listen(self._bus)
        while True:
            await self._shard.beat(self._bus)
            await asyncio.sleep(BEAT_SECONDS)

    async def _ask_for_snapshots(self) -> None:
        await self._bus.request_snapshot("the prober started")
        since = time.monotonic()
        while True:
            await asyncio.sleep(ASK_AGAIN_SECONDS / 8)
            if not self._view.needs_snapshot(now()):
                since = time.monotonic()
            elif time.monotonic() - since > ASK_AGAIN_SECONDS:
                await self._bus.request_snapshot("the prober's view is incomplete")
                since = time.monotonic()
