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
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < OPEN_FILES:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < OPEN_FILES else OPEN_FILES, hard))
    gc.freeze()
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.get_loop().set_exception_handler(_report)
        runner.run(main)


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop may write to a TLS connection that a cancelled request has closed, and call that fatal."""
    closed = str(context.get("exception")).endswith("the handler is closed")
    if not (closed and context.get("message") == "Fatal error on SSL protocol"):
        loop.default_exception_handler(context)
