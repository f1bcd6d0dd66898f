"""Captures each suspect once, however often it is seen."""

import asyncio
from collections import defaultdict
from datetime import datetime, timedelta

import structlog

from rayledger_core.ray import labels
from rayledger_core.state import KubeObject, Pod, View
from rayledger_prober.logs import targets
from rayledger_prober.logs.capture import capture
from rayledger_prober.logs.published import PREFIX, published_ids
from rayledger_prober.logs.tails import meaning
from rayledger_prober.logs.targets import CaptureTarget
from rayledger_prober.masker import Maskers
from rayledger_prober.shards import Shard
from rayledger_proto.probes import ContainerCaptured, HeadProbed
from rayledger_runtime.bus import Bus
from rayledger_runtime.clock import now
from rayledger_runtime.kube import Kube
from rayledger_runtime.service import cancel
from rayledger_runtime.settings import Settings

log = structlog.get_logger()

SWEEP_SECONDS = 2.0
SECOND_LOOKS: tuple[float, ...] = (30, 120, 600)
"""The pauses between looks at a container that stays stuck."""
STARVED = timedelta(seconds=60)
AT_ONCE = 8


class LogCollector:
    def __init__(self, view: View, kube: Kube, bus: Bus, settings: Settings, scrubbers: Maskers, shard: Shard) -> None:
        self._shard = shard
        self._view = view
        self._kube = kube
        self._bus = bus
        self._settings = settings
        self._scrubbers = scrubbers
        self._earlier: asyncio.Future[set[str]] = asyncio.Future()
        self._taken: defaultdict[str, set[str]] = defaultdict(set)
        """The keys of suspects, by pod UID."""
        self._stuck: set[str] = set()
        self._demand_since: dict[str, datetime] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        # Apart, so that a thousand stuck workers cannot delay a log that is about to vanish.
        self._turns = {True: asyncio.Semaphore(AT_ONCE), False: asyncio.Semaphore(AT_ONCE)}

    def saw(self, pod: Pod) -> None:
        for suspect in targets.ended(pod):
            self._take(suspect)

    async def run(self) -> None:
        try:
            self._earlier.set_result(await published_ids(self._bus))
            while True:
                if self._view.complete:
                    self._sweep()
                await asyncio.sleep(SWEEP_SECONDS)
        finally:
            await cancel(*self._tasks)

    def _sweep(self) -> None:
        view, time = self._view, now()
        self._stuck = set()
        for cluster in view.objects.of_kind("RayCluster"):
            head, probe = view.objects.head(cluster), view.probe(cluster)
            answer = probe.answer if probe else None
            starved = self._is_starved(cluster, answer, time)
            for pod in view.objects.pods(cluster):
                for suspect in targets.stuck(pod, head, answer, time, starved=starved):
                    self._stuck.add(suspect.key)
                    self._take(suspect)
        for table in (self._taken, self._demand_since):
            for uid in [uid for uid in table if view.objects.get(uid) is None]:
                del table[uid]

    def _is_starved(self, cluster: KubeObject, probe: HeadProbed | None, time: datetime) -> bool:
        if probe is None or probe.demands is None:
            return False
        if not probe.demands:
            self._demand_since.pop(cluster.uid, None)
            return False
        return time - self._demand_since.setdefault(cluster.uid, time) >= STARVED

    def _take(self, suspect: CaptureTarget) -> None:
        if not self._shard.has(suspect.pod.ref.namespace, suspect.pod.labels.get(labels.CLUSTER, "")):
            return
        if suspect.key not in self._taken[suspect.pod.uid]:
            self._taken[suspect.pod.uid].add(suspect.key)
            task = asyncio.create_task(self._collect(suspect))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _collect(self, suspect: CaptureTarget) -> None:
        try:
            earlier = await asyncio.shield(self._earlier)
            if _id(suspect, "log") in earlier:
                return
            # One that was saved without its log is tried again, since logs may have been allowed since.
            captured = await self._capture(suspect)
            if (id := _id(suspect, "bare" if captured.log is None else "log")) not in earlier:
                await self._bus.publish(self._bus.event(captured, id=id))
            if captured.log is not None and suspect.end is None:
                await self._look_again(suspect, meaning(captured.log))
        except Exception:
            log.exception("capturing failed", pod=suspect.pod.name, container=suspect.container)

    async def _look_again(self, suspect: CaptureTarget, said: frozenset[str]) -> None:
        for look, pause in enumerate(SECOND_LOOKS, 2):
            await asyncio.sleep(pause)
            if suspect.key not in self._stuck:
                return
            captured = await self._capture(suspect)
            if news := meaning(captured.log or "") - said:
                said |= news
                await self._bus.publish(self._bus.event(captured, id=_id(suspect, f"log{look}")))

    async def _capture(self, suspect: CaptureTarget) -> ContainerCaptured:
        async with self._turns[suspect.end is None]:
            return await capture(self._kube, self._settings, self._view, suspect, self._scrubbers)


def _id(suspect: CaptureTarget, version: str) -> str:
    return f"{PREFIX}{suspect.key}.{version}"
