"""A term as the active reconciler: it applies events, runs reconcile passes, publishes their outputs and acts."""

import asyncio
import uuid
from contextlib import aclosing, suppress
from importlib.metadata import version

import structlog

from rayledger_core.engine.engine import Engine, Output
from rayledger_core.kube.timestamps import EPOCH
from rayledger_core.masking import masked_defaults
from rayledger_core.state import View
from rayledger_core.state.checkpoints import checkpoint, is_overdue
from rayledger_proto.base import Basis, Position
from rayledger_proto.decisions import Acted, Decided, Lagged, TermBegan
from rayledger_proto.envelope import Event, Stored
from rayledger_proto.incidents import Incident, IncidentChanged
from rayledger_proto.observations import KubeCluster, ObjectObserved, SnapshotBegan
from rayledger_proto.policy import Policy
from rayledger_reconciler.executor import Executor
from rayledger_reconciler.lag import LagTracker
from rayledger_reconciler.metrics import open_incidents
from rayledger_reconciler.operator_conflicts import OperatorConflicts
from rayledger_reconciler.resync import resync_events
from rayledger_runtime.bus import Bus, follow, until_answered
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.incident_resync import ResyncRequest
from rayledger_runtime.service import first_of
from rayledger_runtime.stream_cluster import require_own_snapshot

log = structlog.get_logger()

DEBOUNCE_SECONDS = 0.02
"""Changes come in bursts, and one pass handles a whole burst."""
POLL_SECONDS = 3
AWAIT_RESYNC_SECONDS = 3
"""How long a reconciler without a checkpoint waits for the ledger's open incidents, so that they keep their ids."""


class TakenOver(UserError):
    """Another reconciler has begun a term."""


