"""Carries out decisions that JetStream has acknowledged, and publishes each outcome."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

import structlog
from cachetools import FIFOCache

from rayledger_core.masking.outlines import outline
from rayledger_core.masking.output import without_quoted_output
from rayledger_core.state import View
from rayledger_core.state.reconcile_state import EXPECTATIONS_TIMEOUT
from rayledger_proto.actions import Action, Announce, Create, CreatePods, RayAction
from rayledger_proto.base import Ref
from rayledger_proto.decisions import Acted, Decided
from rayledger_proto.policy import Policy
from rayledger_reconciler.delete_rate_limiter import DeleteRateLimiter
from rayledger_reconciler.event_recorder import FAILURES, EventRecorder
from rayledger_reconciler.live_reader import LiveReader
from rayledger_reconciler.plain_digests import digest_sources
from rayledger_reconciler.writes import KubeWriter, Result
from rayledger_runtime.bus import Bus
from rayledger_runtime.clock import now
from rayledger_runtime.kube import Kube
from rayledger_runtime.service import cancel

log = structlog.get_logger()

DECISIONS_AT_ONCE = 32
RAY_ACTIONS_KEPT = 10_000


class Executor:
    def __init__(self, bus: Bus, kube: Kube, policy: Policy, leading: Callable[[], bool]) -> None:
        self._bus, self._kube, self._leading = bus, kube, leading
        self._recorder, self._pod_defaults = EventRecorder(kube), policy.pod_defaults
        self._delete_limiter = DeleteRateLimiter(policy.max_deletes_per_minute)
        self._slots = asyncio.Semaphore(DECISIONS_AT_ONCE)
        self._tasks: dict[asyncio.Task[None], None] = {}
        """An ordered set, so that tasks are cancelled in the order in which they began."""
        self._busy: set[str] = set()
        """UIDs of the owners that have a decision in progress."""
        self._ray_actions: FIFOCache[tuple[str, int], Action] = FIFOCache(RAY_ACTIONS_KEPT)
        """The actions that the prober carries out, by decision id and index, until their outcomes arrive."""

    @property
    def capacity(self) -> int:
        """How many more decisions could begin without waiting."""
        return max(0, DECISIONS_AT_ONCE - len(self._busy))

    def start(self, id: str, decided: Decided, view: View) -> None:
        state = view.reconcile_states.get(decided.owner.uid)
        last_valid = state.last_valid.body if state and state.last_valid else None
        reader = LiveReader(self._kube, decided, last_valid, digest_sources(view, decided), self._pod_defaults)
        self._spawn(self._execute(id, reader))

    def on_outcome(self, acted: Acted) -> None:
        """The prober cannot write Events, so its outcomes are reported from here."""
        if action := self._ray_actions.pop((acted.decision, acted.index), None):
            self._spawn(self._report(acted.owner, action, Result(acted.outcome, acted.message)))

    async def stop(self) -> None:
        await cancel(*self._tasks)

    def _spawn(self, job: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(job)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)

    async def _execute(self, id: str, reader: LiveReader) -> None:
        owner = reader.decided.owner
        # The planner timed out waiting for the previous decision, so this one was planned without that one's writes.
        if owner.uid in self._busy:
            await self._perform(id, reader, Result("stale", "the previous decision is still being carried out"))
            return
        self._busy.add(owner.uid)
        try:
            async with self._slots:
                late = now() > reader.decided.basis.now + EXPECTATIONS_TIMEOUT
                await self._perform(id, reader, Result("stale", "it waited too long to begin") if late else None)
        finally:
            self._busy.discard(owner.uid)

    async def _perform(self, id: str, reader: LiveReader, forced_result: Result | None) -> None:
        decided = reader.decided
        writer = KubeWriter(self._kube, reader, self._delete_limiter, self._recorder, self._leading)
        stopped: set[str] = set()
        for index, action in enumerate(decided.actions):
            if isinstance(action, RayAction):
                self._ray_actions[id, index] = action
                continue
            skipped = action.lane in stopped or action.needs in stopped
            result = Result("skipped") if skipped else forced_result or await writer.perform(action)
            if result.outcome != "done":
                stopped.add(action.lane)
            acted = Acted(decision=id, index=index, owner=decided.owner, **result._asdict())
            await self._bus.publish(self._bus.event(acted, id=f"{id}.{index}", cause=id))
            self._spawn(self._report(decided.owner, action, result, crowded=decided.basis.crowded))

    async def _report(self, owner: Ref, action: Action, result: Result, *, crowded: bool = False) -> None:
        fields = {"object": f"{owner.namespace}/{owner}", "because": without_quoted_output(action.because)}
        if result.outcome in FAILURES:
            redact = outline if result.outcome == "rejected" else without_quoted_output
            log.warning(f"{action.do}: {result.outcome}", **fields, error=redact(result.message))
        elif result.outcome == "done" and (action.noun or isinstance(action, Announce)):
            log.info(f"{action.do} {action.noun}".strip(), **fields)
        # Under load these Events would double the writes that other owners wait for. The ledger has the same facts.
        omitted = crowded and result.outcome == "done" and isinstance(action, Create | CreatePods)
        if action.noun and not omitted and self._leading():
            await self._recorder.record_outcome(owner, action, result.outcome, result.message, result.written)
