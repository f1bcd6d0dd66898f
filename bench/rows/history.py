"""Storing events that wait in NATS, and reading a ledger of a million."""

import asyncio
import json
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path

from bench import days, usage
from bench.commands import timed
from bench.figures import OURS
from bench.stage import Bench
from rayledger_proto.envelope import CONTENT_TYPE
from rayledger_query.ledger import RawEvent
from rayledger_runtime.bus import Bus
from rayledger_runtime.settings import Settings
from rayledger_storage.database import Database
from rayledger_storage.writer import LedgerWriter
from tests.support import http
from tests.support.nats import NatsServer
from tests.support.rayledger import Server

STORED = 100_000
READ = 1_000_000
SERVICE = "rayservice/model-0"


async def run(bench: Bench) -> None:
    day = await days.record(bench)
    folder = Path(tempfile.mkdtemp(prefix="history-", dir=bench.folder))
    await store(bench, day, folder)
    for size in (bench.scaled(READ // 10), bench.scaled(READ)):
        await write(ledger := folder / f"{size}.db", day.stretched(size))
        for _ in range(bench.runs):
            bench.figures.add(OURS, size, read(ledger, day))


def batches(records: Iterable[RawEvent], size: int) -> Iterator[list[RawEvent]]:
    rest = iter(records)
    return iter(lambda: list(islice(rest, size)), [])


async def store(bench: Bench, day: days.Day, folder: Path) -> None:
    nats, size = NatsServer(folder), bench.scaled(STORED)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, nats.data)
        stack.callback(nats.kill)
        async with Bus.connect(Settings(nats_url=nats.start().url, stream_max_megabytes=4096), "bench") as bus:
            for batch in batches(islice(day.stretched(size), size), 64):
                subjects = (bus.subjects.for_payload(each.decode().event.data) for each in batch)
                send = partial(bus.jetstream.publish, headers={"Content-Type": CONTENT_TYPE})
                await asyncio.gather(*map(send, subjects, (each.raw for each in batch)))
            carried = (await bus.jetstream.stream_info(bus.subjects.stream)).state.bytes
        for number in range(bench.runs):
            figures = await drain(nats, folder / f"stored-{number}.db", size)
            bench.figures.add(OURS, size, figures | {"Bytes each in NATS": carried / size})


async def drain(nats: NatsServer, ledger: Path, size: int) -> dict[str, float]:
    """The time includes the start of the store's process."""
    flags = ["--nats-url", nats.url, "--database-url", f"sqlite:///{ledger}", "--retain-days", "0"]
    process, started = Server(["serve", "store", *flags], None, ledger.with_suffix(".log")), time.monotonic()
    try:
        process.start()
        while http.request(f"{process.url}/api/v1/head").json()["events"] < size:
            await asyncio.sleep(0.1)
        seconds, megabytes = time.monotonic() - started, usage.megabytes(process.pid)
        process.stop()
    finally:
        process.kill()
    on_disk = sum(part.stat().st_size for part in ledger.parent.glob(f"{ledger.name}*"))
    return {
        "Stored a second": size / seconds,
        "Bytes each in SQLite": on_disk / size,
        "The store's peak, MB": megabytes,
    }


async def write(ledger: Path, records: Iterable[RawEvent]) -> None:
    writer = LedgerWriter("default", detects_gaps=False)
    async with Database.open(Settings(database_url=f"sqlite:///{ledger}")) as database:
        await database.write(writer.start)
        for batch in batches(records, 5000):
            await database.write(partial(writer.append, batch=batch))


def read(ledger: Path, day: days.Day) -> dict[str, float]:
    """Only the last day is replayed, since a copy's decisions name objects that the copy has renamed."""
    where, last = ("--ledger", ledger, "-A"), day.records[-1].time
    commands = {
        "why": timed("why", SERVICE, *where),
        "timeline": timed("timeline", SERVICE, *where),
        "show --at": timed("show", SERVICE, "--at", last.isoformat(), *where),
    }
    start = next(each for each in day.records if b"io.rayledger.checkpoint" in each.raw[:300]).time
    replay = timed("replay", "--since", start.isoformat(), "-o", "json", *where)
    report = json.loads(replay.output)
    assert report["decisions"] and not report["skipped"], report
    return {f"{name}, s": each.seconds for name, each in commands.items()} | {
        "Replayed a second": len(day.records) / replay.seconds,
        "The commands' peak, MB": max(each.megabytes for each in (*commands.values(), replay)),
    }
