"""Keeps one task running for each cluster of a RayService, which samples its requests and publishes the periods."""

import asyncio
import time
from contextlib import suppress

import structlog

from rayledger_core.state import RayCluster, RayService, View
from rayledger_prober.context import ProberContext
from rayledger_prober.poller import PAUSE_AFTER_ERROR
from rayledger_prober.requests.drain_watch import DrainWatch
from rayledger_prober.requests.scraper import Scraper
from rayledger_prober.requests.summarizer import Summarizer
from rayledger_prober.shards import Shard
from rayledger_proto.base import Ref
from rayledger_proto.requests import RequestPeriod, RequestsProbed
from rayledger_runtime.bus import Bus
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.service import cancel

log = structlog.get_logger()

PAUSES_A_ROUND = 2.5
"""By default 5 s, which is half of Ray's time between exports. An idle cluster is read half as often."""
FLUSH_SECONDS = 1.0


class RequestPoller:
    def __init__(self, cluster: Ref, context: ProberContext, bus: Bus) -> None:
        self._cluster, self._view, self._bus = cluster, context.view, bus
        self._round_seconds = PAUSES_A_ROUND * context.settings.probe_seconds
        self._scraper = Scraper(context)
        self.summarizer = Summarizer(now())
        self.drains = DrainWatch()
        self._circumstances: dict[str, object] = {}

    async def run(self) -> None:
        while True:
            began = time.monotonic()
            try:
                await self._round()
            except UserError:
                return  # NATS has closed the connection permanently, which ends the whole service.
            except Exception:
                log.exception("reading request metrics failed", cluster=self._cluster.name)
                await asyncio.sleep(PAUSE_AFTER_ERROR)
            length = self._round_seconds * (1 if self.summarizer.has_traffic or self.drains.active else 2)
            await asyncio.sleep(max(length - (time.monotonic() - began), length / 5))

    async def flush(self) -> None:
        await self._publish(self.summarizer.flush())

    async def _round(self) -> None:
        if (cluster := self._view.objects.get(self._cluster.uid, RayCluster)) is None:
            return
        # What a snapshot has made the view forget has not changed.
        circumstances = self._circumstances | _circumstances(self._view, cluster)
        if circumstances != self._circumstances:
            self._circumstances = circumstances
            self.summarizer.cluster_changed(now())
        await self._publish(self.summarizer.add(await self._scraper.sample(cluster)))
        if drains := self.drains.news(self._view, cluster, self._scraper.activities(cluster), now()):
            await self._bus.publish(self._bus.event(drains))

    async def _publish(self, periods: list[RequestPeriod]) -> None:
        for period in periods:
            await self._bus.publish(self._bus.event(RequestsProbed(cluster=self._cluster, period=period)))


def _circumstances(view: View, cluster: RayCluster) -> dict[str, object]:
    """What may change the answers that callers get."""
    pods = view.objects.pods(cluster)
    found: dict[str, object] = {
        "pods": {(pod.uid, pod.restarts, pod.ready, pod.deleted_at) for pod in pods},
        "deleted": cluster.deleted_at,
    }
    if service := view.objects.parent(cluster, RayService):
        found["spec"] = service.generation
        found["active"] = service.status.reported_active.cluster_name
        found["incidents"] = set(view.history.incidents.get(service.uid, ()))
    if (probe := view.probe(cluster)) and (serve := probe.answer.serve):
        found["apps"] = {name: (app.status, app.deployed_at) for name, app in serve.apps.items()}
    return found


class RequestPollers:
    def __init__(self, context: ProberContext, bus: Bus, shard: Shard) -> None:
        self._context, self._view, self._bus, self._shard = context, context.view, bus, shard
        self._running: dict[str, tuple[RequestPoller, asyncio.Task[None]]] = {}

    async def update(self, uid: str) -> None:
        """Starts or stops the poller of an object that has changed. It may be of any kind, or gone."""
        cluster = self._view.objects.get(uid, RayCluster)
        if cluster is None and uid in self._running:
            poller, task = self._running.pop(uid)
            await cancel(task)
            await poller.flush()
        elif cluster and uid not in self._running and self._is_wanted(cluster):
            poller = RequestPoller(cluster.ref, self._context, self._bus)
            self._running[uid] = poller, asyncio.create_task(poller.run())

    def _is_wanted(self, cluster: RayCluster) -> bool:
        serves = self._view.objects.parent(cluster, RayService) is not None or cluster.creator_kind == "RayService"
        return serves and self._shard.has(cluster.namespace, cluster.name)

    def republish(self) -> None:
        for poller, _ in self._running.values():
            poller.summarizer.republish()
            poller.drains.republish()

    async def close(self) -> None:
        await cancel(*(task for _, task in self._running.values()))
        with suppress(TimeoutError, UserError):
            async with asyncio.timeout(FLUSH_SECONDS):
                await asyncio.gather(*(poller.flush() for poller, _ in self._running.values()))
