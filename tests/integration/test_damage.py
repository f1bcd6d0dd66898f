"""A ledger that was damaged or badly copied, and a clock that cannot be trusted."""

import asyncio
import json
import random
import shutil
import sqlite3
import stat
from contextlib import closing
from datetime import timedelta

import pytest
from structlog.testing import capture_logs

from rayledger.stores import open_reader
from rayledger_query.ledger import EventQuery
from rayledger_runtime.settings import Settings
from rayledger_storage.database import Database
from rayledger_storage.writer import LedgerWriter
from tests.integration.test_retention import bulk, prune
from tests.support.ledger import START, STREAM, Story, append, running_store
from tests.support.outages import DAY, INCIDENT, checkpointed, run, succeeding, weeks, with_incident


def flip_a_bit(ledger, where):
    """In the body of the first row that matches. Returns that row's sequence."""
    with closing(sqlite3.connect(ledger)) as db, db:
        db.execute("DROP TRIGGER IF EXISTS rayledger_no_update")
        number, sequence, body = db.execute(
            f"SELECT number, sequence, body FROM rayledger_events WHERE {where} ORDER BY number"
        ).fetchone()
        db.execute("UPDATE rayledger_events SET body = ? WHERE number = ?", (body[:-1] + bytes([body[-1] ^ 1]), number))
    return sequence


def daily(days, story=None):
    story = story or with_incident(checkpointed(Story()))
    for _ in range(days):
        checkpointed(story.wait(DAY))
    return story


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.db"


@pytest.mark.parametrize("topic", ["incident", "gap", "checkpoint", "decided", "observed"])
async def test_a_damaged_row_is_reported_and_stops_neither_answers_nor_pruning(ledger, tmp_path, topic):
    await append(f"sqlite:///{ledger}", daily(3, weeks()).deliveries())
    sequence = flip_a_bit(ledger, f"topic = '{topic}'")
    assert f"{STREAM}:{sequence}" in run("verify", "--ledger", ledger)[1]
    for command in (["incidents", "-A"], ["why", "raycluster/a"]):
        code, out, err = run(*command, "--ledger", ledger)
        # "No incidents" does not pass while some may be among the damaged.
        assert code == (3 if (command[0], topic) == ("incidents", "incident") else 0), err
        assert "damaged" in out + err or topic not in ("incident", "gap")

    code, _, err = run("export", "-f", tmp_path / "rest.rayledger", "--ledger", ledger)
    assert (code, "damaged" in err) == (3, True)
    assert "The chain holds" in succeeding("--ledger", tmp_path / "rest.rayledger")("verify")
    assert run("replay", "--ledger", ledger)[0] != 0

    assert (await prune(f"sqlite:///{ledger}", 43, retain_days=2)).pruned.events > sequence
    assert "The chain holds" in succeeding("--ledger", ledger)("verify")


@pytest.mark.parametrize("seed", range(5))
async def test_every_row_is_either_read_or_named_as_damaged_whatever_the_page_size(ledger, seed):
    story, choose = weeks(), random.Random(seed)
    await append(f"sqlite:///{ledger}", story.deliveries())
    flipped = {flip_a_bit(ledger, f"number = {each}") for each in choose.sample(range(1, len(story.events) + 1), 4)}
    for order in ("oldest", "newest"):
        with open_reader(None, ledger, None) as history:
            query = EventQuery(limit=choose.randint(1, 4), order=order)
            read = [stored.position for stored in history.events(query)]
            assert sorted([*read, *history.damaged]) == [stored.position for stored in story.events]
            assert flipped <= {position.sequence for position in history.damaged}


async def test_the_api_names_damaged_rows(ledger, nats_url):
    await append(f"sqlite:///{ledger}", weeks().deliveries())
    sequence = flip_a_bit(ledger, "topic = 'gap'")
    async with running_store(nats_url=nats_url, database_url=f"sqlite:///{ledger}", retain_days=0) as store:
        assert (await store.get("events", topic="gap"))["damaged"] == [f"{STREAM}:{sequence}"]
        assert (await store.get("gaps"))["damaged"] == [f"{STREAM}:{sequence}"]
        _, out, err = await asyncio.to_thread(run, "why", INCIDENT, "--server", store.url)
        assert "damaged" in out + err


