"""Nothing that `first_of` started outlives it, as a task or as a traceback in the log."""

import asyncio
import gc
from contextlib import suppress

import pytest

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


@pytest.mark.parametrize("ended_by", ["another job", "the caller"])
async def test_a_job_that_fails_while_it_is_being_cancelled_logs_nothing(ended_by, caplog):
    async def fail_late():
        try:
            await asyncio.Future()
        finally:
            raise LookupError

    async def race():
        other = asyncio.sleep(0 if ended_by == "another job" else 60)
        outer = asyncio.create_task(first_of(fail_late(), other))
        await asyncio.sleep(0.05)
        await cancel(outer)
        return outer.cancelled()

    assert await race() == (ended_by == "the caller")
    await asyncio.sleep(0)
    gc.collect()
    assert caplog.messages == []
