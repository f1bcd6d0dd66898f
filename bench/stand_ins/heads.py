"""A stand-in for every head's dashboard, Serve proxy and metrics port.

Apps run, unless they are `replies.BROKEN`, and jobs succeed, as soon as they are sent. No service has traffic.
"""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass, field

import orjson
from aiohttp import web

from bench.stand_ins import replies
from rayledger_proto.base import Json
from tests.support.stand_ins import APPLICATIONS

PORTS = (8265, 8000, 8080)
JOBS = "/api/jobs/"


@dataclass
class Head:
    config: Json = field(default_factory=dict)
    jobs: dict[str, Json] = field(default_factory=dict)
    deployed_at: float = 0
    hung: bool = False
    lost_at: float | None = None


class Heads:
    """One server answers for all, and tells them apart by the address that was dialled."""

    def __init__(self) -> None:
        self._heads: defaultdict[str, Head] = defaultdict(Head)
        self._resends: list[float] = []

    async def answer(self, request: web.BaseRequest) -> web.Response:
        address, path = request.get_extra_info("sockname")[0], request.path
        if path == "/-/healthz":
            return web.Response(text="success")
        if path == "/metrics":
            return web.Response(text="")
        if path.startswith("/stand-in/"):
            return _json(self._control(*path.split("/")[2:]))
        head = self._heads[address]
        if head.hung:
            await asyncio.Future()
        if path == APPLICATIONS and request.method == "PUT":
            self._deploy(head, await request.json())
            return web.Response()
        if path == APPLICATIONS:
            return _json(replies.serve_details(address, head.config, head.deployed_at))
        if path == JOBS:
            job = await request.json()
            head.jobs[job["submission_id"]] = replies.finished_job(job)
            return _json({"job_id": job["submission_id"], "submission_id": job["submission_id"]})
        if path.startswith(JOBS):
            return _json(head.jobs.get(path.removeprefix(JOBS).removesuffix("/stop")))
        return _json(replies.other(address, path))

    def _deploy(self, head: Head, config: Json) -> None:
        if head.lost_at is not None:
            self._resends.append(time.monotonic() - head.lost_at)
        head.config, head.deployed_at, head.lost_at = config, time.time(), None

    def _control(self, order: str, address: str = "") -> list[float]:
        if order == "hang":
            self._heads[address].hung = True
        elif order == "lose":
            self._heads[address] = Head(lost_at=time.monotonic())
        return self._resends


def _json(body: object) -> web.Response:
    if body is None:
        return web.Response(status=404)
    return web.Response(body=orjson.dumps(body), content_type="application/json")
