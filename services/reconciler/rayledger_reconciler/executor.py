"""Carries out decisions that JetStream has acknowledged, and publishes each outcome."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from typing import Any

import structlog

from rayledger_core.masking.output import outline, without_quoted_output
from rayledger_core.state import View
from rayledger_core.state.reconcile_state import PATIENCE
from rayledger_proto.actions import Action, Announce, Create, CreatePods, RayAction
from rayledger_proto.base import Ref
from rayledger_proto.decisions import Acted, Decided
from rayledger_proto.policy import Policy
from rayledger_reconciler.delete_rate_limiter import DeleteRateLimiter
from rayledger_reconciler.event_recorder import EventRecorder
from rayledger_reconciler.live_reader import LiveReader
from rayledger_reconciler.plain_digests import holders
from rayledger_reconciler.writes import KubeWriter, Result
from rayledger_runtime.bus import Bus
from rayledger_runtime.clock import now
from rayledger_runtime.kube import Kube
from rayledger_runtime.service import cancel

log = structlog.get_logger()

DECISIONS_AT_ONCE = 32
HANDED_OVER_KEPT = 10_000


class Executor:
    def __init__(self, bus: Bus, kube: Kube, policy: Policy, leading: Callable[[], bool]) -> None:
        self._bus, self._kube, self._leading = bus, kube, leading
        self._announcer, self._pod_defaults = EventRecorder(kube), policy.pod_defaults
        self._cap = DeleteRateLimiter(policy.max_deletes_per_minute)
        self._slots = asyncio.Semaphore(DECISIONS_AT_ONCE)
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._busy: set[str] = set()
        """UIDs of the owners that have a decision in progress."""
        self._handed_over: OrderedDict[tuple[str, int], Action] = OrderedDict()

    @property
    def room(self) -> int:
        """How many more decisions could begin without waiting."""
        return max(0, DECISIONS_AT_ONCE - len(self._busy))

    def start(self, id: str, decided: Decided, view: View) -> None:
        kept = memory.last_valid if (memory := view.reconcile_states.get(decided.owner.uid)) else None
        sources = LiveReader(
            self._kube, decided, kept.body if kept else None, holders(view, decided), self._pod_defaults
        )
        self._spawn(self._carry_out(id, sources))

    def heard(self, acted: Acted) -> None:
        """The prober cannot write Events, so its outcomes are reported from here."""
        if action := self._handed_over.pop((acted.decision, acted.index), None):
            self._spawn(self._report(acted.owner, action, Result(acted.outcome, acted.message)))

    async def stop(self) -> None:
        await cancel(*self._tasks)

    def _spawn(self, job: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(job)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)

    async def _carry_out(self, id: str, sources: LiveReader) -> None:
        owner = sources.decided.owner
        # The planner gave up waiting for the last decision, and so planned without its writes.
        if owner.uid in self._busy:
            await self._run(id, sources, Result("stale", "the previous decision is still being carried out"))
            return
        self._busy.add(owner.uid)
        try:
            async with self._slots:
                late = now() > sources.decided.basis.now + PATIENCE
                await self._run(id, sources, Result("stale", "it waited too long to begin") if late else None)
        finally:
            self._busy.discard(owner.uid)

    async def _run(self, id: str, sources: LiveReader, refusal: Result | None) -> None:
        decided, writer = sources.decided, KubeWriter(self._kube, sources, self._cap, self._announcer, self._leading)
        stopped: set[str] = set()
        for index, action in enumerate(decided.actions):
            if isinstance(action, RayAction):
                self._handed_over[id, index] = action
                if len(self._handed_over) > HANDED_OVER_KEPT:
                    self._handed_over.popitem(last=False)
                continue
            skipped = action.lane in stopped or action.needs in stopped
            result = Result("skipped") if skipped else refusal or await writer.perform(action)
            if result.outcome != "done":
                stopped.add(action.lane)
            acted = Acted(decision=id, index=index, owner=decided.owner, **result._asdict())
            await self._bus.publish(self._bus.event(acted, id=f"{id}.{index}", cause=id))
            self._spawn(self._report(decided.owner, action, result, crowded=decided.basis.crowded))

    async def _report(self, owner: Ref, action: Action, result: Result, *, crowded: bool = False) -> None:
        fields = {"object": f"{owner.namespace}/{owner}", "because": without_quoted_output(action.because)}
        if result.outcome in ("failed", "rejected", "unknown", "deferred"):
            log.warning(
                f"{action.do}: {result.outcome}",
                **fields,
                error=outline(result.message)
                if result.outcome == "rejected"
                else without_quoted_output(result.message),
            )
        elif result.outcome == "done" and (action.noun or isinstance(action, Announce)):
            log.info(f"{action.do} {action.noun}".strip(), **fields)
        # These Events would take as many writes as the pods that others wait for, and the ledger has the same facts.
        spared = crowded and result.outcome == "done" and isinstance(action, Create | CreatePods)
        if action.noun and not spared and self._leading():
            await self._announcer.outcome(owner, action, result.outcome, result.message, result.written)
