"""One head's task. Its probes and submissions take turns, so the ledger has them in the order they happened."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import structlog

from rayledger_core.masking.output import without_output
from rayledger_prober.action_queue import QueuedAction
from rayledger_prober.collectors import ProxyHealth, Survey
from rayledger_prober.dashboard import DashboardClient, HeadReplaced
from rayledger_prober.submission import submit
from rayledger_prober.transport import NoAnswer
from rayledger_proto.probes import HeadProbed, ServeState
from rayledger_runtime.bus import Bus, TooLarge
from rayledger_runtime.service import first_of

log = structlog.get_logger()

EAGER_PAUSE = 0.3
EAGER_SECONDS = 180
PAUSES_WHILE_HEALTHY = 2
PAUSES_WITHOUT_SERVE = 3
FIRST_SURVEY_SECONDS = 5.0
SURVEY_SECONDS = 15.0
# Ray filters its table of workers in the dashboard, which makes this the dearest question.
SURVEYS_PER_KILLS = 4


async def report(bus: Bus, order: QueuedAction) -> None:
    await bus.publish(bus.event(order.acted(), id=f"{order.decision}.{order.index}", cause=order.decision))


class Poller:
    def __init__(self, head: DashboardClient, bus: Bus, pause: float, term: Callable[[], str]) -> None:
        self.head = head
        self.orders: deque[QueuedAction] = deque()
        """Those not yet reported. The first is being carried out."""
        self._bus = bus
        self._settled_pause = pause
        self._term = term
        self._wake = asyncio.Event()
        self._health = ProxyHealth()
        self._survey = Survey("")
        self._latest: HeadProbed | None = None
        self._published: HeadProbed | None = None
        self._eager_until = time.monotonic() + EAGER_SECONDS

    def take(self, order: QueuedAction) -> None:
        self.orders.append(order)
        self._wake.set()

    def repeat(self) -> None:
        """The view has forgotten the last probe."""
        self._published = None
        self._wake.set()

    async def run(self) -> None:
        await first_of(self._watch_proxy(), self._keep_surveying(), self._poll())

    async def _poll(self) -> None:
        while True:
            self._wake.clear()
            if self.orders:
                await self._carry_out(self.orders[0])
                self.orders.popleft()
            else:
                await self._probe()
            if not self.orders:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._pause()):
                        await self._wake.wait()

    async def _carry_out(self, order: QueuedAction) -> None:
        await submit(self.head, order, self._term)
        acted = without_output(order.acted())
        log.info("Serve config", cluster=order.action.cluster.name, outcome=acted.outcome, message=acted.message)
        self._eager_until = time.monotonic() + EAGER_SECONDS
        # The probe goes first, or the planner would judge the outcome by what Ray said before it.
        changed = NoAnswer("error", "the head restarted while it was being asked")
        await self._publish(await self._read() or self.head.unknown(changed))
        await report(self._bus, order)

    async def _probe(self) -> None:
        was_answering = self._latest is not None and self._latest.failure is None
        serving = self._latest.serve if self._latest and self._is_settled() else None
        if (probe := await self._read(serving)) is None:
            return
        if probe.failure and was_answering:
            self._wake.set()  # It takes two failures in a row to be news.
        elif probe != self._published:
            await self._publish(probe)

    async def _read(self, serving: ServeState | None = None) -> HeadProbed | None:
        try:
            probe = (await self.head.read(serving)).probe
        except HeadReplaced:
            return None
        if self._is_settled():
            self._eager_until = time.monotonic() + EAGER_SECONDS
        self._latest = self._survey.added_to(probe).model_copy(update={"proxy_healthy": self._health.healthy})
        return self._latest

    async def _publish(self, probe: HeadProbed) -> None:
        # Noted first, so that a `repeat` during the wait is not lost.
        self._published = probe
        try:
            await self._bus.publish(self._bus.event(probe))
        except TooLarge:
            unknown = self.head.unknown(NoAnswer("error", "Ray's answer is larger than NATS's max_payload"))
            await self._bus.publish(self._bus.event(unknown))

    def _is_settled(self) -> bool:
        probe = self._latest
        if probe is None or probe.failure:
            # Haste does not mend a refusal.
            return probe is not None and probe.failure in ("unauthorized", "proxy-forbidden")
        if probe.serve is None:
            return True
        return {app.status for app in probe.serve.apps.values()} == {"RUNNING"} and bool(probe.proxy_healthy)

    def _pause(self) -> float:
        if self._latest and self._latest.failure is None and self._latest.serve is None:
            return PAUSES_WITHOUT_SERVE * self._settled_pause
        eager = not self._is_settled() and time.monotonic() < self._eager_until
        return min(EAGER_PAUSE, self._settled_pause) if eager else self._settled_pause

    async def _watch_proxy(self) -> None:
        while True:
            if self._health.record(answer := await self.head.proxy_is_healthy()):
                self._wake.set()
            pauses = PAUSES_WHILE_HEALTHY if answer else 1
            await asyncio.sleep(pauses * self._settled_pause if self._health.healthy else self._pause())

    async def _keep_surveying(self) -> None:
        for round in itertools.count():
            # A head that has only just come up needs its CPU to start Serve.
            while not (self._latest and self._latest.incarnation):
                await asyncio.sleep(FIRST_SURVEY_SECONDS)
            if self._survey.incarnation != self._latest.incarnation:
                self._survey = Survey(self._latest.incarnation)
            await self._survey.refresh(self.head, kills=round % SURVEYS_PER_KILLS == 0 or not self._is_settled())
            await asyncio.sleep(SURVEY_SECONDS)
