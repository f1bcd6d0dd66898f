"""The requests of one inspection, which are all GETs."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import urlencode

from rayledger_core.kube import nested
from rayledger_prober.dashboard import DashboardClient
from rayledger_prober.parsing import state_api_rows
from rayledger_prober.transport import NoAnswer
from rayledger_proto.base import Json

T = TypeVar("T")

AT_ONCE = 4
MAX_REPLY_BYTES = 8 << 20
TIMEOUT_SECONDS = 5
"""For Ray's own calls. It is shorter than the prober's, so that Ray can say what did not answer."""
MAX_ROWS = 500


def _listing(resource: str, *filters: str, limit: int = MAX_ROWS, detail: bool = True) -> str:
    """Each filter is a key, a predicate and a value."""
    names = ("filter_keys", "filter_predicates", "filter_values")
    conditions = [pair for each in filters for pair in zip(names, each.split(), strict=True)]
    options = [("limit", str(limit)), ("timeout", str(TIMEOUT_SECONDS)), ("detail", str(int(detail)))]
    return f"/api/v0/{resource}?{urlencode([*options, *conditions])}"


NODES = _listing("nodes", limit=5000)
DEAD_ACTORS = _listing("actors", "state = DEAD")
LIVE_ACTORS = _listing("actors", "state != DEAD", limit=2000)
ACTOR_NAMES = _listing("actors", "state != DEAD", detail=False)
FAILED_TASKS = _listing("tasks", "state = FAILED")
OPEN_TASKS = _listing("tasks", "state != FINISHED", "state != FAILED")
CRASHED_WORKERS = _listing("workers", "exit_type != INTENDED_SYSTEM_EXIT", "is_alive = false")
PLACEMENT_GROUPS = _listing("placement_groups", "state != REMOVED")
RUNTIME_ENVS = _listing("runtime_envs")
OBJECTS = _listing("objects", detail=False)
NODE_SUMMARY = "/nodes?view=summary"


class Queries:
    """Sends a few at a time, and no more once several have timed out."""

    def __init__(self, head: DashboardClient) -> None:
        self._head = head
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._timeouts: list[NoAnswer] = []
        self.failures: dict[str, str] = {}
        """By route."""
        self.truncated: set[str] = set()
        """The routes for which Ray has more rows than it sent."""

    async def json(self, route: str) -> Json:
        """Raises NoAnswer."""
        return await self._in_turn(self._head.get_json, route)

    async def body(self, route: str) -> bytes:
        """Raises NoAnswer."""
        return await self._in_turn(self._head.get_body, route)

    async def reply(self, route: str) -> Json:
        """Empty if it failed."""
        try:
            return await self.json(route)
        except NoAnswer as error:
            self.failures[route] = f"Ray answered {error.http_status}" if error.http_status else str(error)
            return {}

    async def rows(self, route: str) -> list[Any]:
        """Empty if it failed."""
        if (rows := state_api_rows(reply := await self.reply(route))) is None:
            self.failures.setdefault(route, "Ray's reply has no list")
        elif nested.integer(reply, "data", "result", "num_filtered") > len(rows):
            self.truncated.add(route)
        return rows or []

    async def _in_turn(self, get: Callable[[str, int], Awaitable[T]], route: str) -> T:
        async with self._turns:
            if len(self._timeouts) >= AT_ONCE:
                raise self._timeouts[0]
            try:
                return await get(route, MAX_REPLY_BYTES)
            except NoAnswer as error:
                if error.failure == "timeout":
                    self._timeouts.append(error)
                raise
