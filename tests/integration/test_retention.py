"""Pruning, backup and restore, and a full disk."""

import asyncio
import json
import os
import shutil
import subprocess
from datetime import timedelta

import pytest

from rayledger_proto.decisions import Checkpoint
from rayledger_runtime.bus import Bus
from rayledger_runtime.settings import Settings
from rayledger_storage import pruning, verification
from rayledger_storage.database import Database
from rayledger_storage.reader import SqlLedger
from rayledger_storage.retention import Retention
from rayledger_store import service
from tests.integration import test_store
from tests.integration.test_store import publish, sql, versions
from tests.support.disks import mounted
from tests.support.ledger import START, STREAM, Story, append, observed, ref, running_store, snapshot, soon
from tests.support.outages import INCIDENT, POLICY, checkpointed, run, succeeding, weeks, with_incident
from tests.support.programs import installed

KEEP_ALL = {"retain_days": 0, "retain_megabytes": 0}

bus, database_url = test_store.bus, test_store.database_url


@pytest.fixture
def small_disk(tmp_path):
    with mounted(tmp_path / "disk", megabytes=16) as disk:
        yield disk


@pytest.fixture(autouse=True)
def sparse_history(monkeypatch):
    """These ledgers have weeks with no event, which the store would take for leaps of the clock."""
    monkeypatch.setattr("rayledger_storage.retention.LONGEST_SILENCE", timedelta(days=1000))


async def prune(url, day, **retention):
    settings = Settings(database_url=url, **retention)
    async with Database.open(settings) as database:
        await Retention(database, settings).prune(START + timedelta(days=day))
        return await database.read(lambda connection: SqlLedger(connection, "default").head())


def bulk(count):
    return [observed(ref("Pod", "busy"), status={"noise": os.urandom(20_000).hex()}) for _ in range(count)]


def body(report):
    return report.split("## Impact")[1].split("## Gaps")[0]


async def test_every_command_works_after_pruning_and_the_incident_outlives_it(database_url, nats_url, monkeypatch):
    monkeypatch.setattr(verification, "ROWS_PER_PAGE", 7)
    monkeypatch.setattr(pruning, "DELETED_AT_ONCE", 5)
    await append(database_url, weeks().deliveries())
    await append(database_url, weeks().deliveries(), "other")
    async with running_store(nats_url=nats_url, database_url=database_url, **KEEP_ALL) as store:

        def read(*arguments):
            return asyncio.to_thread(succeeding("--server", store.url), *arguments)

        report, head = await read("postmortem", INCIDENT), await store.get("head")
        assert (await prune(database_url, 29)).pruned is None
        # Between the edit and the outage, and then past both.
        for day in (32, 55):
            pruned = (await prune(database_url, day)).pruned
            assert body(await read("postmortem", INCIDENT)) == body(report)
            assert f"goes on from {pruned.events} events that were pruned" in await read(
                "verify", "--head", head["hash"]
            )
        assert pruned.time.date() == (START + timedelta(days=20)).date()
        assert "was pruned" in await read("postmortem", INCIDENT)
        assert INCIDENT in await read("incidents")
        assert "OOMKilled" in await read("why", INCIDENT)
        assert "Head died" in await read("timeline", "rayservice/chat")
        assert "8Gi" in await read("show", "rayservice/chat", "--at", "2026-03-03T14:00:30Z")
        assert "ray-" not in await read("show", "raycluster/a")
        assert json.loads(await read("replay", "-o", "json"))["decisions"] == 6
        assert (await store.get("objects", name="passer-by"))["objects"] == []
        assert (await store.get("head", installation="other"))["pruned"] is None

        oldest = await sql(database_url, "SELECT min(number) FROM rayledger_events WHERE installation = 'default'")
        assert oldest[0][0] == pruned.events + 1
        with pytest.raises(Exception, match="append-only"):
            await sql(database_url, "DELETE FROM rayledger_events WHERE installation = 'default'")

        await prune(database_url, 400)
        assert (await store.get("events", topic="incident", kept="true"))["events"] == []
        assert "The chain holds" in await read("verify")


