"""The requests of one inspection, which are all GETs."""

import asyncio
from typing import Any
from urllib.parse import urlencode

from rayledger_prober.dashboard import DashboardClient
from rayledger_prober.parsing import state_api_rows
from rayledger_prober.transport import NoAnswer
from rayledger_proto.base import Json

AT_ONCE = 4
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
FAILED_TASKS = _listing("tasks", "state = FAILED")
OPEN_TASKS = _listing("tasks", "state != FINISHED", "state != FAILED")
CRASHED_WORKERS = _listing("workers", "exit_type != INTENDED_SYSTEM_EXIT", "is_alive = false")
PLACEMENT_GROUPS = _listing("placement_groups", "state != REMOVED")
RUNTIME_ENVS = _listing("runtime_envs")
OBJECTS = _listing("objects", detail=False)
NODE_SUMMARY = "/nodes?view=summary"


class Queries:
    """Sends a few at a time, and none once the head has failed to answer in time."""

    def __init__(self, head: DashboardClient) -> None:
        self._head = head
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._timeouts: list[NoAnswer] = []
        self.failures: dict[str, str] = {}
        """By route."""

    async def json(self, route: str) -> Json:
        """Raises NoAnswer."""
        async with self._turns:
            self._require_patience()
            try:
                return await self._head.get_json(route)
            except NoAnswer as error:
                raise self._noted(error) from None

    async def body(self, route: str) -> bytes:
        """Raises NoAnswer."""
        async with self._turns:
            self._require_patience()
            try:
                return await self._head.get_body(route)
            except NoAnswer as error:
                raise self._noted(error) from None

    async def reply(self, route: str) -> Json:
        """Empty if it failed."""
        try:
            return await self.json(route)
        except NoAnswer as error:
            self.failures[route] = f"Ray answered {error.http_status}" if error.http_status else str(error)
            return {}

    async def rows(self, route: str) -> list[Any]:
        """Empty if it failed."""
        if (rows := state_api_rows(await self.reply(route))) is None:
            self.failures.setdefault(route, "Ray's reply has no list")
        return rows or []

    def _noted(self, error: NoAnswer) -> NoAnswer:
        if error.failure == "timeout":
            self._timeouts.append(error)
        return error

    def _require_patience(self) -> None:
        if len(self._timeouts) >= AT_ONCE:
            raise self._timeouts[0]
