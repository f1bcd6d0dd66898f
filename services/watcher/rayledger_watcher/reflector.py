"""Lists and watches what one `WatchSpec` selects, like client-go's reflector.

A watch on a dead connection looks just like a quiet one. So the server is asked to end each watch after a few seconds,
and we resume it. A clean end is the watch's *proof*: every change before that moment has arrived.
"""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import cast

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
"""Shorter, so that a proof comes soon after a list or a failure."""
OVERDUE_SECONDS = BLIND_AFTER - WATCH_SECONDS
MIN_WATCH_INTERVAL = 0.5
MAX_RETRY_SECONDS = 4
ADD_ON_RETRIES = 4
"""Then a broken add-on, such as one whose conversion webhook is down, is left out, and the rest is still watched."""


class WatchExpired(Exception):
    """A watch cannot resume from its resourceVersion, so a new snapshot is needed."""


class WatchRefused(Exception):
    """The API server answered the first list or watch with 403 or 404, or it cannot serve an add-on's kind."""

    def __init__(self, verb: str, status: int) -> None:
        self.verb, self.status = verb, status


@dataclass(frozen=True)
class WatchContext:
    """What the reflectors of one snapshot share."""

    kube: Kube
    transformer: Transformer
    outbox: Outbox
    progress: WatchProgress


class Lister:
    """Lists once, without watching or retrying."""

    def __init__(self, spec: WatchSpec, context: WatchContext) -> None:
        self.spec, self.count = spec, 0
        self._kube, self._transformer = context.kube, context.transformer
        self._outbox, self._progress = context.outbox, context.progress

    async def start(self, _tasks: asyncio.TaskGroup) -> None:
        """Fetches the first page, or raises WatchRefused. It publishes nothing, so all listers can start at once."""
        self._first_page: Page | None = await self._page()

    async def publish_list(self, change: Change = "listed") -> None:
        page, self._first_page = self._first_page, None
        while page:
            await self._outbox.wait_for_capacity()
            await self._transformer.prepare(self._kube, change, page.items)
            observed = [each for obj in self._still_current(page) for each in self._transformer.observe(change, obj)]
            self.count += sum(map(is_listed, observed))
            self._outbox.put(*observed)
            page = await self._page(page.token) if page.token else None

    def _still_current(self, page: Page) -> list[Json]:
        return page.items

    async def _page(self, token: str = "") -> Page:
        spec = self.spec
        try:
            return await self._kube.page(spec.kind, spec.namespace, token, **spec.selectors)
        except ApiError as error:
            if self._is_refusal(error) and not token:
                raise WatchRefused("list", error.status) from None
            raise

    def _is_refusal(self, error: ApiError) -> bool:
        return error.status in (403, 404) or (self.spec.add_on and _is_server_error(error))


