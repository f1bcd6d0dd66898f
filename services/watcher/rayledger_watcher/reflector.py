"""Lists and watches one source.

A watch on a dead connection looks just like a quiet one. So the server is asked to end each watch after a few seconds,
and it is resumed: an end that arrives proves that every change before it has arrived too.
"""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import NoReturn, cast

import structlog

from rayledger_proto.base import Json
from rayledger_runtime.kube import ApiError, Kube, Unreachable
from rayledger_runtime.kube.client import Page
from rayledger_watcher.outbox import Outbox, is_listed
from rayledger_watcher.progress import BLIND_AFTER, Moment, WatchProgress
from rayledger_watcher.transform import Change, Transformer
from rayledger_watcher.watch_specs import WatchSpec

log = structlog.get_logger()

WATCH_SECONDS = 10
FIRST_WATCH_SECONDS = 2
"""After a list or a failure, proof should come soon."""
OVERDUE_SECONDS = BLIND_AFTER - WATCH_SECONDS
LEAST_SECONDS_APART = 0.5
LONGEST_RETRY_SECONDS = 4


class Expired(Exception):
    """A watch cannot go on from where it was, and only a snapshot can tell how things stand."""


class Refused(Exception):
    def __init__(self, verb: str, status: int) -> None:
        self.verb, self.status = verb, status


@dataclass(frozen=True)
class Context:
    """What the reflectors of one snapshot share."""

    kube: Kube
    observer: Transformer
    outbox: Outbox
    sight: WatchProgress


class Lister:
    """For one look: it does not watch, and any error is the caller's."""

    def __init__(self, source: WatchSpec, context: Context) -> None:
        self.source, self.count = source, 0
        self._kube, self._observer = context.kube, context.observer
        self._outbox, self._sight = context.outbox, context.sight

    async def start(self, _tasks: asyncio.TaskGroup) -> None:
        """Publishes nothing yet, so all sources can do this at once. Raises Refused."""
        self._first: Page | None = await self._page()

    async def publish_list(self, change: Change = "listed") -> None:
        page, self._first = self._first, None
        while page:
            await self._outbox.room()
            await self._observer.prepare(self._kube, change, page.items)
            observed = [each for obj in self._current(page) for each in self._observer.observe(change, obj)]
            self.count += sum(map(is_listed, observed))
            self._outbox.put(*observed)
            page = await self._page(page.token) if page.token else None

    def _current(self, page: Page) -> list[Json]:
        return page.items

    async def _page(self, token: str = "") -> Page:
        source = self.source
        try:
            return await self._kube.page(source.kind, source.namespace, token, **source.selectors)
        except ApiError as error:
            if error.status in (403, 404) and not token:
                raise Refused("list", error.status) from None
            raise


