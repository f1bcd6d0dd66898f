"""The reconciler service. In `observe` mode it connects to Kubernetes only if it is to hold a Lease."""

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
from rayledger_reconciler.heartbeat_monitor import monitor_heartbeats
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
from rayledger_runtime.service import BaseService, first_of
from rayledger_runtime.settings import Settings
from rayledger_runtime.stream_cluster import require_own_stream

log = structlog.get_logger()

HEARTBEAT_SECONDS = 2


class Reconciler(BaseService):
    name = "reconciler"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._term: Term | None = None
        self._view = View()
        self._conflicts = OperatorConflicts()
        self._election: LeaderElection | None = None
        self._cluster: KubeCluster | None = None

    def waiting_for(self) -> str | None:
        if self._election is None:
            return "the Kubernetes API and NATS"
        if not self._election.leads:
            return self._election.waiting_for()
        if conflicted := ", ".join(self._conflicts.found):
            return f"a restart: it has stood down in {conflicted}, where KubeRay is at work too; stop KubeRay first"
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
        conflicted = dict.fromkeys(self._conflicts.found if active else (), 1)
        yield gauge("rayledger_stood_down", "1 where KubeRay is at work beside `manage`.", "namespace", conflicted)
        unmanaged = {each.namespace: 1 for each in self._unmanaged}
        yield gauge("rayledger_unmanaged", "1 where the leader does not hold the Lease.", "namespace", unmanaged)
        # Not only when the view is complete, or every series would vanish during the daily snapshot.
        if active and self._view.kinds:
            yield from view_metrics(self._view)

    async def run(self) -> None:
        settings = self.settings
        async with AsyncExitStack() as stack:
            needs_lease = settings.mode == "manage" or settings.lease_namespace
            kube = await stack.enter_async_context(Kube.connect(settings.context)) if needs_lease else None
            bus = await stack.enter_async_context(Bus.connect(settings, self.name))
            # This does not wait for the Lease, since gaps must be opened even while the API server is down.
            await first_of(self._run_for_leader(bus, kube), monitor_heartbeats(bus))

    async def _run_for_leader(self, bus: Bus, kube: Kube | None) -> None:
        settings, election = self.settings, LeaderElection(self.settings, self._conflicts)
        if kube:
            election = await LeaderElection.join(kube, settings, self._conflicts)
            self._cluster = await require_own_stream(bus, kube, settings)
        self._election = election
        await answer_resyncs(bus, lambda request: self._term.answer_resync(request) if self._term else None)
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
            # Giving up the Lease would make this failure look like the restart that ends a stand-down.
            election.release_on_exit = not self._conflicts.found
            raise

    async def _lead_until_lapsed(self, bus: Bus, kube: Kube | None, election: LeaderElection) -> None:
        tenure = election.tenure

        def lapsed() -> bool:
            return not election.leads or election.tenure != tenure

        try:
            await first_of(
                self._run_terms(bus, kube, election), self._send_heartbeats(bus, lapsed), election.until(lapsed)
            )
        except TakenOver:
            # After a freeze, the successor's first event can arrive before the Lease is next checked.
            if not lapsed():
                raise
        finally:
            self._term = None

    async def _send_heartbeats(self, bus: Bus, lapsed: Callable[[], bool]) -> None:
        """Each heartbeat says that a complete view has caught up with where the stream ended a moment ago."""
        while True:
            with suppress(*BUS_ERRORS):
                bus.require_connection()
                head = (await bus.stream()).head
                while lapsed() or not (self._term and self._term.ready and self._term.after >= head):
                    await asyncio.sleep(0.1)
                await bus.send_heartbeat()
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def _run_terms(self, bus: Bus, kube: Kube | None, election: LeaderElection) -> None:
        self._view, after = await until_answered(bus, "read the stream", lambda: recover(bus))
        while True:
            await election.until(lambda: election.settled)
            known = set(self._conflicts.found)
            after = await self._run_term(bus, kube, election, after)
            for namespace, conflict in list(self._conflicts.found.items()):
                if kube and namespace not in known:
                    election.renew_now()
                    await _report_conflict(kube, conflict, election.covers(namespace))

    async def _run_term(self, bus: Bus, kube: Kube | None, election: LeaderElection, after: Position) -> Position:
        """A term ends when a Lease is lost or taken, so that the stream says where the reconciler may act."""
        view, held = self._view, election.held
        limits = {"rivals": tuple(self._conflicts.found.values()), "unmanaged": election.unmanaged}
        policy = self.settings.policy.model_copy(update=limits)
        executor = Executor(bus, kube, policy, lambda: election.held == held) if kube else None
        self._term = term = Term(bus, view, after, policy, executor, self._conflicts, self._cluster)
        kuberay_checks = (
            [self._conflicts.await_kuberay_start(kube, self.settings, view)] if kube and self.settings.namespace else []
        )
        try:
            await first_of(term.run(), election.until(lambda: election.held != held), *kuberay_checks)
        finally:
            self._term = None
            if executor:
                await executor.stop()
        return term.after


async def _report_conflict(kube: Kube, conflict: Rival, may_write: bool) -> None:
    message = f"KubeRay wrote {conflict.written}, so rayledger has stood down in namespace {conflict.owner.namespace}."
    log.error(message, remedy=SECOND_OPERATOR_REMEDY)
    try:
        if may_write:
            text = f"{message} {SECOND_OPERATOR_REMEDY}"
            await EventRecorder(kube).record(conflict.owner, "Warning", SECOND_OPERATOR.name, text)
    except ApiError as error:
        log.warning("cannot create an Event", object=str(conflict.owner), error=str(error))