async def test_kept_evidence_is_exported_and_verified(tmp_path):
    ledger, file = tmp_path / "ledger.db", tmp_path / "old.rayledger"
    await append(f"sqlite:///{ledger}", weeks().deliveries())
    await prune(f"sqlite:///{ledger}", 55)
    read = succeeding("--ledger", ledger)
    for flags in ([], ["--incident", INCIDENT], ["-n", "ml"]):
        read("export", "-f", file, "--force", *flags)
        assert body(succeeding("--ledger", file)("postmortem", INCIDENT)) == body(read("postmortem", INCIDENT))
    assert "only incidents' evidence" in run("show", "rayservice/chat", "--at", "2026-03-05", "--ledger", ledger)[2]
    for damage, words in [
        ("DELETE FROM rayledger_evidence WHERE number = 20", "were kept as incidents' evidence, and there are"),
        ("UPDATE rayledger_evidence SET time = 1 WHERE number = 19", f"position {STREAM}:19:"),
    ]:
        await sql(f"sqlite:///{ledger}", damage)
        code, out, _ = run("verify", "--ledger", ledger)
        assert (code, words in out) == (1, True), out


async def test_size_prunes_no_more_than_it_must_and_gives_the_room_back(database_url, tmp_path):
    story = Story()
    for _ in range(8):
        checkpointed(story).add(*bulk(15))
    await append(database_url, story.deliveries())
    for _ in range(2):
        head = await prune(database_url, 0, retain_megabytes=1)
        assert head.events - head.pruned.events == 3 * 18
    if database_url.startswith("sqlite"):
        assert (tmp_path / "ledger.db").stat().st_size < 1.3 * 2**20


async def test_evidence_that_crowds_out_history_goes_before_the_incident_itself(tmp_path):
    url, story = f"sqlite:///{tmp_path}/ledger.db", with_incident(checkpointed(Story()), words="x")
    story.add(*(each.model_copy(update={"owner_uid": "uid-chat"}) for each in bulk(60)))
    await append(url, checkpointed(story.wait(3600)).deliveries())
    await prune(url, 1, retain_megabytes=1)
    read = succeeding("--ledger", tmp_path / "ledger.db")
    assert "| Duration | 40s |" in read("postmortem", INCIDENT)
    assert "the 3 kept as incidents' evidence are sound" in read("verify")


