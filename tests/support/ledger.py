"""Events to put into a ledger, and a running store to put them through."""

import asyncio
import inspect
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

import aiohttp
from aiohttp import web

from rayledger_proto.base import Position, Ref
from rayledger_proto.envelope import Stored, wrap
from rayledger_proto.observations import ObjectObserved, SnapshotBegan, SnapshotEnded
from rayledger_runtime.bus import Delivery
from rayledger_runtime.service import cancel
from rayledger_runtime.settings import Settings
from rayledger_storage.database import Database
from rayledger_storage.writer import LedgerWriter
from rayledger_store.service import Store
from tests.support.ports import free_port

START = datetime(2026, 3, 1, 14, 0, tzinfo=UTC)
STREAM = 1772373000000000


def ref(kind, name, uid=None, namespace="ml"):
    return Ref(kind=kind, namespace=namespace, name=name, uid=uid or f"uid-{name}")


def observed(about, change="modified", parent=None, manager="", **body):
    metadata = {"name": about.name, "namespace": about.namespace, "uid": about.uid, **body.pop("metadata", {})}
    return ObjectObserved(
        change=change,
        ref=about,
        version="1",
        owner_uid=parent.uid if parent else "",
        manager=manager,
        body={"kind": about.kind, "metadata": metadata, **body},
    )


def snapshot(name, *listed, namespaces=(), unseen=None):
    return [
        SnapshotBegan(snapshot=name, reason="test", namespaces=namespaces),
        *listed,
        SnapshotEnded(snapshot=name, counts={}, unseen=unseen or {}),
    ]


class Story:
    """Events at consecutive positions, a second apart unless told to wait."""

    def __init__(self, *payloads):
        self.events = []
        self.now = START
        self.add(*payloads)

    def add(self, *payloads):
        for data in payloads:
            sequence = len(self.events) + 1
            event = wrap(data, id=f"e{sequence}", source="/rayledger/default/test", time=self.now)
            self.events.append(Stored(Position(STREAM, sequence), event))
            self.wait(1)
        return self

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        return self

    def deliveries(self):
        return [Delivery(stored.position, stored.event.encode(), stored.event.time, 0) for stored in self.events]


async def append(database_url, deliveries, installation="default"):
    """Writes as the store does, with no NATS."""
    async with Database.open(Settings(database_url=database_url)) as database:
        writer = LedgerWriter(installation)
        await database.write(writer.start)
        for start in range(0, len(deliveries), 500):
            await database.write(partial(writer.append, batch=deliveries[start : start + 500]))


async def soon(check, timeout=20):
    """`eventually`, for tests whose own event loop must keep running."""
    deadline = time.monotonic() + timeout
    while True:
        value = check()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"not true within {timeout} s"
        await asyncio.sleep(0.03)


class RunningStore:
    def __init__(self, store, url, session):
        self.service, self.url, self._session = store, url, session

    async def get(self, route, status=200, **params):
        async with self._session.get(f"{self.url}/api/v1/{route}", params=params) as response:
            assert response.status == status, await response.text()
            return await response.json()

    async def holds(self, count, timeout=20):
        async def reached():
            return (await self.get("head"))["events"] >= count

        await soon(reached, timeout)
        assert (await self.get("head"))["events"] == count


@asynccontextmanager
async def running_store(**settings):
    store = Store(Settings(**settings))
    application = web.Application()
    application.add_routes(store.routes())
    runner = web.AppRunner(application)
    await runner.setup()
    port = free_port()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    task = asyncio.create_task(store.run())
    try:
        await soon(lambda: task.done() or store.waiting_for() is None)
        async with aiohttp.ClientSession() as session:
            if not task.done():
                yield RunningStore(store, f"http://127.0.0.1:{port}", session)
    finally:
        await cancel(task)
        await runner.cleanup()
        if not task.cancelled():
            task.result()