class Reflector(Lister):
    """The watch starts with the list's first page, so that its version cannot expire while the rest is read."""

    def __init__(
        self,
        spec: WatchSpec,
        context: WatchContext,
        confirm_cluster: Callable[[], Awaitable[object]],
        on_missed: Callable[[str], None],
        on_withdrawn: Callable[[str], None],
    ) -> None:
        """`on_missed` is called when a list replaces a part of the watch, so that changes may have been missed.

        `on_withdrawn` is called when an add-on's kind can no longer be watched. The other watches go on.
        """
        super().__init__(spec, context)
        self._confirm_cluster, self._on_missed = confirm_cluster, on_missed
        self._on_withdrawn = on_withdrawn
        self._failures = 0
        """Of requests in a row."""
        self._version = ""
        self._versions: dict[str, str] = {}
        """The resourceVersion of each recorded object, by UID. Events are left out."""
        self._changed_during_list: set[str] = set()
        """The UIDs that the watch has reported during the list. Their copies in later pages are out of date."""
        self._held: list[tuple[Change, Json]] | None = None if spec.kind == "Event" else []
        """Changes that wait until this list is published. The transformer holds back early Events by itself."""
        self._opened: asyncio.Future[None] = asyncio.Future()
        self._listed = asyncio.Event()

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = tasks
        await self._begin_list()
        tasks.create_task(self._follow_while_served())
        await self._opened

    def _is_refusal(self, error: ApiError) -> bool:
        alone = all(spec.add_on for spec in self._progress.failing)
        broken = self.spec.add_on and _is_server_error(error) and alone and self._failures >= ADD_ON_RETRIES
        return error.status in (403, 404) or broken

    async def _begin_list(self) -> None:
        self._first_page = await self._page()
        self._version = self._first_page.version
        self._listed.clear()

    async def publish_list(self, change: Change = "listed") -> None:
        await self._transformer.prepare(self._kube, "listed", [obj for _, obj in self._held or ()])
        held, self._held = self._held or [], None
        for each in held:
            self._observe(*each)
        await super().publish_list(change)
        self._changed_during_list.clear()
        self._listed.set()

    def _still_current(self, page: Page) -> list[Json]:
        items = [obj for obj in page.items if obj["metadata"]["uid"] not in self._changed_during_list]
        if self.spec.kind != "Event":
            self._versions |= self._versions_of(items)
        return items

    async def _page(self, token: str = "") -> Page:
        for attempt in itertools.count():
            asked = Moment.now()
            try:
                page = await super()._page(token)
                break
            except ApiError as error:
                if error.status in (403, 404, 410):
                    raise WatchExpired(f"the list of {self.spec.kind} objects could not be finished") from None
                if not self._version and self.spec.kind != "Event" and not self.spec.add_on:
                    self._on_missed("the watches had ended, and a list of the next snapshot failed")
                await self._back_off(error, attempt)
        self._mark_answered()
        if not self._version:
            self._progress.prove(self.spec, asked)
        return page

    async def _back_off(self, error: ApiError, attempt: int) -> None:
        """Returns when the API server answers, and is known to be that of the same cluster."""
        if not self._progress.failing:
            log.warning("cannot list or watch; trying again", kind=self.spec.kind, error=str(error))
        self._progress.fail(self.spec, error.status)
        self._failures += 1
        await asyncio.sleep(min(1 + attempt / 2, MAX_RETRY_SECONDS))
        await self._await_same_cluster()

    async def _await_same_cluster(self) -> None:
        while True:
            try:
                await self._confirm_cluster()
                return
            except ApiError:
                await asyncio.sleep(1)

    async def _follow_while_served(self) -> None:
        try:
            await self._follow()
        except WatchRefused as refused:
            message = f"the watch on {self.spec.kind} objects was refused"
            if not self._opened.done():
                self._opened.set_exception(refused)
            elif self.spec.add_on:
                self._progress.replace(self.spec, [])
                self._on_withdrawn(message)
            else:
                raise WatchExpired(message) from None

    async def _follow(self) -> None:
        seconds, failures = FIRST_WATCH_SECONDS, 0
        while True:
            asked = time.monotonic()
            try:
                await self._watch(seconds)
                seconds, failures = WATCH_SECONDS, 0
            except ApiError as error:
                seconds = FIRST_WATCH_SECONDS
                if self._is_refusal(error):
                    raise WatchRefused("watch", error.status) from None
                if error.status == 410 or "Too large resource version" in str(error):
                    await self._relist(interrupted=failures > 0)
                    failures = 0
                else:
                    await self._back_off(error, failures)
                    failures += 1
            if (early := asked + MIN_WATCH_INTERVAL - time.monotonic()) > 0:
                await asyncio.sleep(early)

    async def _watch(self, seconds: int) -> None:
        spec, asked = self.spec, Moment.now()
        changes = self._kube.watch(spec.kind, spec.namespace, self._version, seconds=seconds, **spec.selectors)
        try:
            async with asyncio.timeout(seconds + OVERDUE_SECONDS), aclosing(changes):
                async for change, obj in changes:
                    self._mark_open()
                    if change in ("ADDED", "MODIFIED", "DELETED"):
                        await self._on_change(cast(Change, change.lower()), obj)
                    self._version = obj.get("metadata", {}).get("resourceVersion", self._version)
        except TimeoutError as error:
            raise Unreachable(error) from None
        # The end may have waited in a buffer, so the proof is dated from the request and not from its arrival.
        proof = asked.plus(seconds) if asked.age > seconds - 0.1 else asked
        if spec.kind == "RayCluster":
            self._tasks.create_task(self._prove_if_etcd_answers(proof))
        else:
            self._prove(proof)

    async def _prove_if_etcd_answers(self, at: Moment) -> None:
        """An API server that has lost etcd goes on serving watches from its cache. It cannot serve a fresh list."""
        with suppress(TimeoutError):
            async with asyncio.timeout(WATCH_SECONDS):
                while not await self._can_list():
                    await asyncio.sleep(MAX_RETRY_SECONDS)
            self._prove(at)

    async def _can_list(self) -> bool:
        """A 4xx counts as success, because it is no sign that etcd is down."""
        try:
            await self._kube.page(self.spec.kind, self.spec.namespace, "", limit="1")
        except ApiError as error:
            return 400 <= error.status < 500
        return True

    def _mark_answered(self) -> None:
        self._progress.failing.pop(self.spec, None)
        self._failures = 0

    def _mark_open(self) -> None:
        self._mark_answered()
        if not self._opened.done():
            self._opened.set_result(None)

    def _prove(self, at: Moment) -> None:
        if not self._held:
            self._outbox.after_publishing(partial(self._progress.prove, self.spec, at))

    async def _on_change(self, change: Change, obj: Json) -> None:
        await self._outbox.wait_for_capacity()
        if self._held is None:
            await self._transformer.prepare(self._kube, change, [obj])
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
            self._changed_during_list.add(uid)
        if change == "deleted" or not self._transformer.is_relevant(obj):
            self._versions.pop(uid, None)
        elif self.spec.kind != "Event":
            self._versions[uid] = version
        self._outbox.put(*self._transformer.observe(change, obj))

    async def _relist(self, *, interrupted: bool) -> None:
        """Resumes an expired watch if a new list shows no change. A quiet watch without bookmarks expires too."""
        self._mark_open()
        await self._listed.wait()
        await self._await_same_cluster()
        message, asked = f"the watch on {self.spec.kind} objects expired", Moment.now()
        if self.spec.kind == "Event":
            # Events live for an hour, so a list misses none.
            await self._begin_list()
            self._tasks.create_task(self.publish_list("modified"))
        elif await self._list_versions() != self._versions:
            raise WatchExpired(message)
        elif interrupted:
            self._on_missed(message)
        self._prove(asked)

    async def _list_versions(self) -> dict[str, str]:
        page = await self._page()
        self._version, versions = page.version, self._versions_of(page.items)
        while page.token:
            page = await self._page(page.token)
            versions |= self._versions_of(page.items)
        return versions

    def _versions_of(self, objects: list[Json]) -> dict[str, str]:
        recorded = (obj["metadata"] for obj in objects if self._transformer.is_relevant(obj))
        return {metadata["uid"]: metadata["resourceVersion"] for metadata in recorded}


async def is_refusal_outdated(kube: Kube, spec: WatchSpec, refused: WatchRefused) -> bool:
    """Whether it can be listed and watched now, or an add-on is refused for another reason than the recorded one.

    RBAC is checked first, so that a CRD is missing shows only once the right is granted.
    """
    try:
        page = await kube.page(spec.kind, spec.namespace, "", limit="1", **spec.selectors)
        async with aclosing(kube.watch(spec.kind, spec.namespace, page.version, seconds=1, **spec.selectors)) as watch:
            await anext(watch)
    except ApiError as error:
        return spec.add_on and error.status in (403, 404) and error.status != refused.status
    return True


def _is_server_error(error: ApiError) -> bool:
    """The API server answers 429 for as long as it cannot fill its cache of a kind."""
    return error.status >= 500 or error.status == 429


def _is_before(version: str, other: str) -> bool:
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)
