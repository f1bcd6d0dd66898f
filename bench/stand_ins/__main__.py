"""Runs both stand-ins until it is killed."""

import asyncio
import subprocess
import sys
from contextlib import AsyncExitStack

from bench.stand_ins import heads, node
from rayledger_runtime.kube import Kube
from rayledger_runtime.listening import listening
from tests.support.node import is_inside


async def main() -> None:
    async with AsyncExitStack() as stack:
        app = heads.application()
        for port in heads.PORTS:
            await stack.enter_async_context(listening(app, f"0.0.0.0:{port}", "port"))
        await node.Node(await stack.enter_async_context(Kube.connect(None))).run()


if not is_inside():
    sys.exit("this changes the network's routes, so run it with `dev/cluster exec`")
subprocess.run(["ip", "route", "replace", "local", node.POD_NETWORK, "dev", "lo"], check=True)
asyncio.run(main())
