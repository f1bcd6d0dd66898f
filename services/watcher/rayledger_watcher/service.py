"""The watcher's life: a snapshot, then changes until something calls for another snapshot."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import structlog
from prometheus_client import Metric

from rayledger_proto.base import Payload
from rayledger_proto.gaps import GapCause
from rayledger_proto.observations import ObjectObserved, SnapshotBegan, SnapshotEnded
from rayledger_runtime import rights
from rayledger_runtime.bus import Bus, until_answered
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.metrics import counter, gauge
from rayledger_runtime.service import Service, first_of
from rayledger_runtime.settings import Settings
from rayledger_runtime.stream_cluster import claim_stream
from rayledger_watcher.heartbeat import Heartbeat
from rayledger_watcher.masking_key import masking_key
from rayledger_watcher.outbox import Outbox
from rayledger_watcher.progress import WatchProgress
from rayledger_watcher.reflector import Context, Expired, Reflector, is_allowed
from rayledger_watcher.same_cluster import SameCluster
from rayledger_watcher.snapshot import Snapshot
from rayledger_watcher.transform import Transformer
from rayledger_watcher.watch_specs import WatchSpec

log = structlog.get_logger()

BEAT_SECONDS = 2
SNAPSHOT_SECONDS = 24 * 3600
GATHER_SECONDS = 0.3
"""Services that start together each ask for a snapshot. Waiting this long lets one serve them all."""
LONGEST_PAUSE_SECONDS = 30
"""Between snapshots that keep expiring, and between attempts at what was refused."""


class Watcher(Service):
    name = "watcher"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._sight = WatchProgress(self._lapsed)
        self._heartbeat: Heartbeat | None = None
        self._wanted, self._beat_due = asyncio.Event(), asyncio.Event()
        self._reason = "the watcher started"
        self._owes_snapshot = False
        """Something was missed that no snapshot so far makes up for."""
        self._under_way = ""
        """The id of the snapshot whose end has yet to be published."""
        self._ended: SnapshotEnded | None = None
        self._obstacle = ""
        self._snapshots = 0
        self._changes: Counter[str] = Counter()

    def waiting_for(self) -> str | None:
        if self._obstacle:
            return f"a snapshot ({self._obstacle})"
        if self._sight.failing or (self._ended and self._sight.lapsed):
            return "the Kubernetes API"
        if self._ended is None:
            return "the first snapshot"
        return "a snapshot" if self._heartbeat and self._heartbeat.gap else None

    def notes(self) -> Iterator[str]:
        for namespace, reason in self._ended.lost_namespaces.items() if self._ended else ():
            yield f"namespace {namespace} is not recorded: {reason}"

    def metrics(self) -> Iterator[Metric]:
        broken = len(self._sight.failing)
        yield gauge("rayledger_watcher_broken_watches", "Watches that cannot be resumed at present.", "", {(): broken})
        yield counter("rayledger_watcher_snapshots", "Snapshots published.", "", {(): self._snapshots})
        yield counter("rayledger_watcher_changes", "Changes seen, apart from snapshots.", "kind", self._changes)

    async def run(self) -> None:
        async with Kube.connect(self.settings.context) as self._kube, Bus.connect(self.settings, self.name) as bus:
            self._bus, self._same_cluster = bus, SameCluster(self._kube, self.settings)
            with suppress(ApiError):
                await rights.require(self._kube, rights.WATCHING, self.settings.namespace)
            await bus.listen(bus.subjects.snapshot_request, self._want_snapshot)
            await self._claim_stream(GATHER_SECONDS)
            self._sight = WatchProgress(self._lapsed)
            self._heartbeat = Heartbeat(bus, await until_answered(bus, "read the last heartbeat", bus.last_heartbeat))
            stream = await until_answered(bus, "read the stream", bus.stream)
            outbox = Outbox(self._publish)
            await first_of(
                self._watch(outbox, masking_key(self.settings)),
                outbox.run(),
                self._keep_beating(self._heartbeat, stream.created),
                self._same_cluster.keep_confirming(),
            )

    def _want_snapshot(self, reason: str) -> None:
        if not self._wanted.is_set():
            self._reason = reason
        self._wanted.set()

    def _miss(self, cause: GapCause, message: str, *, needs_snapshot: bool = True) -> None:
        assert self._heartbeat
        self._heartbeat.miss(cause, message)
        if needs_snapshot:
            self._owes_snapshot = True
            self._want_snapshot(message)

    def _lapsed(self) -> None:
        self._miss("watcher-silent", self._obstacle or self._sight.trouble, needs_snapshot=not self._under_way)

    async def _watch(self, outbox: Outbox, key: bytes) -> None:
        pause = GATHER_SECONDS
        while True:
            began = time.monotonic()
            context = Context(
                self._kube, Transformer(self.settings, key, self._bus.client.max_payload), outbox, self._sight
            )
            snapshot = Snapshot(self.settings, context, self._reflector)
            self._under_way, self._owes_snapshot = snapshot.id, False
            self._wanted.clear()
            try:
                await first_of(self._reflect(snapshot, outbox), self._await_next_snapshot())
            except Expired as error:
                log.warning("taking a snapshot anew", reason=str(error))
                self._miss("watch-expired", str(error))
                again = self._under_way or time.monotonic() - began < LONGEST_PAUSE_SECONDS
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS) if again else GATHER_SECONDS
                await self._claim_stream(pause)

    def _reflector(self, source: WatchSpec, context: Context) -> Reflector:
        return Reflector(source, context, self._same_cluster.confirm, self._relisted)

    def _relisted(self, message: str) -> None:
        if self._ended:
            self._miss("watch-expired", message, needs_snapshot=False)

    async def _reflect(self, snapshot: Snapshot, outbox: Outbox) -> None:
        """Takes the snapshot and follows its watches. Without a namespace that can be seen, it never ends."""
        async with snapshot.listed(self._reason, self._cluster):
            refusal = snapshot.refusal() if snapshot.sees_nothing else None
            if refusal is None:
                self._obstacle = ""
                outbox.put(snapshot.ending())
            elif self._ended is None:
                raise refusal
            else:
                # Once it has worked, a missing CRD or right may be someone's work in progress.
                log.warning("cannot take a snapshot; trying again", error=str(refusal))
                self._obstacle = str(refusal)
            await self._await_permission(list(snapshot.refused))
            if refusal:
                raise Expired("what was refused can be watched again")
            self._want_snapshot("what was refused can be watched again")

    async def _await_permission(self, refused: list[WatchSpec]) -> None:
        pause = 5
        while True:
            await asyncio.sleep(pause)
            if any(await asyncio.gather(*(is_allowed(self._kube, source) for source in refused))):
                return
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    async def _await_next_snapshot(self) -> None:
        """Watches that are cut off catch up first: a list shows how things stand, and not the way there."""
        await self._wanted.wait()
        while self._under_way or self._sight.lapsed or self._sight.failing:
            await asyncio.sleep(GATHER_SECONDS)
        await self._claim_stream(GATHER_SECONDS)

    async def _claim_stream(self, pause: float) -> None:
        while True:
            await asyncio.sleep(pause)
            try:
                self._cluster = await self._same_cluster.confirm()
                break
            except ApiError as error:
                log.warning("cannot learn which cluster this is; trying again", error=str(error))
                pause = BEAT_SECONDS
        await claim_stream(self._bus, self._cluster)

    async def _publish(self, payloads: Sequence[Payload]) -> None:
        first = payloads[0]
        changed = first.ref.kind if isinstance(first, ObjectObserved) and first.change != "listed" else None
        if isinstance(first, SnapshotBegan):
            self._publishing = first.snapshot
        if changed and ((self._heartbeat and self._heartbeat.gap) or self._sight.is_behind(changed)):
            payloads = [first.model_copy(update={"late": True})]
        cause = None if changed else self._publishing
        await self._bus.publish_all(self._bus.event(each, cause=cause) for each in payloads)
        if changed:
            self._changes[changed] += 1
        elif isinstance(first, SnapshotEnded) and first.snapshot == self._under_way:
            self._ended, self._under_way, self._snapshots = first, "", self._snapshots + 1
            for note in self.notes():
                log.warning(note)
            self._beat_due.set()

    async def _keep_beating(self, heartbeat: Heartbeat, stream: int) -> None:
        """Also notices what calls for a snapshot."""
        bus, reconnects, daily = self._bus, self._bus.reconnects, time.monotonic() + SNAPSHOT_SECONDS
        while True:
            self._beat_due.clear()
            with suppress(*BUS_ERRORS):
                created = (await bus.stream()).created
                if bus.reconnects != reconnects:
                    self._miss("bus-outage", "NATS could not be reached")
                elif created != stream:
                    self._want_snapshot("the stream was made anew")
                elif time.monotonic() > daily:
                    self._want_snapshot("daily")
                    daily += SNAPSHOT_SECONDS
                stream, reconnects = created, bus.reconnects
                made_up_for = not (self._under_way or self._owes_snapshot)
                if self._sight.lapsed:
                    self._lapsed()
                    await heartbeat.open_gap((stream, self._snapshots))
                elif self._ended and (made_up_for or not heartbeat.gap):
                    await heartbeat.beat(self._sight.proof.time)
                self._sight.note_running()
            with suppress(TimeoutError):
                async with asyncio.timeout(BEAT_SECONDS):
                    await self._beat_due.wait()
