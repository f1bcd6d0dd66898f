"""Follows every source from where a snapshot left off."""

import asyncio
from contextlib import aclosing
from typing import cast

import structlog

from rayledger_proto.observations import ObjectObserved
from rayledger_runtime.kube import ApiError, Kube
from rayledger_watcher.observer import Change, Observer
from rayledger_watcher.sources import Source

log = structlog.get_logger()

BACKLOG = 10_000


class Expired(Exception):
    """A watch cannot go on from where it was, so changes may have been missed."""


class Watches:
    def __init__(self, kube: Kube, observer: Observer) -> None:
        self.changes: asyncio.Queue[ObjectObserved] = asyncio.Queue(BACKLOG)
        self.broken: set[Source] = set()
        """The sources that cannot be reached at the moment."""
        self._kube, self._observer = kube, observer

    async def follow(self, source: Source, version: str) -> None:
        """Ends only by raising Expired."""
        while True:
            try:
                if not version:
                    version = await self._relist(source)
                async with aclosing(
                    self._kube.watch(source.kind, source.namespace, version, **source.selectors)
                ) as watch:
                    async for change, obj in watch:
                        self.broken.discard(source)
                        version = obj.get("metadata", {}).get("resourceVersion", version)
                        if change in ("ADDED", "MODIFIED", "DELETED"):
                            for each in self._observer.observe(cast(Change, change.lower()), obj):
                                await self.changes.put(each)
            except ApiError as error:
                version = await self._recover(source, version, error)
            await asyncio.sleep(0.05)

    async def _recover(self, source: Source, version: str, error: ApiError) -> str:
        if error.status == 410 and source.kind == "Event":
            # Events get no bookmarks, so a quiet watch always expires. They live for an hour, so a list misses none.
            return ""
        if error.status == 403 and not source.required:
            log.warning("may list this kind but not watch it; it is read at snapshots only", kind=source.kind)
            await asyncio.Future()
        if error.status in (403, 404, 410) or "Too large resource version" in str(error):
            raise Expired(f"the watch on {source.kind} objects ended: {error}")
        if source not in self.broken:
            log.warning("lost a watch; trying again", kind=source.kind, error=str(error))
        self.broken.add(source)
        await asyncio.sleep(1)
        return version

    async def _relist(self, source: Source) -> str:
        version = ""
        async for items, version in self._kube.pages(source.kind, source.namespace):  # noqa: B007
            for each in (each for item in items for each in self._observer.observe("modified", item)):
                await self.changes.put(each)
        return version
