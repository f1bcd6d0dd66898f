"""What polling a head and polling a job have in common."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from typing import Any, Generic, TypeVar

from rayledger_prober.action_queue import QueuedAction
from rayledger_prober.context import ProberContext
from rayledger_prober.dashboard import DashboardClient
from rayledger_prober.shards import Shard
from rayledger_proto.base import Payload
from rayledger_runtime.bus import Bus
from rayledger_runtime.service import cancel

E = TypeVar("E", bound=Payload)
P = TypeVar("P", bound="Poller[Any]")

PAUSE_AFTER_ERROR = 5


async def report(bus: Bus, queued: QueuedAction) -> None:
    await bus.publish(bus.event(queued.acted(), id=f"{queued.decision}.{queued.index}", cause=queued.decision))


class Poller(ABC, Generic[E]):
    """One task alternates between probes and actions, so that the ledger has them in the order they happened."""

    def __init__(self, head: DashboardClient, bus: Bus) -> None:
        self.head = head
        self.actions: deque[QueuedAction] = deque()
        """Those not yet reported. The first is being carried out."""
        self.wake = asyncio.Event()
        self.published: E | None = None
        self._bus, self._settled_pause = bus, head.context.settings.probe_seconds

    @abstractmethod
    async def run(self) -> None: ...

    async def report_remaining(self) -> None:
        while self.actions:
            await report(self._bus, self.actions[0])
            self.actions.popleft()


class PollerManager(ABC, Generic[P]):
    """Keeps one poller running for each object of a kind that needs one."""

    def __init__(self, context: ProberContext, bus: Bus, shard: Shard) -> None:
        self._context, self._view, self._bus, self._shard = context, context.view, bus, shard
        self._pollers: dict[str, P] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    @abstractmethod
    async def update(self, uid: str) -> None:
        """Starts, replaces or stops the poller of an object that has changed. It may be of any kind, or gone."""

    async def assign(self, uid: str, queued: QueuedAction) -> None:
        if (poller := self._pollers.get(uid)) and poller.head.target.head.uid == queued.action.head.uid:
            poller.actions.append(queued)
            poller.wake.set()
        else:
            await report(self._bus, queued)

    def republish(self) -> None:
        """For when the views have forgotten the last probes."""
        for poller in self._pollers.values():
            poller.published = None
            poller.wake.set()

    async def close(self) -> None:
        await cancel(*self._tasks.values())

    def _start(self, uid: str, poller: P) -> None:
        self._pollers[uid], self._tasks[uid] = poller, asyncio.create_task(poller.run())

    async def _stop(self, uid: str) -> None:
        await cancel(self._tasks.pop(uid))
        await self._pollers.pop(uid).report_remaining()
