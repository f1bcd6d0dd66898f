"""Addresses to listen on, and opening them."""

import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address

from aiohttp import web

from rayledger_runtime.errors import UserError


def is_loopback(address: str) -> bool:
    """Takes HOST or HOST:PORT."""
    host = re.sub(r"(?<!:):\d+$", "", address)
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host == "localhost"


def refuse_foreign_name(request: web.Request) -> str | None:
    """Otherwise any site could point a name of its own at 127.0.0.1, and read the ledger through the browser."""
    if is_loopback(request.host):
        return None
    return "with no token asked for, this server answers only as localhost or 127.0.0.1; or start it with --auth none"


@asynccontextmanager
async def listening(
    application: web.Application, address: str, flag: str, tls: ssl.SSLContext | None = None
) -> AsyncIterator[int]:
    """Yields the port."""
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        host, _, port = address.rpartition(":")
        try:
            await web.TCPSite(runner, host.strip("[]"), int(port), ssl_context=tls).start()
        except OSError as error:
            raise UserError(f"cannot listen on {address} ({error.strerror}); pass another {flag}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
