"""Runs both stand-ins until it is killed."""

import asyncio
import subprocess
import sys

import uvloop
from aiohttp import web

from bench.stand_ins import heads, node
from rayledger_runtime.kube import Kube
from tests.support.node import is_inside


async def main() -> None:
    async with Kube.connect(None) as kube:
        stand_in = node.Node(kube)
        await stand_in.register()
        server = web.Server(heads.Heads().answer, handler_cancellation=True, access_log=None)
        for port in heads.PORTS:
            await asyncio.get_running_loop().create_server(server, "0.0.0.0", port, backlog=4096)
        await stand_in.run()


if not is_inside():
    sys.exit("this changes the network's routes, so run it with `dev/cluster exec`")
subprocess.run(["ip", "route", "replace", "local", node.POD_NETWORK, "dev", "lo"], check=True)
uvloop.run(main())
