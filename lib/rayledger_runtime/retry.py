"""Retries at a fixed interval."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import structlog
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_fixed

from rayledger_runtime.errors import describe

log = structlog.get_logger()

T = TypeVar("T")
Errors = type[Exception] | tuple[type[Exception], ...]


def retrying(errors: Errors, pause: float, **options: Any) -> AsyncRetrying:
    """Retries on these errors, `pause` seconds apart. If a `stop` option ends that, the last error is raised."""
    return AsyncRetrying(retry=retry_if_exception_type(errors), wait=wait_fixed(pause), reraise=True, **options)


async def retry_forever(errors: Errors, task: str, call: Callable[[], Awaitable[T]]) -> T:
    """Retries `call`, an async function, every second. Logs "cannot `task`" whenever the error changes."""
    logged = None

    def warn(state: RetryCallState) -> None:
        nonlocal logged
        if state.outcome and (error := state.outcome.exception()) and describe(error) != logged:
            log.warning(f"cannot {task}; trying again", error=(logged := describe(error)))

    return await retrying(errors, 1, before_sleep=warn)(call)
