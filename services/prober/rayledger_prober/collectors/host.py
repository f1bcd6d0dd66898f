"""Runs one head's collectors beside its poller, so that a slow one never delays Serve's state."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence

from rayledger_prober.collectors import COLLECTORS
from rayledger_prober.collectors.base import ROUND_SECONDS, Collector
from rayledger_prober.collectors.proxy_health import ProxyHealth
from rayledger_prober.dashboard import DashboardClient
from rayledger_prober.transport import NoAnswer
from rayledger_proto.base import Model
from rayledger_proto.probes import HeadProbed

STARTUP_SECONDS = 5.0


class CollectorHost:
    """Owns the schedule, masking and size limits. Its results go into the poller's probe, published when it changes."""

    def __init__(self, head: DashboardClient, collectors: Sequence[Collector] = COLLECTORS) -> None:
        self.proxy = ProxyHealth()
        self._head = head
        self._batches: defaultdict[int, list[Collector]] = defaultdict(list)
        """By interval. A batch's results are taken together, so that they make one event."""
        for collector in collectors:
            self._batches[collector.interval_seconds].append(collector)
        self._incarnation = ""
        self._results: dict[str, Sequence[Model]] = {}
        self._failed: set[Collector] = set()

    def add_results(self, probe: HeadProbed) -> HeadProbed:
        results = self._results if probe.incarnation == self._incarnation else {}
        return probe.model_copy(update={**results, "proxy_healthy": self.proxy.healthy})

    async def watch_proxy(self, pause: Callable[[], float], settled_pause: float, changed: asyncio.Event) -> None:
        while True:
            if await self.proxy.check(self._head):
                changed.set()
            await asyncio.sleep(self.proxy.pauses * settled_pause if self.proxy.healthy else pause())

    async def run(self, incarnation: Callable[[], str], is_settled: Callable[[], bool]) -> None:
        for elapsed in itertools.count(step=ROUND_SECONDS):
            # A head that has only just come up needs its CPU to start Serve.
            while not incarnation():
                await asyncio.sleep(STARTUP_SECONDS)
            await self.collect(incarnation(), elapsed if is_settled() else 0)
            await asyncio.sleep(ROUND_SECONDS)

    async def collect(self, incarnation: str, elapsed: int = 0) -> None:
        """Runs the collectors that are due that many seconds into the schedule. At 0, all are."""
        if incarnation != self._incarnation:
            self._incarnation, self._results, self._failed = incarnation, {}, set()
        for interval, batch in self._batches.items():
            if elapsed % interval == 0:
                self._store({collector: await self._collect(collector) for collector in batch})

    async def _collect(self, collector: Collector) -> Sequence[Model] | None:
        try:
            reply = await collector.fetch(self._head)
        except NoAnswer:
            return None
        masker = self._head.masker
        result = await masker.masked(self._head.kube, lambda: collector.parse(reply, masker))
        return None if len(result or ()) > collector.max_items else result

    def _store(self, results: dict[Collector, Sequence[Model] | None]) -> None:
        """A failed collector keeps its last result, unless it also failed the time before."""
        for collector, result in results.items():
            if result is not None:
                self._results[collector.field] = result
                self._failed.discard(collector)
                continue
            if collector.expires and collector in self._failed:
                self._results.pop(collector.field, None)
            self._failed.add(collector)