class Reflector(Lister):
    """The watch starts with the list's first page, so that its version cannot expire while the rest is read."""

    def __init__(
        self,
        source: WatchSpec,
        context: Context,
        confirm_cluster: Callable[[], Awaitable[object]],
        on_missed: Callable[[str], None],
    ) -> None:
        """`on_missed` hears of a stretch that a list has made up for, which shows only how it ended."""
        super().__init__(source, context)
        self._confirm_cluster, self._on_missed = confirm_cluster, on_missed
        self._version = ""
        self._versions: dict[str, str] = {}
        """By UID, of every object but Events."""
        self._changed: set[str] = set()
        """The UIDs that the watch has told of during the list, whose pages are then out of date."""
        self._held: list[tuple[Change, Json]] | None = None if source.kind == "Event" else []
        """Changes wait for the list's turn. The observer itself holds an Event back until its object is known."""
        self._opened: asyncio.Future[None] = asyncio.Future()
        self._listed = asyncio.Event()

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = tasks
        await self._begin_list()
        tasks.create_task(self._follow())
        await self._opened

    async def _begin_list(self) -> None:
        self._first = await self._page()
        self._version = self._first.version
        self._listed.clear()

    async def publish_list(self, change: Change = "listed") -> None:
        await self._observer.prepare(self._kube, "listed", [obj for _, obj in self._held or ()])
        held, self._held = self._held or [], None
        for each in held:
            self._observe(*each)
        await super().publish_list(change)
        self._changed.clear()
        self._listed.set()

    def _current(self, page: Page) -> list[Json]:
        items = [obj for obj in page.items if obj["metadata"]["uid"] not in self._changed]
        if self.source.kind != "Event":
            self._versions |= _versions(items)
        return items

    async def _page(self, token: str = "") -> Page:
        for attempt in itertools.count():
            asked = Moment.now()
            try:
                page = await super()._page(token)
                break
            except ApiError as error:
                if error.status in (403, 404, 410):
                    raise Expired(f"the list of {self.source.kind} objects could not be finished") from None
                if not self._version and self.source.kind != "Event":
                    self._on_missed("the watches had ended, and a list of the next snapshot failed")
                await self._recover(error, attempt)
        self._sight.failing.pop(self.source, None)
        if not self._version:
            self._sight.prove(self.source, asked)
        return page

    async def _recover(self, error: ApiError, attempt: int) -> None:
        """Returns when the API server answers, and is known to be that of the same cluster."""
        if not self._sight.failing:
            log.warning("cannot list or watch; trying again", kind=self.source.kind, error=str(error))
        self._sight.fail(self.source, error.status)
        await asyncio.sleep(min(1 + attempt / 2, LONGEST_RETRY_SECONDS))
        await self._await_same_cluster()

    async def _await_same_cluster(self) -> None:
        while True:
            try:
                await self._confirm_cluster()
                return
            except ApiError:
                await asyncio.sleep(1)

    async def _follow(self) -> None:
        seconds, failures = FIRST_WATCH_SECONDS, 0
        while True:
            asked = time.monotonic()
            try:
                await self._watch(seconds)
                seconds, failures = WATCH_SECONDS, 0
            except ApiError as error:
                seconds = FIRST_WATCH_SECONDS
                if error.status in (403, 404) and not self._opened.done():
                    self._opened.set_exception(Refused("watch", error.status))
                    return
                if error.status in (403, 404):
                    self._refused()
                if error.status == 410 or "Too large resource version" in str(error):
                    await self._relist(interrupted=failures > 0)
                    failures = 0
                else:
                    await self._recover(error, failures)
                    failures += 1
            if (early := asked + LEAST_SECONDS_APART - time.monotonic()) > 0:
                await asyncio.sleep(early)

    async def _watch(self, seconds: int) -> None:
        source, asked = self.source, Moment.now()
        changes = self._kube.watch(source.kind, source.namespace, self._version, seconds=seconds, **source.selectors)
        try:
            async with asyncio.timeout(seconds + OVERDUE_SECONDS), aclosing(changes):
                async for change, obj in changes:
                    self._accepted()
                    if change in ("ADDED", "MODIFIED", "DELETED"):
                        await self._take(cast(Change, change.lower()), obj)
                    self._version = obj.get("metadata", {}).get("resourceVersion", self._version)
        except TimeoutError as error:
            raise Unreachable(error) from None
        # The end may have waited in a buffer for any length of time, so its arrival says nothing.
        proof = asked.plus(seconds) if asked.age > seconds - 0.1 else asked
        if source.kind == "RayCluster":
            self._tasks.create_task(self._prove_if_etcd_answers(proof))
        else:
            self._prove(proof)

    async def _prove_if_etcd_answers(self, at: Moment) -> None:
        """An API server that has lost etcd goes on serving watches from its cache. It cannot serve a fresh list."""
        with suppress(TimeoutError):
            async with asyncio.timeout(WATCH_SECONDS):
                while not await self._can_list():
                    await asyncio.sleep(LONGEST_RETRY_SECONDS)
            self._prove(at)

    async def _can_list(self) -> bool:
        """A refusal says nothing about etcd."""
        try:
            await self._kube.page(self.source.kind, self.source.namespace, "", limit="1")
        except ApiError as error:
            return 400 <= error.status < 500
        return True

    def _accepted(self) -> None:
        self._sight.failing.pop(self.source, None)
        if not self._opened.done():
            self._opened.set_result(None)

    def _prove(self, at: Moment) -> None:
        if not self._held:
            self._outbox.then(partial(self._sight.prove, self.source, at))

    async def _take(self, change: Change, obj: Json) -> None:
        await self._outbox.room()
        if self._held is None:
            await self._observer.prepare(self._kube, change, [obj])
        self._observe(change, obj)

    def _observe(self, change: Change, obj: Json) -> None:
        if self._held is not None:
            self._held.append((change, obj))
            return
        uid, version = obj["metadata"]["uid"], obj["metadata"]["resourceVersion"]
        # The later pages of a list that outlives etcd's history are newer than the version it began at.
        if _is_before(version, self._versions.get(uid, "")) and change != "deleted":
            return
        if not self._listed.is_set():
            self._changed.add(uid)
        if change == "deleted":
            self._versions.pop(uid, None)
        elif self.source.kind != "Event":
            self._versions[uid] = version
        self._outbox.put(*self._observer.observe(change, obj))

    async def _relist(self, *, interrupted: bool) -> None:
        """A quiet watch that gets no bookmarks expires in the end, and has missed nothing."""
        self._accepted()
        await self._listed.wait()
        await self._await_same_cluster()
        message, asked = f"the watch on {self.source.kind} objects expired", Moment.now()
        try:
            if self.source.kind == "Event":
                # They live for an hour, so a list misses none.
                await self._begin_list()
                self._tasks.create_task(self.publish_list("modified"))
            elif await self._list_versions() != self._versions:
                raise Expired(message)
            elif interrupted:
                self._on_missed(message)
        except Refused:
            self._refused()
        self._prove(asked)

    async def _list_versions(self) -> dict[str, str]:
        page = await self._page()
        self._version, versions = page.version, _versions(page.items)
        while page.token:
            page = await self._page(page.token)
            versions |= _versions(page.items)
        return versions

    def _refused(self) -> NoReturn:
        raise Expired(f"the watch on {self.source.kind} objects was refused") from None


async def is_allowed(kube: Kube, source: WatchSpec) -> bool:
    """Whether the source can be listed and watched."""
    try:
        page = await kube.page(source.kind, source.namespace, "", limit="1", **source.selectors)
        async with aclosing(
            kube.watch(source.kind, source.namespace, page.version, seconds=1, **source.selectors)
        ) as watch:
            await anext(watch)
    except ApiError:
        return False
    return True


def _versions(objects: list[Json]) -> dict[str, str]:
    return {obj["metadata"]["uid"]: obj["metadata"]["resourceVersion"] for obj in objects}


def _is_before(version: str, other: str) -> bool:
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)
