"""The watcher's life: a snapshot, then changes until something calls for another snapshot."""

import asyncio
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import structlog
from prometheus_client import Metric

from rayledger_proto.gaps import Gap, GapCause
from rayledger_runtime import rights
from rayledger_runtime.bus import Bus, until_answered
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.metrics import counter, gauge
from rayledger_runtime.service import Service, first_of
from rayledger_runtime.settings import Settings
from rayledger_watcher.key import masking_key
from rayledger_watcher.observer import Observer
from rayledger_watcher.snapshot import Snapshot
from rayledger_watcher.watches import Expired, Watches

log = structlog.get_logger()

BEAT_SECONDS = 2
ASK_SECONDS = 10
SNAPSHOT_SECONDS = 24 * 3600
GATHER_SECONDS = 0.3
"""Services that start together each ask for a snapshot. Waiting this long lets one serve them all."""


class Watcher(Service):
    name = "watcher"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._blind: str | None = "the first snapshot"
        self._watches: Watches | None = None
        self._wanted = asyncio.Event()
        self._reason = "the watcher started"
        self._missed: tuple[GapCause, str, datetime] | None = None
        self._seeing_at = now()
        self._api_silent = False
        self._snapshots = 0
        self._changes: Counter[str] = Counter()

    def waiting_for(self) -> str | None:
        return self._blind or ("the Kubernetes API" if self._cut_off else None)

    @property
    def _cut_off(self) -> bool:
        return self._api_silent or bool(self._watches and self._watches.broken)

    def metrics(self) -> Iterator[Metric]:
        broken = len(self._watches.broken) if self._watches else 0
        yield gauge("rayledger_watcher_broken_watches", "Watches that cannot be resumed at present.", "", {(): broken})
        yield counter("rayledger_watcher_snapshots", "Snapshots published.", "", {(): self._snapshots})
        yield counter("rayledger_watcher_changes", "Changes seen, apart from snapshots.", "kind", self._changes)

    async def run(self) -> None:
        async with Kube.connect(self.settings.context) as kube, Bus.connect(self.settings, self.name) as bus:
            with suppress(ApiError):
                await rights.require(kube, rights.WATCHING, self.settings.namespace)
            await bus.listen(bus.subjects.snapshot_request, self._want_snapshot)
            if last_alive := await until_answered(bus, "read the last heartbeat", bus.last_beat):
                self._missed = "downtime", "the watcher was not running", last_alive
            stream = await until_answered(bus, "read the stream", bus.stream)
            key = masking_key(self.settings)
            await first_of(self._watch(kube, bus, key), self._keep_pulse(bus, stream.created), self._ask_api(kube))

    def _want_snapshot(self, reason: str, cause: GapCause | None = None) -> None:
        if cause:
            self._miss(cause, reason)
        if not self._wanted.is_set():
            self._reason = reason
        self._wanted.set()

    def _miss(self, cause: GapCause, message: str) -> None:
        self._missed = self._missed or (cause, message, self._seeing_at)

    async def _watch(self, kube: Kube, bus: Bus, key: bytes) -> None:
        while True:
            await asyncio.sleep(GATHER_SECONDS)
            observer = Observer(self.settings, key, bus.client.max_payload)
            snapshot = Snapshot(kube, self.settings, observer)
            try:
                await self._publish_snapshot(bus, snapshot)
                self._blind = None
                await self._publish_changes(bus, snapshot, Watches(kube, observer))
                # A list shows how things stand, and not what a watch would have told of the way there.
                if self._cut_off:
                    self._miss("watch-expired", "a watch was cut, and a snapshot came before it could be resumed")
            except Expired as error:
                self._want_snapshot(str(error), "watch-expired")
            except (ApiError, UserError) as error:
                # Once it has worked, a missing CRD or right may be someone's work in progress.
                if isinstance(error, UserError) and self._watches is None:
                    raise
                if self._watches:
                    self._miss("watch-expired", "the watches had ended, and the next snapshot failed")
                log.warning("cannot take a snapshot; trying again", error=str(error))
                self._blind = f"a snapshot ({error})"
                await asyncio.sleep(2)

    async def _publish_snapshot(self, bus: Bus, snapshot: Snapshot) -> None:
        self._wanted.clear()
        async for batch in snapshot.take(self._reason):
            await bus.publish_all(bus.event(payload, cause=snapshot.id) for payload in batch)
        self._snapshots += 1
        if self._missed:
            (cause, message, since), self._missed = self._missed, None
            await bus.publish(
                bus.event(Gap(id=uuid.uuid4().hex[:12], cause=cause, message=message, since=since, until=now()))
            )

    async def _publish_changes(self, bus: Bus, snapshot: Snapshot, watches: Watches) -> None:
        async def publish() -> None:
            while True:
                batch = [await watches.changes.get()]
                batch += [watches.changes.get_nowait() for _ in range(watches.changes.qsize())]
                # One connection keeps their order. It is lost only with the connection, and a snapshot follows that.
                await bus.publish_all(bus.event(each) for each in batch)
                for each in batch:
                    self._changes[each.ref.kind] += 1
                    watches.changes.task_done()

        async def follow() -> None:
            try:
                await first_of(self._wanted.wait(), *(watches.follow(*each) for each in snapshot.versions.items()))
            except Expired:
                await watches.changes.join()
                raise
            await watches.changes.join()

        self._watches = watches
        await first_of(publish(), follow())

    async def _ask_api(self, kube: Kube) -> None:
        """A watch on a hung server, or through a network that drops packets, looks just like a quiet one."""
        while True:
            await asyncio.sleep(1 if self._api_silent else ASK_SECONDS)
            try:
                await kube.request("GET", "/version", timeout=ASK_SECONDS)
                self._api_silent = False
            except ApiError:
                self._api_silent = True

    async def _keep_pulse(self, bus: Bus, stream: int) -> None:
        """Beats while the watcher can see, and notices what calls for a snapshot."""
        reconnects, daily = bus.reconnects, time.monotonic() + SNAPSHOT_SECONDS
        last_seeing = self._seeing_at
        while True:
            with suppress(*BUS_ERRORS):
                created = (await bus.stream()).created
                if bus.reconnects != reconnects:
                    self._want_snapshot("NATS could not be reached", "bus-outage")
                elif created != stream:
                    self._want_snapshot("the stream was made anew")
                elif time.monotonic() > daily:
                    self._want_snapshot("daily")
                    daily += SNAPSHOT_SECONDS
                stream, reconnects = created, bus.reconnects
                if not self.waiting_for():
                    # One beat behind: a process that has just woken does not know yet that its watches are cut.
                    self._seeing_at, last_seeing = last_seeing, now()
                    await bus.beat()
            await asyncio.sleep(BEAT_SECONDS if not self._blind else 0.2)
