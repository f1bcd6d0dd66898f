"""The watcher's main loop: it publishes a snapshot, then every change, until another snapshot is needed."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime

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
from rayledger_runtime.service import BaseService, first_of
from rayledger_runtime.settings import Settings
from rayledger_runtime.stream_cluster import claim_stream
from rayledger_watcher.heartbeat import Heartbeat
from rayledger_watcher.masking_key import masking_key
from rayledger_watcher.outbox import Outbox
from rayledger_watcher.progress import Moment, WatchProgress
from rayledger_watcher.reflector import (
    WATCH_SECONDS,
    Reflector,
    WatchContext,
    WatchExpired,
    WatchRefused,
    is_refusal_outdated,
)
from rayledger_watcher.same_cluster import SameClusterCheck
from rayledger_watcher.snapshot import Snapshot
from rayledger_watcher.transform import Transformer
from rayledger_watcher.watch_specs import WatchSpec

log = structlog.get_logger()

HEARTBEAT_SECONDS = 2
SNAPSHOT_SECONDS = 24 * 3600
DEBOUNCE_SECONDS = 0.3
"""Services that start together each ask for a snapshot. Waiting this long lets one serve them all."""
MAX_BACKOFF_SECONDS = 30
"""The longest backoff between snapshots that keep expiring, and between retries of refused watches."""


class Watcher(BaseService):
    name = "watcher"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._progress = WatchProgress(self._on_stale)
        self._heartbeat: Heartbeat | None = None
        self._snapshot_wanted, self._heartbeat_due = asyncio.Event(), asyncio.Event()
        self._snapshot_reason = "the watcher started"
        self._owes_snapshot = False
        """Changes were missed, and no snapshot has begun since."""
        self._open_snapshot = ""
        """The id of the snapshot whose end has yet to be published."""
        self._last_end_mark: SnapshotEnded | None = None
        self._refusal = ""
        """Why no snapshot can be taken, if a required watch is refused in every namespace."""
        self._snapshots = 0
        self._changes: Counter[str] = Counter()

    def waiting_for(self) -> str | None:
        if self._refusal:
            return f"a snapshot ({self._refusal})"
        if self._progress.failing or (self._last_end_mark and self._progress.is_stale):
            return "the Kubernetes API"
        if self._last_end_mark is None:
            return "the first snapshot"
        return "a snapshot" if self._heartbeat and self._heartbeat.gap else None

    def notes(self) -> Iterator[str]:
        for namespace, reason in self._last_end_mark.lost_namespaces.items() if self._last_end_mark else ():
            yield f"namespace {namespace} is not recorded: {reason}"

    def metrics(self) -> Iterator[Metric]:
        broken = len(self._progress.failing)
        yield gauge("rayledger_watcher_broken_watches", "Watches that cannot be resumed at present.", "", {(): broken})
        yield counter("rayledger_watcher_snapshots", "Snapshots published.", "", {(): self._snapshots})
        yield counter("rayledger_watcher_changes", "Changes seen, apart from snapshots.", "kind", self._changes)

    async def run(self) -> None:
        async with Kube.connect(self.settings.context) as self._kube, Bus.connect(self.settings, self.name) as bus:
            self._bus, self._same_cluster = bus, SameClusterCheck(self._kube, self.settings)
            with suppress(ApiError):
                await rights.require(self._kube, rights.WATCHING, self.settings.namespace)
            await bus.listen(bus.subjects.snapshot_request, self._want_snapshot)
            await self._claim_stream(DEBOUNCE_SECONDS)
            self._progress = WatchProgress(self._on_stale)
            self._heartbeat = Heartbeat(bus, await until_answered(bus, "read the last heartbeat", self._last_proof))
            stream = await until_answered(bus, "read the stream", bus.stream)
            outbox = Outbox(self._publish)
            await first_of(
                self._watch(outbox, masking_key(self.settings)),
                outbox.run(),
                self._send_heartbeats(self._heartbeat, stream.created),
                self._same_cluster.keep_confirming(),
            )

    async def _last_proof(self) -> datetime | None:
        """That of an earlier watcher, which may have stopped between its first snapshot and its first heartbeat."""
        if heartbeat := await self._bus.last_heartbeat():
            return heartbeat
        event = await self._bus.last(SnapshotBegan.topic)
        return event.time if event else None

    def _want_snapshot(self, reason: str) -> None:
        if not self._snapshot_wanted.is_set():
            self._snapshot_reason = reason
        self._snapshot_wanted.set()

    def _note_gap(self, cause: GapCause, message: str, *, needs_snapshot: bool = True) -> None:
        assert self._heartbeat
        self._heartbeat.note_gap(cause, message)
        if needs_snapshot:
            self._owes_snapshot = True
            self._want_snapshot(message)

    def _on_stale(self) -> None:
        self._note_gap(
            "watcher-silent", self._refusal or self._progress.stale_reason, needs_snapshot=not self._open_snapshot
        )

    async def _watch(self, outbox: Outbox, key: bytes) -> None:
        pause = DEBOUNCE_SECONDS
        while True:
            began = time.monotonic()
            context = WatchContext(
                self._kube, Transformer(self.settings, key, self._bus.client.max_payload), outbox, self._progress
            )
            snapshot = Snapshot(self.settings, context, self._reflector)
            self._open_snapshot, self._owes_snapshot = snapshot.id, False
            self._snapshot_wanted.clear()
            try:
                await first_of(self._run_snapshot(snapshot, outbox), self._await_next_snapshot())
            except WatchExpired as error:
                log.warning("taking a new snapshot", reason=str(error))
                self._note_gap("watch-expired", str(error))
                repeatedly = self._open_snapshot or time.monotonic() - began < MAX_BACKOFF_SECONDS
                pause = min(2 * pause, MAX_BACKOFF_SECONDS) if repeatedly else DEBOUNCE_SECONDS
                await self._claim_stream(pause)

    def _reflector(self, spec: WatchSpec, context: WatchContext) -> Reflector:
        return Reflector(spec, context, self._same_cluster.confirm, self._on_relisted, self._want_snapshot)

    def _on_relisted(self, message: str) -> None:
        if self._last_end_mark:
            self._note_gap("watch-expired", message, needs_snapshot=False)

    async def _run_snapshot(self, snapshot: Snapshot, outbox: Outbox) -> None:
        """Takes the snapshot and runs its watches. If every namespace is refused, its end mark is not published."""
        async with snapshot.listed(self._snapshot_reason, self._cluster):
            refusal = snapshot.refusal() if snapshot.all_namespaces_refused else None
            if refusal is None:
                self._refusal = ""
                outbox.put(snapshot.end_mark())
            elif self._last_end_mark is None:
                raise refusal
            else:
                # An earlier snapshot worked, so the CRD or right may be missing only for a moment.
                log.warning("cannot take a snapshot; trying again", error=str(refusal))
                self._refusal = str(refusal)
            await self._await_permission(snapshot.worth_retrying())
            if refusal:
                raise WatchExpired("what was refused can be watched again")
            self._want_snapshot("a right or a CRD has changed")

    async def _await_permission(self, refused: dict[WatchSpec, WatchRefused]) -> None:
        pause = 5
        while True:
            await asyncio.sleep(pause)
            if any(await asyncio.gather(*(is_refusal_outdated(self._kube, *each) for each in refused.items()))):
                return
            pause = min(2 * pause, MAX_BACKOFF_SECONDS)

    async def _await_next_snapshot(self) -> None:
        """Lets interrupted watches catch up first, since a list shows only the present and not the changes."""
        await self._snapshot_wanted.wait()
        # A watch that should have ended by now may be dead, which shows only if it is given time to fail.
        due, progress = Moment.now().plus(-WATCH_SECONDS), self._progress
        while self._open_snapshot or progress.is_stale or progress.failing or progress.proof < due:
            await asyncio.sleep(DEBOUNCE_SECONDS)
        await self._claim_stream(DEBOUNCE_SECONDS)

    async def _claim_stream(self, pause: float) -> None:
        while True:
            await asyncio.sleep(pause)
            try:
                self._cluster = await self._same_cluster.confirm()
                break
            except ApiError as error:
                log.warning("cannot learn which cluster this is; trying again", error=str(error))
                pause = HEARTBEAT_SECONDS
        await claim_stream(self._bus, self._cluster)

    async def _publish(self, payloads: Sequence[Payload]) -> None:
        first = payloads[0]
        changed = first.ref.kind if isinstance(first, ObjectObserved) and first.change != "listed" else None
        if isinstance(first, SnapshotBegan):
            self._publishing = first.snapshot
        if changed and ((self._heartbeat and self._heartbeat.gap) or self._progress.is_behind(changed)):
            payloads = [first.model_copy(update={"late": True})]
        cause = None if changed else self._publishing
        await self._bus.publish_all(self._bus.event(each, cause=cause) for each in payloads)
        if changed:
            self._changes[changed] += 1
        elif isinstance(first, SnapshotEnded) and first.snapshot == self._open_snapshot:
            self._last_end_mark, self._open_snapshot, self._snapshots = first, "", self._snapshots + 1
            for note in self.notes():
                log.warning(note)
            self._heartbeat_due.set()

    async def _send_heartbeats(self, heartbeat: Heartbeat, stream: int) -> None:
        """Sends heartbeats or reports a gap, and asks for a snapshot after a NATS outage, a wiped stream or a day."""
        bus, reconnects, next_daily = self._bus, self._bus.reconnects, time.monotonic() + SNAPSHOT_SECONDS
        while True:
            self._heartbeat_due.clear()
            with suppress(*BUS_ERRORS):
                created = (await bus.stream()).created
                if bus.reconnects != reconnects:
                    self._note_gap("bus-outage", "NATS could not be reached")
                elif created != stream:
                    self._want_snapshot("the stream was made anew")
                elif time.monotonic() > next_daily:
                    self._want_snapshot("daily")
                    next_daily += SNAPSHOT_SECONDS
                stream, reconnects = created, bus.reconnects
                caught_up = not (self._open_snapshot or self._owes_snapshot)
                if self._progress.is_stale:
                    self._on_stale()
                    await heartbeat.open_gap((stream, self._snapshots))
                elif self._last_end_mark and (caught_up or not heartbeat.gap):
                    await heartbeat.send(self._progress.proof.time)
                self._progress.note_running()
            with suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await self._heartbeat_due.wait()
