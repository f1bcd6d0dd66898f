"""Stops the watcher if the API server's address starts to lead to a different cluster."""

import asyncio
import math
import time
from contextlib import suppress

from rayledger_proto.observations import KubeCluster
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.kube.identity import identify
from rayledger_runtime.settings import Settings

CONFIRM_SECONDS = 30


class SameClusterCheck:
    def __init__(self, kube: Kube, settings: Settings) -> None:
        self._kube, self._settings = kube, settings
        self._known: KubeCluster | None = None
        self._asked_at = -math.inf
        self._lock = asyncio.Lock()

    async def confirm(self) -> KubeCluster:
        """Raises ApiError if it cannot tell. Watches fail together, so those that wait share one answer."""
        called_at = time.monotonic()
        async with self._lock:
            if self._known is None or self._asked_at < called_at:
                asked_at = time.monotonic()
                found = await identify(self._kube, self._settings)
                if self._known and self._known.differs_from(found):
                    raise UserError(
                        f"the address of {self._known} leads to another cluster than it did at the start",
                        "restore it, or give the new cluster its own --data-dir or --installation",
                        exit_code=1,
                    )
                self._known = (self._known or found).model_copy(update=found.model_dump(exclude_defaults=True))
                self._asked_at = asked_at
            return self._known

    async def keep_confirming(self) -> None:
        """Polls, because a gateway can switch clusters between two requests without failing either."""
        while True:
            await asyncio.sleep(CONFIRM_SECONDS)
            with suppress(ApiError):
                await self.confirm()
