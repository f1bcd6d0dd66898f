"""Nothing that `first_of` started outlives it, as a task or as a traceback in the log."""

import asyncio
import gc
from contextlib import suppress

from rayledger_runtime.service import cancel, first_of


async def test_a_job_that_swallows_a_cancellation_ends_although_its_canceller_is_cancelled_too():
    ended = []

    async def stubborn():
        try:
            with suppress(asyncio.CancelledError):
                await asyncio.Future()
            await asyncio.Future()
        finally:
            ended.append(True)

    outer = asyncio.create_task(first_of(stubborn()))
    await asyncio.sleep(0.01)
    outer.cancel()
    await asyncio.sleep(0.01)
    await cancel(outer)
    assert ended and outer.cancelled()


async def test_jobs_that_fail_together_raise_one_error_and_log_no_other(caplog):
    async def fail():
        raise LookupError

    with suppress(LookupError):
        await first_of(fail(), fail(), fail())
        raise AssertionError("it did not raise")
    await asyncio.sleep(0)
    gc.collect()
    assert caplog.messages == []
