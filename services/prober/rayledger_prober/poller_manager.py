"""Keeps one task running for each head in the view."""

import asyncio
from collections.abc import Callable

import structlog

from rayledger_core.state import View
from rayledger_prober.action_queue import QueuedAction, Result
from rayledger_prober.dashboard import DashboardClient
from rayledger_prober.poller import Poller, report
from rayledger_prober.shards import Shard
from rayledger_prober.targets import HeadTarget, target_of
from rayledger_runtime.bus import Bus
from rayledger_runtime.errors import UserError
from rayledger_runtime.service import cancel

log = structlog.get_logger()

PAUSE_AFTER_FAULT = 5


class PollerManager:
    def __init__(
        self, view: View, bus: Bus, pause: float, head_at: Callable[[HeadTarget], DashboardClient], shard: Shard
    ) -> None:
        self._shard = shard
        self._view = view
        self._bus = bus
        self._pause = pause
        self._head_at = head_at
        self._running: dict[str, tuple[Poller, asyncio.Task[None]]] = {}

    async def update(self, uid: str) -> None:
        """Starts, replaces or ends the task of the cluster with this UID, if it is or was one."""
        cluster = self._view.objects.get(uid)
        target = target_of(self._view, cluster) if cluster and cluster.ref.kind == "RayCluster" else None
        if uid in self._running and self._running[uid][0].head.target != target:
            poller, task = self._running.pop(uid)
            await cancel(task)
            await self._give_up(poller)
        if target and uid not in self._running and self._shard.has(target.cluster.namespace, target.cluster.name):
            poller = Poller(self._head_at(target), self._bus, self._pause, lambda: self._view.term)
            self._running[uid] = poller, asyncio.create_task(self._keep_running(poller))

    async def assign(self, order: QueuedAction) -> None:
        running = self._running.get(order.action.cluster.uid)
        if running and running[0].head.target.head.uid == order.action.head.uid:
            running[0].take(order)
        else:
            await report(self._bus, order)

    def repeat(self) -> None:
        for poller, _ in self._running.values():
            poller.repeat()

    async def close(self) -> None:
        await cancel(*(task for _, task in self._running.values()))

    async def _keep_running(self, poller: Poller) -> None:
        while True:
            try:
                await poller.run()
            except UserError:
                return  # NATS is closed for good, which ends the whole service.
            except Exception:
                log.exception("probing failed", cluster=poller.head.target.cluster.name)
            for order in poller.orders:
                order.result = Result("unknown", "the prober failed; see its log")
            await self._give_up(poller)
            await asyncio.sleep(PAUSE_AFTER_FAULT)

    async def _give_up(self, poller: Poller) -> None:
        while poller.orders:
            await report(self._bus, poller.orders[0])
            poller.orders.popleft()