async def test_a_copy_without_its_write_ahead_log_does_not_pass_in_silence(ledger, tmp_path):
    url, deliveries = f"sqlite:///{ledger}", weeks().deliveries()
    for name, held in (("empty.db", 0), ("short.db", 10)):
        await append(url, deliveries[:held])
        async with Database.open(Settings(database_url=url)) as database:
            writer = LedgerWriter("default")
            await database.write(writer.start)
            await database.write(lambda connection: writer.append(connection, deliveries[: held + 5]))  # noqa: B023
            shutil.copy(ledger, tmp_path / name)
            assert "write-ahead log" not in run("verify", "--ledger", ledger)[2]

    code, out, err = run("verify", "--ledger", tmp_path / "empty.db")
    assert (code, "no events" in out, "write-ahead log" in err) == (1, True, True)
    assert json.loads(run("verify", "--ledger", tmp_path / "empty.db", "-o", "json")[1])["ok"] is False
    for _ in range(2):
        code, out, err = run("verify", "--ledger", tmp_path / "short.db")
        assert (code, "10 events" in out, "2026-03-01" in out, "write-ahead log" in err) == (0, True, True, True)

    succeeding("--ledger", ledger)("export", "--backup", "-f", tmp_path / "backup.db")
    assert run("verify", "--ledger", tmp_path / "backup.db")[2] == ""


@pytest.mark.parametrize("leap", [31, 400])
async def test_pruning_by_age_waits_a_day_after_the_clock_leaps(ledger, leap):
    url, story = f"sqlite:///{ledger}", checkpointed(with_incident(checkpointed(Story())))
    await append(url, story.deliveries())
    with capture_logs() as lines:
        assert (await prune(url, leap)).pruned is None
    assert any("clock" in line["event"] for line in lines)

    # A watcher with the same wrong clock is no second opinion.
    await append(url, checkpointed(story.wait(leap * DAY)).deliveries())
    assert (await prune(url, leap + 0.9)).pruned is None
    assert (await prune(url, leap + 1.1)).pruned


async def test_after_a_leap_the_size_limit_still_holds_and_incidents_stay(ledger):
    story = checkpointed(with_incident(checkpointed(Story())).wait(3600))
    for _ in range(5):
        checkpointed(story.add(*bulk(15)))
    await append(f"sqlite:///{ledger}", story.deliveries())
    assert (await prune(f"sqlite:///{ledger}", 400, retain_megabytes=1)).pruned
    assert INCIDENT in succeeding("--ledger", ledger)("incidents")


async def test_a_snapshot_dated_by_a_clock_that_was_far_behind_erases_nothing(ledger):
    story = daily(3)
    checkpointed(story.wait(-4000 * DAY)).wait(4000 * DAY)
    await append(f"sqlite:///{ledger}", checkpointed(story).deliveries())
    assert (await prune(f"sqlite:///{ledger}", 3.1)).pruned is None


async def test_a_steady_clock_prunes_on_time(ledger):
    await append(f"sqlite:///{ledger}", daily(35).deliveries())
    pruned = (await prune(f"sqlite:///{ledger}", 35.5)).pruned
    assert pruned.time.date() == (START + timedelta(days=5)).date()


@pytest.mark.parametrize("made_before", [False, True])
async def test_only_its_owner_may_read_a_ledger(ledger, tmp_path, made_before):
    if made_before:
        await append(f"sqlite:///{ledger}", weeks().deliveries())
        ledger.chmod(0o644)
    async with Database.open(Settings(database_url=f"sqlite:///{ledger}")) as database:
        await database.write(LedgerWriter("other").start)
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()}
    assert modes == {"ledger.db": 0o600, "ledger.db-wal": 0o600, "ledger.db-shm": 0o600}
