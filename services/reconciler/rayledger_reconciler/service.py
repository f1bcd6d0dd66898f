"""The reconciler service. In `observe` it has no connection to Kubernetes, unless for a Lease of its own."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress

import structlog
from prometheus_client import Metric

from rayledger_core.diagnoses.shared.rivals import KIND as SECOND_OPERATOR
from rayledger_core.diagnoses.shared.rivals import REMEDY
from rayledger_core.view import View
from rayledger_proto.incidents import Incident
from rayledger_proto.policy import Rival
from rayledger_reconciler.announcer import Announcer
from rayledger_reconciler.executor import Executor
from rayledger_reconciler.gauges import open_incidents, view_metrics
from rayledger_reconciler.leadership import leases
from rayledger_reconciler.recovery import recover
from rayledger_reconciler.rivals import Rivals
from rayledger_reconciler.silence import Silence
from rayledger_reconciler.term import TakenOver, Term
from rayledger_runtime import rights
from rayledger_runtime.bus import Bus, until_answered
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.lease import Lease
from rayledger_runtime.metrics import gauge
from rayledger_runtime.roll_call import answer_calls
from rayledger_runtime.service import Service, first_of
from rayledger_runtime.settings import Settings

log = structlog.get_logger()

BEAT_SECONDS = 2


class Reconciler(Service):
    name = "reconciler"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._term: Term | None = None
        self._view = View()
        self._leases: list[Lease] = []
        self._rivals = Rivals()

    def waiting_for(self) -> str | None:
        for lease in self._leases:
            # A standby is ready, or a rolling update would wait for it for ever.
            if lease.held_by_peer:
                return None
            if not lease.held:
                return f"the Lease {lease}" + (f", which {lease.holder} holds" if lease.holder else "")
        if contested := ", ".join(self._rivals.found):
            return f"a restart: it has stood down in {contested}, where KubeRay is at work too; stop KubeRay first"
        return None if self._term and self._term.ready else "a snapshot from the watcher"

    def metrics(self) -> Iterator[Metric]:
        active = self._term is not None
        yield gauge("rayledger_reconciler_active", "0 while it stands by.", "", {(): active})
        contested = dict.fromkeys(self._rivals.found, 1)
        yield gauge("rayledger_stood_down", "1 where KubeRay is at work beside `manage`.", "namespace", contested)
        # Also during a snapshot, or every series would flicker once a day.
        if active and self._view.kinds:
            yield from view_metrics(self._view)

    def _open_incidents(self) -> list[Incident] | None:
        return open_incidents(self._view) if self._term and self._term.ready else None

    async def run(self) -> None:
        managing = self.settings.mode == "manage"
        if not managing and not self.settings.lease_namespace:
            await self._lead(None)
            return
        async with Kube.connect(self.settings.context) as kube:
            try:
                await rights.require(kube, rights.MANAGING if managing else (), self.settings.namespace)
                self._leases = await leases(kube, self.settings)
            except ApiError as error:
                raise UserError(f"cannot check this account's rights and the Leases ({error}); try again") from None
            await first_of(self._lead_while_held(kube if managing else None), self._keep(self._leases))

    async def _keep(self, leases: list[Lease]) -> None:
        """In order, so that two processes cannot each hold some and wait for the rest."""

        async def the_rest() -> None:
            while True:
                await _until(lambda: leases[0].held and len(leases) > 1)
                await first_of(self._keep(leases[1:]), _until(lambda: not leases[0].held))

        await first_of(leases[0].keep(), the_rest())

    def _holds_leases(self) -> bool:
        return all(lease.held for lease in self._leases)

    async def _lead_while_held(self, kube: Kube | None) -> None:
        while True:
            await _until(self._holds_leases)
            log.info("took the Lease", lease=", ".join(map(str, self._leases)))
            await self._lead_until_lapsed(kube)
            log.warning("lost the Lease; standing by")

    async def _lead_until_lapsed(self, kube: Kube | None) -> None:
        tenures = {lease: lease.tenure for lease in self._leases}

        def lapsed() -> bool:
            return any(not lease.held or lease.tenure != tenure for lease, tenure in tenures.items())

        try:
            await first_of(self._lead(kube), _until(lapsed))
        except TakenOver:
            # After a freeze, news of the successor can come before the next look at the Lease.
            if not lapsed():
                raise

    async def _lead(self, kube: Kube | None) -> None:
        async with Bus.connect(self.settings, self.name) as bus:
            silences = Silence(bus, "watcher", "watcher-silent"), Silence(bus, "prober", "prober-silent")
            await answer_calls(bus, self._open_incidents)
            try:
                await first_of(
                    self._serve_terms(bus, kube), self._beat(bus), *(silence.watch() for silence in silences)
                )
            finally:
                self._term, self._rivals = None, Rivals()

    async def _beat(self, bus: Bus) -> None:
        """Each beat says that a complete view has caught up with where the stream ended a moment ago."""
        while True:
            with suppress(*BUS_ERRORS):
                bus.require_connection()
                head = (await bus.stream()).head
                while not (self._term and self._term.ready and self._term.after >= head):
                    await asyncio.sleep(0.1)
                await bus.beat()
            await asyncio.sleep(BEAT_SECONDS)

    async def _serve_terms(self, bus: Bus, kube: Kube | None) -> None:
        view, after = await until_answered(bus, "read the stream", lambda: recover(bus))
        self._view = view
        while True:
            policy = self.settings.policy.model_copy(update={"rivals": tuple(self._rivals.found.values())})
            executor = Executor(bus, kube, policy, self._holds_leases) if kube else None
            self._term = Term(bus, view, after, policy, executor, self._rivals)
            try:
                lookout = (
                    [self._rivals.await_newcomer(kube, self.settings, view)] if kube and self.settings.namespace else []
                )
                await first_of(self._term.run(), *lookout)
            finally:
                if executor:
                    await executor.stop()
            after = self._term.after
            for rival in self._rivals.found.values():
                if kube and rival not in policy.rivals:
                    await _protest(kube, rival)


async def _protest(kube: Kube, rival: Rival) -> None:
    message = f"KubeRay wrote {rival.written}, so rayledger has stood down in namespace {rival.owner.namespace}."
    log.error(message, remedy=REMEDY)
    with suppress(ApiError):
        await Announcer(kube).announce(rival.owner, "Warning", SECOND_OPERATOR, f"{message} {REMEDY}")


async def _until(check: Callable[[], bool]) -> None:
    while not check():
        await asyncio.sleep(0.1)
