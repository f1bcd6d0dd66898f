"""Keeps a `DriverLog` running for each attempt of a job that has output left to save."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from datetime import timedelta
from typing import Any

from rayledger_core.state import RayJob
from rayledger_prober.context import ProberContext
from rayledger_prober.dashboard import DashboardClient, HeadReplaced
from rayledger_prober.jobs.driver_log import RETRY_PAUSES, DriverLog, key_of
from rayledger_prober.jobs.reading import JobTarget, read_job_and_driver
from rayledger_runtime.bus import Bus
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.bus.log_stream import LogStream
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError
from rayledger_runtime.service import cancel

CONCURRENT_LONG_READS = 4
CONCURRENT_CATCH_UPS = 2
CATCH_UP_WITHIN = timedelta(days=1)


class DriverLogs:
    def __init__(self, context: ProberContext, bus: Bus) -> None:
        self._context, self._stream = context, LogStream(bus)
        self._slots, self._catch_ups = asyncio.Semaphore(CONCURRENT_LONG_READS), asyncio.Semaphore(CONCURRENT_CATCH_UPS)
        self._handled: dict[str, JobTarget] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def follow(self, job: RayJob, target: JobTarget, head: DashboardClient) -> DriverLog | None:
        """The caller tells it what Ray says of the job, and when to leave."""
        if not self._context.settings.save_job_logs:
            return None
        self._handled[job.uid] = target
        saver = DriverLog(target, _attempt(job), head, self._stream, self._slots)
        self._spawn(saver.run())
        return saver

    def catch_up(self, job: RayJob, target: JobTarget) -> None:
        """For a job that ended while no prober ran, and whose cluster is still there."""
        recent = job.status.end_time is not None and now() - job.status.end_time < CATCH_UP_WITHIN
        if self._context.settings.save_job_logs and recent and self._handled.get(job.uid) != target:
            self._handled[job.uid] = target
            self._spawn(self._catch_up(target, _attempt(job)))

    def forget(self, uid: str) -> None:
        self._handled.pop(uid, None)

    async def close(self) -> None:
        await cancel(*self._tasks)

    async def _catch_up(self, target: JobTarget, attempt: int) -> None:
        for pause in RETRY_PAUSES:
            with suppress(*BUS_ERRORS, ApiError, HeadReplaced, UserError):
                async with self._catch_ups:
                    if self._handled.get(target.job.uid) != target or await self._save_rest(target, attempt):
                        return
            await asyncio.sleep(pause)

    async def _save_rest(self, target: JobTarget, attempt: int) -> bool:
        """Returns False if Ray did not answer."""
        if (last := await self._stream.last(key_of(target))) and last.last:
            return True
        head = DashboardClient(target.head, self._context)
        probed, driver = await read_job_and_driver(head, target)
        if driver and driver.ended:
            head.masker.learn(await head.kube.get("RayJob", target.job.namespace, target.job.name))
            saver = DriverLog(target, attempt, head, self._stream, self._slots)
            saver.saw(probed, driver)
            await saver.run()
        return not probed.failure

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)


def _attempt(job: RayJob) -> int:
    """A failed job's last attempt is among those that it counts as failed."""
    return max(1, job.status.failed + (job.status.deployment_status != "Failed"))
