"""One term as the active reconciler: fold, look, publish, act."""

import asyncio
import uuid
from contextlib import aclosing, suppress
from importlib.metadata import version

import structlog

from rayledger_core.engine.engine import Engine, Output
from rayledger_core.masking import masked_defaults
from rayledger_core.state import View
from rayledger_core.state.checkpoints import checkpoint, is_overdue
from rayledger_proto.base import Basis, Position
from rayledger_proto.decisions import Acted, Decided, TermBegan
from rayledger_proto.envelope import Event, Stored
from rayledger_proto.incidents import Incident, IncidentChanged
from rayledger_proto.lag import Lagged
from rayledger_proto.observations import KubeCluster, ObjectObserved
from rayledger_proto.policy import Policy
from rayledger_reconciler.executor import Executor
from rayledger_reconciler.lag import Lag
from rayledger_reconciler.metrics import open_incidents
from rayledger_reconciler.operator_conflicts import OperatorConflicts
from rayledger_reconciler.resync import restorations
from rayledger_runtime.bus import Bus, follow, until_answered
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.incident_resync import ResyncRequest
from rayledger_runtime.service import first_of
from rayledger_runtime.stream_cluster import require_own_snapshot

log = structlog.get_logger()

GATHER_SECONDS = 0.02
"""Changes come in bursts, and one look serves a whole burst."""
ASK_AGAIN_SECONDS = 3
AWAIT_LEDGER_SECONDS = 3
"""How long a reconciler with no memory waits for the ledger's open incidents, so that they keep their ids."""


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
        rivals: OperatorConflicts,
        cluster: KubeCluster | None = None,
    ) -> None:
        self.after, self._rivals, self._cluster = after, rivals, cluster
        self._bus, self._view, self._executor = bus, view, executor
        # Events hold this policy and digests of what is planned with it. The executor has the unmasked one.
        self._policy = policy.model_copy(update={"pod_defaults": masked_defaults(policy.pod_defaults)})
        self._agenda = Engine(uuid.uuid4().hex[:12], version("rayledger"))
        self._begun = False
        self._checkpointed = Position(0, 0)
        self._unfolded: set[str] = set()
        """Our own events that have not come back yet. Looking again without them would repeat them."""
        self._acknowledged: set[str] = set()
        """Those of them that JetStream has said it holds."""
        self._changed = asyncio.Event()
        self._lag = Lag()
        self._incidents_changed = after
        """No incident has changed after this position."""
        self._restoring: asyncio.Queue[list[Event]] = asyncio.Queue()
        self._has_memory = asyncio.Event()
        if view.term:
            self._has_memory.set()

    @property
    def ready(self) -> bool:
        snapshot = self._view.snapshot
        return self._begun and snapshot is not None and snapshot.ended == self._checkpointed

    @property
    def _may_look(self) -> bool:
        return self.ready and not self._unfolded and self._bus.client.is_connected

    async def run(self) -> None:
        """Returns if the stream is made anew or loses events, either of which may have taken ours with it.

        Also returns at the first sign of KubeRay in a namespace: a new term calls off every action under way.
        """
        began = TermBegan(term=self._agenda.term, version=self._agenda.version, policy=self._policy)
        last_beat = await until_answered(self._bus, "read the last heartbeat", self._bus.last_heartbeat)
        lagged = [Lagged(term=began.term, since=last_beat)] if last_beat else []
        for data in (began, *lagged):
            await self._send([self._bus.event(data)])
        await first_of(self._fold(), self._look(), self._restore(), self._ask_for_snapshots(), self._miss_our_own())

    def roll_call(self, call: ResyncRequest) -> list[Incident] | None:
        """The open incidents, or None if they cannot be compared with the caller's at present."""
        if call.position is None:
            return open_incidents(self._view) if self.ready and self._has_memory.is_set() else None
        if not self._begun or self._unfolded or call.position < self._incidents_changed:
            return None
        known, agenda = open_incidents(self._view), self._agenda
        basis = Basis(term=agenda.term, position=self._view.position, now=now(), version=agenda.version, count=0)
        if events := list(filter(self._fits, map(self._bus.event, restorations(call, known, basis)))):
            log.warning("NATS has lost changes of incidents; publishing them again", count=len(events))
            self._unfolded.update(event.id for event in events)
            self._restoring.put_nowait(events)
        if call.open <= {each.id for each in (*known, *call.lost)}:
            self._has_memory.set()
        return known

    async def _restore(self) -> None:
        while True:
            await self._send(await self._restoring.get())

    async def _send(self, events: list[Event]) -> None:
        self._unfolded.update(event.id for event in events)
        await self._bus.publish_all(events)
        self._acknowledged = self._unfolded & (self._acknowledged | {event.id for event in events})

    async def _miss_our_own(self) -> None:
        """A power cut can take an event that nobody has read yet, and then no position shows the loss."""
        while True:
            await asyncio.sleep(ASK_AGAIN_SECONDS)
            if awaited := self._acknowledged & self._unfolded:
                with suppress(*BUS_ERRORS):
                    if (await self._bus.stream()).head <= self.after and awaited & self._unfolded:
                        log.warning("NATS has lost an event that it acknowledged; beginning a new term")
                        return

    async def _fold(self) -> None:
        async with aclosing(follow(self._bus, self.after)) as batches:
            async for batch in batches:
                for delivery in batch:
                    if delivery.position != (self.after.stream, self.after.sequence + 1):
                        self.after = Position(delivery.position.stream, delivery.position.sequence - 1)
                        return
                    self.after = delivery.position
                    await self._take(stored := delivery.decode())
                    if self._shows_rival(stored):
                        return
                self._changed.set()

    def _shows_rival(self, stored: Stored) -> bool:
        data = stored.event.data
        return bool(self._executor and isinstance(data, ObjectObserved) and self._rivals.notice(self._view, data))

    async def _take(self, stored: Stored) -> None:
        view, data = self._view, stored.event.data
        if self._cluster:
            require_own_snapshot(data, self._cluster)
        view.apply(stored)
        if view.dirty:
            self._lag.due(stored.event.time)
        self._unfolded.discard(stored.event.id)
        if isinstance(data, TermBegan):
            if self._begun and data.term != self._agenda.term:
                raise TakenOver(
                    "another reconciler took over this installation; give each its own --installation", exit_code=1
                )
            self._begun = data.term == self._agenda.term
            if self._begun:
                await self._bus.request_snapshot("a reconciler took over")
        elif isinstance(data, IncidentChanged):
            self._incidents_changed = stored.position
        elif isinstance(data, Acted) and self._executor:
            self._executor.heard(data)
        elif self._begun and view.snapshot and view.snapshot.ended == stored.position:
            parts = checkpoint(view, self._agenda.term, self._policy)
            await self._bus.publish_all(map(self._bus.event, parts))
            # Replay starts from what was saved, so live running does too.
            view.restore({key: entry for part in parts for key, entry in part.entries.items()})
            self._checkpointed = stored.position
            self._lag.clear()
            self._lag.due(now())
            self._rivals.took_over(now())

    async def _ask_for_snapshots(self) -> None:
        overdue: Position | None = None
        while True:
            await asyncio.sleep(ASK_AGAIN_SECONDS)
            if self._view.needs_snapshot(now()):
                await self._bus.request_snapshot("the reconciler's view is incomplete")
            elif is_overdue(self._view) and overdue != self._checkpointed:
                # Once, since the view may lag behind the answer. A watcher that misses this takes one on its return.
                overdue = self._checkpointed
                await self._bus.request_snapshot("many events have come since the last")

    async def _look(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(AWAIT_LEDGER_SECONDS):
                await self._has_memory.wait()
        self._has_memory.set()
        while True:
            wake_at = self._agenda.wake_at if self._may_look else None
            with suppress(TimeoutError):
                async with asyncio.timeout((wake_at - now()).total_seconds() if wake_at else None):
                    await self._changed.wait()
            await asyncio.sleep(GATHER_SECONDS)
            self._changed.clear()
            if self._may_look:
                await self._run_round()

    async def _run_round(self) -> None:
        time, room = now(), self._executor.room if self._executor else None
        self._lag.due(min(time, self._agenda.wake_at or time))
        verdicts = self._agenda.run(self._view, time, self._policy, room)
        behind_since = self._lag.looked(time, crowded=self._agenda.crowded)
        await self._publish(verdicts)
        if behind_since:
            await self._send([self._bus.event(Lagged(term=self._agenda.term, since=behind_since))])

    async def _publish(self, verdicts: list[Output]) -> None:
        events = list(filter(self._fits, map(self._bus.event, verdicts)))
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
