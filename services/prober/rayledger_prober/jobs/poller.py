"""Polls each RayJob that Ray may know something about, and submits or stops it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from rayledger_core.state import RayJob
from rayledger_core.state.failed_attempts import last_failure
from rayledger_prober.context import ProberContext
from rayledger_prober.dashboard import DashboardClient, HeadReplaced
from rayledger_prober.jobs.actions import carry_out
from rayledger_prober.jobs.driver_log import DriverLog
from rayledger_prober.jobs.driver_logs import DriverLogs
from rayledger_prober.jobs.reading import JobTarget, job_target_of, read_job_and_driver
from rayledger_prober.poller import PAUSE_AFTER_ERROR, Poller, PollerManager, report
from rayledger_prober.shards import Shard
from rayledger_proto.jobs import ENDED, JobProbed
from rayledger_runtime.bus import Bus
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError
from rayledger_runtime.service import wait_until_set

log = structlog.get_logger()

SLOW_AFTER_SECONDS = 600
SLOW_PAUSE = 60
UNSUBMITTED_PAUSE = 2
LAST_LINES_SECONDS = 15.0

Inspect = Callable[[str], Awaitable[None]]
"""Takes a cluster's UID."""


class JobPoller(Poller[JobProbed]):
    def __init__(
        self, target: JobTarget, head: DashboardClient, bus: Bus, inspect: Inspect, driver_log: DriverLog | None
    ) -> None:
        super().__init__(head, bus)
        self.target, self._inspect, self.driver_log = target, inspect, driver_log
        self.finished_at: float | None = None
        """When the RayJob was first seen to have finished, which may be before the job in Ray has."""
        self._failing = self._inspected = False

    async def run(self) -> None:
        job = self.target.job
        with suppress(ApiError):
            # Ray's messages quote the entrypoint and the runtime environment.
            self.head.masker.learn(await self.head.kube.get("RayJob", job.namespace, job.name))
        while True:
            self.wake.clear()
            try:
                await self._act_and_probe()
            except UserError:
                return  # NATS has closed the connection permanently, which ends the whole service.
            except Exception:
                log.exception("probing failed", job=job.name)
                self.actions.clear()  # The planner asks again when they expire.
                await asyncio.sleep(PAUSE_AFTER_ERROR)
            if not self.actions:
                await wait_until_set(self.wake, self._next_pause())

    async def _act_and_probe(self) -> None:
        queued = self.actions[0] if self.actions else None
        with suppress(HeadReplaced):
            if queued:
                queued.result = await carry_out(self.head, self.target, queued)
            probed, driver = await read_job_and_driver(self.head, self.target)
            if self.driver_log:
                self.driver_log.saw(probed, driver)
                if self.head.context.settings.mode == "manage" and probed != self.published:
                    # The planner may delete the cluster as soon as it hears that the job has ended.
                    await self.driver_log.wait_for_end(LAST_LINES_SECONDS)
            await self._publish(probed)
        if queued:
            await report(self._bus, queued)
            self.actions.popleft()

    async def _publish(self, probed: JobProbed) -> None:
        # A single failure is ignored, except after "Ray does not know this job": the planner can fail a job on that.
        ignored = probed.failure and not self._failing and self.published and self.published.state
        self._failing = bool(probed.failure)
        if probed != self.published and not ignored:
            if probed.state and probed.state.status == "FAILED" and not self._inspected:
                # First, because the planner deletes the cluster as soon as it learns of the failure.
                self._inspected = True
                await self._inspect(probed.cluster.uid)
            self.published = probed
            await self._bus.publish(self._bus.event(probed))

    def _next_pause(self) -> float | None:
        state = self.published.state if self.published else None
        if state and state.status in ENDED:
            return None
        if self.finished_at is not None and time.monotonic() - self.finished_at > SLOW_AFTER_SECONDS:
            return SLOW_PAUSE
        return self._settled_pause if state else min(self._settled_pause, UNSUBMITTED_PAUSE)


class JobPollers(PollerManager[JobPoller]):
    def __init__(self, context: ProberContext, bus: Bus, shard: Shard, inspect: Inspect) -> None:
        super().__init__(context, bus, shard)
        self._inspect, self._driver_logs = inspect, DriverLogs(context, bus)

    async def close(self) -> None:
        await super().close()
        await self._driver_logs.close()

    async def update(self, uid: str) -> None:
        if (job := self._view.objects.get(uid, RayJob)) is None:
            self._driver_logs.forget(uid)
        target = job_target_of(self._view, job) if job else None
        if uid in self._pollers and self._pollers[uid].target != target:
            if driver_log := self._pollers[uid].driver_log:
                driver_log.leave()
            await self._stop(uid)
        if job is None or target is None or not self._shard.has(job.namespace, target.head.cluster.name):
            return
        status = job.status
        if uid not in self._pollers:
            if _ended_in_ray(job):
                self._driver_logs.catch_up(job, target)
                return
            head = DashboardClient(target.head, self._context)
            driver_log = self._driver_logs.follow(job, target, head)
            self._start(uid, JobPoller(target, head, self._bus, self._inspect, driver_log))
        if status.finished and (poller := self._pollers[uid]).finished_at is None:
            poller.finished_at = time.monotonic()
            if poller.driver_log:
                poller.driver_log.hurry()


def _ended_in_ray(job: RayJob) -> bool:
    """Whether its result is Ray's own. One that an operator gave up on may still run, and must then be stopped."""
    status, failure = job.status, last_failure(job)
    gave_up = status.reason not in ("", "AppFailed") or (failure is not None and failure.head_lost)
    return status.finished and status.job_status in ENDED and not gave_up