async def test_a_crash_while_deleting_is_unseen_and_mended(tmp_path, monkeypatch):
    url, read = f"sqlite:///{tmp_path}/ledger.db", succeeding("--ledger", tmp_path / "ledger.db")
    await append(url, weeks().deliveries())
    with monkeypatch.context() as patch:
        patch.setattr(pruning.Pruning, "delete_pruned_rows", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await prune(url, 55)
    seen = read("verify"), body(read("postmortem", INCIDENT))
    head = await prune(url, 55)
    assert (read("verify"), body(read("postmortem", INCIDENT))) == seen
    assert await sql(url, "SELECT count(*) FROM rayledger_events") == [(head.events - head.pruned.events,)]


async def test_a_busy_store_asks_for_a_snapshot_and_prunes_to_it(bus, nats_url, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "RETENTION_SECONDS", 0.1)
    requests = []
    await bus.listen(bus.subjects.snapshot_request, requests.append)
    async with running_store(nats_url=nats_url, data_dir=tmp_path, retain_megabytes=1) as store:
        await publish(bus, *snapshot("first"), *bulk(60))
        await soon(lambda: requests)
        await publish(bus, *snapshot("second"))
        stream, last = (await bus.stream()).head
        ends = {"began": (stream, last - 1), "ended": (stream, last)}
        await publish(bus, Checkpoint(term="t", policy=POLICY, part=0, parts=1, entries={}, **ends))

        async def pruned():
            return (await store.get("head"))["pruned"]

        assert (await soon(pruned))["events"] == 62
        await publish(bus, *bulk(1))
        await store.holds(66)
        assert "holds over 4 events" in await asyncio.to_thread(succeeding("--server", store.url), "verify")


class Backups:
    """The commands of docs/ledger.md."""

    def __init__(self, url, folder):
        self.url, self.file = url, folder / "backup"
        self.ledger = folder / "ledger.db" if url.startswith("sqlite") else None

    def take(self):
        if self.ledger:
            succeeding("--ledger", self.ledger)("export", "--backup", "-f", self.file)
        else:
            subprocess.run([installed("postgres") / "pg_dump", "-Fc", "-f", self.file, self.url], check=True)

    def restore(self):
        if self.ledger:
            for stale in self.ledger.parent.glob("ledger.db*"):
                stale.unlink()
            shutil.copy(self.file, self.ledger)
        else:
            flags = ["--clean", "--if-exists", "--single-transaction", "--no-owner", "-d", self.url]
            subprocess.run([installed("postgres") / "pg_restore", *flags, self.file], check=True)


async def test_a_backup_taken_under_load_catches_up_or_admits_what_it_missed(bus, nats_url, database_url, tmp_path):
    settings, backups = {"nats_url": nats_url, "database_url": database_url}, Backups(database_url, tmp_path)
    async with running_store(**settings) as store:
        await publish(bus, *versions(20))
        await store.holds(20)
        await asyncio.gather(asyncio.to_thread(backups.take), publish(bus, *versions(200)))
        await publish(bus, *versions(20))
        await store.holds(240)
        head = await store.get("head")

    backups.restore()
    async with running_store(**settings) as store:
        await store.holds(240)
        assert (await store.get("head"))["hash"] == (await store.get("chain"))["hash"] == head["hash"]
        assert (await store.get("gaps"))["gaps"] == []

    backups.restore()
    await bus.jetstream.purge_stream(bus.subjects.stream, keep=5)
    async with running_store(**settings) as store:

        async def gaps():
            return (await store.get("gaps"))["gaps"]

        assert [(gap["cause"], gap["before"][1]) for gap in await soon(gaps)] == [("stream-loss", 236)]
        assert (await store.get("chain"))["fault"] is None
    with pytest.raises(Exception, match="append-only"):
        await sql(database_url, "DELETE FROM rayledger_events")


def gauges(store):
    samples = (sample for family in store.service.metrics() for sample in family.samples)
    return {sample.name.removeprefix("rayledger_store_"): sample.value for sample in samples}


async def test_a_full_disk_is_an_alarm_and_loses_nothing(bus, nats_url, small_disk, monkeypatch):
    monkeypatch.setattr(service, "HEARTBEAT_SECONDS", 0.1)
    async with (
        running_store(nats_url=nats_url, data_dir=small_disk.folder) as store,
        Bus.connect(Settings(nats_url=nats_url), "store") as listener,
    ):
        await publish(bus, *versions(5))
        await store.holds(5)
        await soon(listener.last_heartbeat)
        small_disk.fill()
        await publish(bus, *bulk(10))
        assert "disk is full" in await soon(store.service.waiting_for)
        await soon(lambda: gauges(store)["lag_events"] == 10 and gauges(store)["lag_seconds"] > 0.3)
        assert (gauges(store)["writable"], gauges(store)["disk_free_bytes"]) == (0, 0)
        beat = await listener.last_heartbeat()
        await asyncio.sleep(0.5)
        assert await listener.last_heartbeat() == beat
        assert (await store.get("head"))["events"] == 5

        small_disk.empty()
        await store.holds(15)
        await soon(lambda: gauges(store)["writable"] and gauges(store)["lag_seconds"] == 0)
        assert gauges(store)["size_bytes"] > 200_000
        assert await listener.last_heartbeat() > beat
        assert ((await store.get("chain"))["fault"], (await store.get("gaps"))["gaps"]) == (None, [])


async def test_a_store_that_starts_on_a_full_disk_waits(nats_url, small_disk):
    small_disk.fill()
    asyncio.get_running_loop().call_later(1, small_disk.empty)
    async with running_store(nats_url=nats_url, data_dir=small_disk.folder) as store:
        await store.holds(0)
