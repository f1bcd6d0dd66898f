"""Prepares a process for long-running services, and runs its event loop."""

import asyncio
import gc
import resource
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import uvloop

OPEN_FILES = 65_536
"""The prober keeps two or three connections to each head, and a shell's usual limit is 1,024."""


def run(main: Coroutine[Any, Any, None]) -> None:
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft_limit < OPEN_FILES:
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (hard_limit if 0 <= hard_limit < OPEN_FILES else OPEN_FILES, hard_limit)
            )
    gc.freeze()
    uvloop.run(main, loop_factory=_new_loop)


def _new_loop() -> uvloop.Loop:
    loop = uvloop.new_event_loop()
    loop.set_exception_handler(_report)
    return loop


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop may write to a TLS connection that a cancelled request has closed, and call that fatal."""
    closed = str(context.get("exception")).endswith("the handler is closed")
    if not (closed and context.get("message") == "Fatal error on SSL protocol"):
        loop.default_exception_handler(context)
