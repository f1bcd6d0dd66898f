"""One task for each RayJob that Ray may know something about."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import structlog

from rayledger_core.state import View
from rayledger_prober.action_queue import QueuedAction
from rayledger_prober.dashboard import DashboardClient, HeadReplaced
from rayledger_prober.jobs.actions import carry_out
from rayledger_prober.jobs.reading import JobTarget, job_target_of, read_job
from rayledger_prober.poller import report
from rayledger_prober.shards import Shard
from rayledger_prober.targets import HeadTarget
from rayledger_proto.jobs import ENDED, JobProbed
from rayledger_runtime.bus import Bus
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError
from rayledger_runtime.service import cancel

log = structlog.get_logger()

PAUSE_AFTER_FAULT = 5
EAGER_SECONDS = 600
SLOW_PAUSE = 60
UNSUBMITTED_PAUSE = 2


class JobPoller:
    """Its probes and actions take turns, so the ledger has them in the order they happened."""

    def __init__(
        self, subject: JobTarget, head: DashboardClient, bus: Bus, pause: float, term: Callable[[], str]
    ) -> None:
        self.subject = subject
        self.orders: deque[QueuedAction] = deque()
        self.wake = asyncio.Event()
        self.published: JobProbed | None = None
        self.over_since: float | None = None
        """When the RayJob was first seen to be over."""
        self._head, self._bus, self._pause, self._term = head, bus, pause, term
        self._failing = False

    async def run(self) -> None:
        with suppress(ApiError):
            # Ray's messages quote the entrypoint and the runtime environment.
            self._head.scrubber.learn(
                await self._head.kube.get("RayJob", self.subject.job.namespace, self.subject.job.name)
            )
        while True:
            self.wake.clear()
            try:
                await self._take_turn()
            except UserError:
                return  # NATS is closed for good, which ends the whole service.
            except Exception:
                log.exception("probing failed", job=self.subject.job.name)
                self.orders.clear()  # The planner asks again when they expire.
                await asyncio.sleep(PAUSE_AFTER_FAULT)
            if not self.orders:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._next_pause()):
                        await self.wake.wait()

    async def _take_turn(self) -> None:
        order = self.orders[0] if self.orders else None
        with suppress(HeadReplaced):
            if order:
                order.result = await carry_out(self._head, self.subject, order, self._term)
            await self._publish(await read_job(self._head, self.subject))
        if order:
            await report(self._bus, order)
            self.orders.popleft()

    async def _publish(self, probed: JobProbed) -> None:
        # "Ray does not know it" must not be left standing, since a job can be failed on that.
        hiccup = probed.failure and not self._failing and self.published and self.published.state
        self._failing = bool(probed.failure)
        if probed != self.published and not hiccup:
            self.published = probed
            await self._bus.publish(self._bus.event(probed))

    def _next_pause(self) -> float | None:
        state = self.published.state if self.published else None
        if state and state.status in ENDED:
            return None
        long_over = self.over_since is not None and time.monotonic() - self.over_since > EAGER_SECONDS
        return SLOW_PAUSE if long_over else self._pause if state else min(self._pause, UNSUBMITTED_PAUSE)


class JobPollers:
    def __init__(
        self, view: View, bus: Bus, pause: float, head_at: Callable[[HeadTarget], DashboardClient], shard: Shard
    ) -> None:
        self._shard = shard
        self._view, self._bus, self._pause, self._head_at = view, bus, pause, head_at
        self._running: dict[str, tuple[JobPoller, asyncio.Task[None]]] = {}

    async def update(self, uid: str) -> None:
        """Starts, replaces or ends the task of the RayJob with this UID, if it is or was one."""
        job = self._view.objects.get(uid)
        subject = job_target_of(self._view, job) if job and job.ref.kind == "RayJob" else None
        if uid in self._running and self._running[uid][0].subject != subject:
            follower, task = self._running.pop(uid)
            await cancel(task)
            for order in follower.orders:
                await report(self._bus, order)
        if job is None or subject is None or not self._shard.has(job.ref.namespace, subject.target.cluster.name):
            return
        over = job.status.get("jobDeploymentStatus") != "Running"
        if uid not in self._running:
            if over and job.status.get("jobStatus") in ENDED and job.status.get("reason") in (None, "AppFailed"):
                return
            follower = JobPoller(
                subject, self._head_at(subject.target), self._bus, self._pause, lambda: self._view.term
            )
            self._running[uid] = follower, asyncio.create_task(follower.run())
        if over and (follower := self._running[uid][0]).over_since is None:
            follower.over_since = time.monotonic()

    async def assign(self, order: QueuedAction) -> None:
        running = self._running.get(order.owner.uid)
        if running and running[0].subject.target.head.uid == order.action.head.uid:
            running[0].orders.append(order)
            running[0].wake.set()
        else:
            await report(self._bus, order)

    def repeat(self) -> None:
        for follower, _ in self._running.values():
            follower.published = None
            follower.wake.set()

    async def close(self) -> None:
        await cancel(*(task for _, task in self._running.values()))
