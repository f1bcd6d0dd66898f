"""Captures each terminated or stuck container's log once, however often the container is seen."""

import asyncio
from collections import defaultdict
from datetime import datetime, timedelta

import structlog
from nats.js import api

from rayledger_core.ray import labels
from rayledger_core.state import Pod, RayCluster
from rayledger_prober.context import ProberContext
from rayledger_prober.logs import targets
from rayledger_prober.logs.capture import capture
from rayledger_prober.logs.tails import line_patterns
from rayledger_prober.logs.targets import CaptureTarget
from rayledger_prober.shards import Shard
from rayledger_proto.probes import ContainerCaptured, HeadProbed
from rayledger_runtime.bus import Bus
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.clock import now
from rayledger_runtime.errors import describe
from rayledger_runtime.service import cancel

log = structlog.get_logger()

SWEEP_SECONDS = 2.0
RECAPTURE_PAUSES: tuple[float, ...] = (30, 120, 600)
"""Seconds between further captures of a container that stays stuck."""
STARVED_AFTER = timedelta(seconds=60)
CONCURRENT_CAPTURES = 8
ID_PREFIX = "capture."


class LogCapturer:
    def __init__(self, context: ProberContext, bus: Bus, shard: Shard) -> None:
        self._context, self._view, self._bus, self._shard = context, context.view, bus, shard
        self._published_before: asyncio.Future[set[str]] = asyncio.Future()
        self._started: defaultdict[str, set[str]] = defaultdict(set)
        """The keys of the targets whose capture has been started, by pod UID."""
        self._stuck: set[str] = set()
        self._demand_since: dict[str, datetime] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        # Separate limits, so that a thousand stuck workers cannot delay a log that is about to be deleted.
        self._slots = {True: asyncio.Semaphore(CONCURRENT_CAPTURES), False: asyncio.Semaphore(CONCURRENT_CAPTURES)}

    def pod_changed(self, pod: Pod) -> None:
        for target in targets.ended(pod):
            self._start(target)

    async def run(self) -> None:
        try:
            self._published_before.set_result(await published_ids(self._bus))
            while True:
                if self._view.complete:
                    self._sweep()
                await asyncio.sleep(SWEEP_SECONDS)
        finally:
            await cancel(*self._tasks)

    def _sweep(self) -> None:
        view, time = self._view, now()
        self._stuck = set()
        for cluster in view.objects.of_kind(RayCluster):
            head, probe = view.objects.head(cluster), view.probe(cluster)
            answer = probe.answer if probe else None
            starved = self._is_starved(cluster, answer, time)
            for pod in view.objects.pods(cluster):
                for target in targets.stuck(pod, head, answer, time, starved=starved):
                    self._stuck.add(target.key)
                    self._start(target)
        for table in (self._started, self._demand_since):
            for uid in [uid for uid in table if view.objects.get(uid) is None]:
                del table[uid]

    def _is_starved(self, cluster: RayCluster, probe: HeadProbed | None, time: datetime) -> bool:
        if probe is None or probe.demands is None:
            return False
        if not probe.demands:
            self._demand_since.pop(cluster.uid, None)
            return False
        return time - self._demand_since.setdefault(cluster.uid, time) >= STARVED_AFTER

    def _start(self, target: CaptureTarget) -> None:
        if not self._shard.has(target.pod.namespace, target.pod.labels.get(labels.CLUSTER, "")):
            return
        if target.key not in self._started[target.pod.uid]:
            self._started[target.pod.uid].add(target.key)
            task = asyncio.create_task(self._capture_and_publish(target))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _capture_and_publish(self, target: CaptureTarget) -> None:
        try:
            earlier = await asyncio.shield(self._published_before)
            if _id(target, "log") in earlier:
                return
            # One that was saved without its log is tried again, since logs may have been allowed since.
            captured = await self._capture(target)
            if (id := _id(target, "bare" if captured.log is None else "log")) not in earlier:
                await self._bus.publish(self._bus.event(captured, id=id))
            if captured.log is not None and target.end is None:
                await self._recapture(target, line_patterns(captured.log))
        except Exception:
            log.exception("capturing failed", pod=target.pod.name, container=target.container)

    async def _recapture(self, target: CaptureTarget, seen: frozenset[str]) -> None:
        for number, pause in enumerate(RECAPTURE_PAUSES, 2):
            await asyncio.sleep(pause)
            if target.key not in self._stuck:
                return
            captured = await self._capture(target)
            if new := line_patterns(captured.log or "") - seen:
                seen |= new
                await self._bus.publish(self._bus.event(captured, id=_id(target, f"log{number}")))

    async def _capture(self, target: CaptureTarget) -> ContainerCaptured:
        async with self._slots[target.end is None]:
            return await capture(self._context, target)


def _id(target: CaptureTarget, version: str) -> str:
    return f"{ID_PREFIX}{target.key}.{version}"


async def published_ids(bus: Bus) -> set[str]:
    """The ids of earlier captures, which JetStream remembers for only two minutes. A failure costs duplicates."""
    ids: set[str] = set()
    try:
        subject = bus.subjects.of(ContainerCaptured.topic, "*")
        consumer = await bus.add_ephemeral_consumer(filter_subject=subject, headers_only=True)
        left = consumer.num_pending or 0
        subscription = await bus.jetstream.pull_subscribe_bind(consumer.name, bus.subjects.stream)
        while left > 0:
            messages = await subscription.fetch(min(left, 2000), timeout=5)
            left -= len(messages)
            seen = ((message.headers or {}).get(api.Header.MSG_ID, "") for message in messages)
            ids.update(id for id in seen if id.startswith(ID_PREFIX))
        await subscription.unsubscribe()
    except BUS_ERRORS as error:
        log.warning("cannot tell which containers were captured before", error=describe(error))
    return ids
