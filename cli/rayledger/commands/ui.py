"""`rayledger ui`."""

import asyncio
import re
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from aiohttp import web
from aiohttp.typedefs import Handler
from sqlalchemy.exc import DBAPIError

from rayledger import options
from rayledger.terminal import note
from rayledger_runtime.errors import UserError, describe
from rayledger_runtime.settings import DEFAULT_LISTEN
from rayledger_store.file import open_ledger
from rayledger_store.queries import Source
from rayledger_store.web import routes

T = TypeVar("T")

# Beside the store's, so that both can run.
UI_LISTEN = "127.0.0.1:8471"


def command(
    ledger: Annotated[
        Path | None,
        typer.Option("--ledger", envvar="RAYLEDGER_LEDGER", metavar="FILE", help="An export or a SQLite ledger."),
    ] = None,
    listen: Annotated[
        str, typer.Option("--listen", envvar="RAYLEDGER_LISTEN", metavar="HOST:PORT", help="Port 0 takes a free one.")
    ] = UI_LISTEN,
    installation: options.Installation = None,
) -> None:
    """Serve the web page over an export or a SQLite ledger, with no cluster, NATS or store."""
    if ledger is None:
        raise UserError(f"pass --ledger FILE; a running store serves the page itself, as at http://{DEFAULT_LISTEN}/")
    host, _, port = listen.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise UserError(f"--listen must read HOST:PORT, such as {UI_LISTEN}")
    # A SQLite connection belongs to the thread that opened it.
    with ThreadPoolExecutor(1) as thread:
        stack = ExitStack()
        try:
            source = thread.submit(stack.enter_context, open_ledger(ledger.expanduser(), installation)).result()
            asyncio.run(_serve(_application(source, thread, host), host, int(port)))
        finally:
            thread.submit(stack.close).result()


def _application(source: Source, thread: ThreadPoolExecutor, host: str) -> web.Application:
    async def read(_: web.Request, work: Callable[[Source], T]) -> T:
        try:
            return await asyncio.wrap_future(thread.submit(work, source))
        except DBAPIError as error:
            raise UserError(f"cannot read the ledger ({describe(error.orig or error)})") from None

    application = web.Application(middlewares=[_by_local_name] if _is_loopback(host) else [])
    application.add_routes(routes(read, live=False))
    return application


@web.middleware
async def _by_local_name(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Otherwise any site could point a name of its own at 127.0.0.1, and read the ledger through the browser."""
    if _is_loopback(re.sub(r":\d+$", "", request.host)):
        return await handler(request)
    raise web.HTTPForbidden(text="Open this page as localhost or 127.0.0.1, or pass another --listen.\n")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host == "localhost"


async def _serve(application: web.Application, host: str, port: int) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host.strip("[]"), port).start()
        except OSError as error:
            raise UserError(f"cannot listen on {host}:{port} ({error.strerror}); pass another --listen") from None
        if not _is_loopback(host):
            note("There is no authentication: whoever reaches this address can read the whole ledger.")
        print(f"Open http://{host}:{runner.addresses[0][1]}/ui/ (Ctrl-C stops it)", flush=True)
        await stop.wait()
    finally:
        await runner.cleanup()
