"""The reconciler service. In `observe` it has no connection to Kubernetes, unless for a Lease of its own."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, suppress

import structlog
from prometheus_client import Metric

from rayledger_core.diagnosis.rules.second_operator import SECOND_OPERATOR, SECOND_OPERATOR_REMEDY
from rayledger_core.state import View
from rayledger_proto.base import Position
from rayledger_proto.observations import KubeCluster
from rayledger_proto.policy import Rival, Unmanaged
from rayledger_reconciler.event_recorder import EventRecorder
from rayledger_reconciler.executor import Executor
from rayledger_reconciler.heartbeat_monitor import watch_silences
from rayledger_reconciler.leader_election import LeaderElection
from rayledger_reconciler.metrics import view_metrics
from rayledger_reconciler.operator_conflicts import OperatorConflicts
from rayledger_reconciler.recovery import recover
from rayledger_reconciler.term import TakenOver, Term
from rayledger_runtime.bus import Bus, until_answered
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.incident_resync import answer_resyncs
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.metrics import gauge
from rayledger_runtime.service import Service, first_of
from rayledger_runtime.settings import Settings
from rayledger_runtime.stream_cluster import require_own_stream

log = structlog.get_logger()

BEAT_SECONDS = 2


class Reconciler(Service):
    name = "reconciler"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._term: Term | None = None
        self._view = View()
        self._rivals = OperatorConflicts()
        self._election: LeaderElection | None = None
        self._cluster: KubeCluster | None = None

    def waiting_for(self) -> str | None:
        if self._election is None:
            return "the Kubernetes API and NATS"
        if not self._election.leads:
            return self._election.waiting_for()
        if contested := ", ".join(self._rivals.found):
            return f"a restart: it has stood down in {contested}, where KubeRay is at work too; stop KubeRay first"
        return None if self._term and self._term.ready else "a snapshot from the watcher"

    def notes(self) -> Iterator[str]:
        for each in self._unmanaged:
            yield f"it does not manage namespace {each.namespace} ({each.message})"

    @property
    def _unmanaged(self) -> tuple[Unmanaged, ...]:
        return self._election.unmanaged if self._election and self._election.leads else ()

    def metrics(self) -> Iterator[Metric]:
        active = self._term is not None
        yield gauge("rayledger_reconciler_active", "0 while it stands by.", "", {(): active})
        contested = dict.fromkeys(self._rivals.found if active else (), 1)
        yield gauge("rayledger_stood_down", "1 where KubeRay is at work beside `manage`.", "namespace", contested)
        unmanaged = {each.namespace: 1 for each in self._unmanaged}
        yield gauge("rayledger_unmanaged", "1 where the leader does not hold the Lease.", "namespace", unmanaged)
        # Also during a snapshot, or every series would flicker once a day.
        if active and self._view.kinds:
            yield from view_metrics(self._view)

    async def run(self) -> None:
        settings = self.settings
        async with AsyncExitStack() as stack:
            needs_lease = settings.mode == "manage" or settings.lease_namespace
            kube = await stack.enter_async_context(Kube.connect(settings.context)) if needs_lease else None
            bus = await stack.enter_async_context(Bus.connect(settings, self.name))
            # No Lease can be had without the API server, which is just when a gap has to be opened.
            await first_of(self._stand(bus, kube), watch_silences(bus))

    async def _stand(self, bus: Bus, kube: Kube | None) -> None:
        settings, election = self.settings, LeaderElection(self.settings, self._rivals)
        if kube:
            election = await LeaderElection.join(kube, settings, self._rivals)
            self._cluster = await require_own_stream(bus, kube, settings)
        self._election = election
        await answer_resyncs(bus, lambda call: self._term.roll_call(call) if self._term else None)
        await first_of(
            self._lead_while_held(bus, kube if settings.mode == "manage" else None, election), election.run()
        )

    async def _lead_while_held(self, bus: Bus, kube: Kube | None, election: LeaderElection) -> None:
        try:
            while True:
                await election.until(lambda: election.leads)
                if election.held:
                    log.info("took the Lease", lease=", ".join(election.held))
                await self._lead_until_lapsed(bus, kube, election)
                log.warning("lost the Lease; standing by")
        except Exception:
            # Giving up the Lease would make this failure pass for the restart that ends a stand-down.
            election.gives_up = not self._rivals.found
            raise

    async def _lead_until_lapsed(self, bus: Bus, kube: Kube | None, election: LeaderElection) -> None:
        tenure = election.tenure

        def lapsed() -> bool:
            return not election.leads or election.tenure != tenure

        try:
            await first_of(self._serve_terms(bus, kube, election), self._beat(bus, lapsed), election.until(lapsed))
        except TakenOver:
            # After a freeze, news of the successor can come before the next look at the Lease.
            if not lapsed():
                raise
        finally:
            self._term = None

    async def _beat(self, bus: Bus, lapsed: Callable[[], bool]) -> None:
        """Each beat says that a complete view has caught up with where the stream ended a moment ago."""
        while True:
            with suppress(*BUS_ERRORS):
                bus.require_connection()
                head = (await bus.stream()).head
                while lapsed() or not (self._term and self._term.ready and self._term.after >= head):
                    await asyncio.sleep(0.1)
                await bus.send_heartbeat()
            await asyncio.sleep(BEAT_SECONDS)

    async def _serve_terms(self, bus: Bus, kube: Kube | None, election: LeaderElection) -> None:
        self._view, after = await until_answered(bus, "read the stream", lambda: recover(bus))
        while True:
            await election.until(lambda: election.settled)
            known = set(self._rivals.found)
            after = await self._serve_term(bus, kube, election, after)
            for namespace, rival in list(self._rivals.found.items()):
                if kube and namespace not in known:
                    election.renew_now()
                    await _protest(kube, rival, election.covers(namespace))

    async def _serve_term(self, bus: Bus, kube: Kube | None, election: LeaderElection, after: Position) -> Position:
        """It ends when a Lease is lost or taken, so that the stream says where the reconciler may act."""
        view, held = self._view, election.held
        limits = {"rivals": tuple(self._rivals.found.values()), "unmanaged": election.unmanaged}
        policy = self.settings.policy.model_copy(update=limits)
        executor = Executor(bus, kube, policy, lambda: election.held == held) if kube else None
        self._term = term = Term(bus, view, after, policy, executor, self._rivals, self._cluster)
        lookout = [self._rivals.await_newcomer(kube, self.settings, view)] if kube and self.settings.namespace else []
        try:
            await first_of(term.run(), election.until(lambda: election.held != held), *lookout)
        finally:
            self._term = None
            if executor:
                await executor.stop()
        return term.after


async def _protest(kube: Kube, rival: Rival, may_write: bool) -> None:
    message = f"KubeRay wrote {rival.written}, so rayledger has stood down in namespace {rival.owner.namespace}."
    log.error(message, remedy=SECOND_OPERATOR_REMEDY)
    try:
        if may_write:
            await EventRecorder(kube).announce(
                rival.owner, "Warning", SECOND_OPERATOR.name, f"{message} {SECOND_OPERATOR_REMEDY}"
            )
    except ApiError as error:
        log.warning("cannot create an Event", object=str(rival.owner), error=str(error))