class Term:
    def __init__(
        self,
        bus: Bus,
        view: View,
        after: Position,
        policy: Policy,
        executor: Executor | None,
        conflicts: OperatorConflicts,
        cluster: KubeCluster | None = None,
    ) -> None:
        self.after, self._conflicts, self._cluster = after, conflicts, cluster
        self._bus, self._view, self._executor = bus, view, executor
        # Events hold this policy and digests of what is planned with it. The executor has the unmasked one.
        self._policy = policy.model_copy(update={"pod_defaults": masked_defaults(policy.pod_defaults)})
        self._engine = Engine(uuid.uuid4().hex[:12], version("rayledger"))
        self._begun = False
        self._checkpointed = Position(0, 0)
        self._unapplied: set[str] = set()
        """Ids of our own events that the view does not have yet. A pass without them would repeat them."""
        self._acknowledged: set[str] = set()
        """Those of them that JetStream has acknowledged."""
        self._changed = asyncio.Event()
        self._lag = LagTracker()
        self._snapshot_began_at = EPOCH
        self._incidents_changed = after
        """No incident has changed after this position."""
        self._resync_queue: asyncio.Queue[list[Event]] = asyncio.Queue()
        self._knows_incidents = asyncio.Event()
        if view.term:
            self._knows_incidents.set()

    @property
    def ready(self) -> bool:
        snapshot = self._view.snapshot
        return self._begun and snapshot is not None and snapshot.ended == self._checkpointed

    @property
    def _may_reconcile(self) -> bool:
        return self.ready and not self._unapplied and self._bus.client.is_connected

    async def run(self) -> None:
        """Returns if the stream is recreated or loses events, since some of those may have been ours.

        Also returns at the first sign of KubeRay in a namespace: a new term cancels every action under way.
        """
        began = TermBegan(term=self._engine.term, version=self._engine.version, policy=self._policy)
        last_heartbeat = await until_answered(self._bus, "read the last heartbeat", self._bus.last_heartbeat)
        lagged = [Lagged(term=began.term, since=last_heartbeat)] if last_heartbeat else []
        for data in (began, *lagged):
            await self._send([self._bus.event(data)])
        await first_of(
            self._consume(),
            self._reconcile(),
            self._publish_resyncs(),
            self._request_snapshots(),
            self._detect_lost_events(),
        )

    def answer_resync(self, request: ResyncRequest) -> list[Incident] | None:
        """The open incidents, or None if they cannot be compared with the caller's at present."""
        if request.position is None:
            return open_incidents(self._view) if self.ready and self._knows_incidents.is_set() else None
        if not self._begun or self._unapplied or request.position < self._incidents_changed:
            return None
        known, engine = open_incidents(self._view), self._engine
        basis = Basis(term=engine.term, position=self._view.position, now=now(), version=engine.version, count=0)
        if events := list(filter(self._fits, map(self._bus.event, resync_events(request, known, basis)))):
            log.warning("NATS has lost changes of incidents; publishing them again", count=len(events))
            self._unapplied.update(event.id for event in events)
            self._resync_queue.put_nowait(events)
        if request.open <= {each.id for each in (*known, *request.lost)}:
            self._knows_incidents.set()
        return known

    async def _publish_resyncs(self) -> None:
        while True:
            await self._send(await self._resync_queue.get())

    async def _send(self, events: list[Event]) -> None:
        self._unapplied.update(event.id for event in events)
        await self._bus.publish_all(events)
        self._acknowledged = self._unapplied & (self._acknowledged | {event.id for event in events})

    async def _detect_lost_events(self) -> None:
        """Returns if NATS lost one of our events before anyone read it, as in a power cut. No position shows that."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if awaited := self._acknowledged & self._unapplied:
                with suppress(*BUS_ERRORS):
                    if (await self._bus.stream()).head <= self.after and awaited & self._unapplied:
                        log.warning("NATS has lost an event that it acknowledged; beginning a new term")
                        return

    async def _consume(self) -> None:
        async with aclosing(follow(self._bus, self.after)) as batches:
            async for batch in batches:
                for delivery in batch:
                    if delivery.position != (self.after.stream, self.after.sequence + 1):
                        self.after = Position(delivery.position.stream, delivery.position.sequence - 1)
                        return
                    self.after = delivery.position
                    await self._apply(stored := delivery.decode())
                    if self._shows_conflict(stored):
                        return
                self._changed.set()

    def _shows_conflict(self, stored: Stored) -> bool:
        data = stored.event.data
        return bool(self._executor and isinstance(data, ObjectObserved) and self._conflicts.check(self._view, data))

    async def _apply(self, stored: Stored) -> None:
        view, data = self._view, stored.event.data
        if self._cluster:
            require_own_snapshot(data, self._cluster)
        view.apply(stored)
        if view.dirty:
            self._lag.due(stored.event.time)
        if isinstance(data, SnapshotBegan):
            self._snapshot_began_at = stored.event.time
        self._unapplied.discard(stored.event.id)
        if isinstance(data, TermBegan):
            if self._begun and data.term != self._engine.term:
                raise TakenOver(
                    "another reconciler took over this installation", "give each its own --installation", exit_code=1
                )
            self._begun = data.term == self._engine.term
            if self._begun:
                await self._bus.request_snapshot("a reconciler took over")
        elif isinstance(data, IncidentChanged):
            self._incidents_changed = stored.position
        elif isinstance(data, Acted) and self._executor:
            self._executor.on_outcome(data)
        elif self._begun and view.snapshot and view.snapshot.ended == stored.position:
            parts = checkpoint(view, self._engine.term, self._policy)
            await self._bus.publish_all(map(self._bus.event, parts))
            # Replay starts from what was saved, so live running does too.
            view.restore({key: entry for part in parts for key, entry in part.entries.items()})
            # No pass can run during a snapshot, nor before the first of a term.
            self._lag.forget_since(self._snapshot_began_at if any(self._checkpointed) else EPOCH)
            self._checkpointed = stored.position
            self._lag.due(now())
            self._conflicts.took_over(now())

    async def _request_snapshots(self) -> None:
        overdue: Position | None = None
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if self._view.needs_snapshot(now()):
                await self._bus.request_snapshot("the reconciler's view is incomplete")
            elif is_overdue(self._view) and overdue != self._checkpointed:
                # Ask once, since the view may lag behind the answer. A watcher that is down takes one when it starts.
                overdue = self._checkpointed
                await self._bus.request_snapshot("many events have come since the last")

    async def _reconcile(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(AWAIT_RESYNC_SECONDS):
                await self._knows_incidents.wait()
        self._knows_incidents.set()
        while True:
            wake_at = self._engine.wake_at if self._may_reconcile else None
            with suppress(TimeoutError):
                async with asyncio.timeout((wake_at - now()).total_seconds() if wake_at else None):
                    await self._changed.wait()
            await asyncio.sleep(DEBOUNCE_SECONDS)
            self._changed.clear()
            if self._may_reconcile:
                await self._run_pass()

    async def _run_pass(self) -> None:
        time, capacity = now(), self._executor.capacity if self._executor else None
        self._lag.due(min(time, self._engine.wake_at or time))
        outputs = self._engine.run(self._view, time, self._policy, capacity)
        behind_since = self._lag.pass_ran(time, crowded=self._engine.crowded)
        await self._publish(outputs)
        if behind_since:
            await self._send([self._bus.event(Lagged(term=self._engine.term, since=behind_since))])

    async def _publish(self, outputs: list[Output]) -> None:
        events = list(filter(self._fits, map(self._bus.event, outputs)))
        await self._send(events)
        for event in events:
            if isinstance(event.data, Decided) and self._executor:
                self._executor.start(event.id, event.data, self._view)
            elif isinstance(change := event.data, IncidentChanged):
                incident = change.incident
                log.info(f"incident {change.change}", id=incident.id, kind=incident.kind, object=event.subject)

    def _fits(self, event: Event) -> bool:
        if not (fits := self._bus.fits(event)):
            log.error("an event is over NATS's max_payload, so it is dropped", type=event.type, object=event.subject)
        return fits
