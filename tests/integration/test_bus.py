"""The bus on a real nats-server, old and current."""

import asyncio
import shutil
from contextlib import aclosing, asynccontextmanager
from datetime import UTC, datetime

import pytest
from nats.js.errors import APIError

from rayledger_proto.gaps import Gap
from rayledger_proto.observations import SnapshotBegan
from rayledger_runtime.bus import Bus, TooLarge, connection, follow, pull_consumer
from rayledger_runtime.bus.pull_consumer import BATCH, PULL_SECONDS
from rayledger_runtime.errors import UserError
from rayledger_runtime.service import cancel
from rayledger_runtime.settings import Settings
from tests.support.ledger import START, soon
from tests.support.nats import BUILDS
from tests.support.ports import free_port

pytestmark = pytest.mark.parametrize("nats_build", BUILDS)


@pytest.fixture
async def bus(nats_url):
    async with Bus.connect(Settings(nats_url=nats_url), "test") as bus:
        yield bus


async def test_a_stream_that_is_edited_between_restarts_of_nats_keeps_its_positions(nats_server, bus):
    made = (await bus.stream()).created
    for _ in range(2):
        async with Bus.connect(Settings(nats_url=nats_server.url), "store") as store:
            assert (await store.stream()).created == made
            await store.jetstream.update_stream((await store.stream_info(store.subjects.stream)).config, max_msgs=10**9)
        await asyncio.to_thread(lambda: (nats_server.stop(), nats_server.start()))
    async with Bus.connect(Settings(nats_url=nats_server.url), "watcher") as watcher:
        assert (await watcher.stream()).created == made


def mark(bus, name, size=0):
    return bus.event(SnapshotBegan(snapshot=str(name), reason="x" * size))


def names(deliveries):
    return [delivery.decode().event.data.snapshot for delivery in deliveries]


@asynccontextmanager
async def following(bus, *start):
    seen = []

    async def collect():
        async with aclosing(follow(bus, *start or [None])) as batches:
            async for batch in batches:
                seen.extend(batch)

    task = asyncio.create_task(collect())
    try:
        yield seen
    finally:
        await cancel(task)


async def test_a_backlog_and_new_events_arrive_once_and_in_order(bus):
    await bus.publish_all(mark(bus, n) for n in range(1100))
    async with following(bus) as seen:
        last = mark(bus, "last")
        await bus.publish(last)
        await bus.publish(last)
        await soon(lambda: len(seen) >= 1101)
    assert [delivery.position.sequence for delivery in seen] == list(range(1, 1102))
    assert seen[-1].position == (await bus.stream()).head
    assert seen[-1].decode().event == last
    async with following(bus, seen[-3].position, seen[-3].time) as rest:
        await soon(lambda: len(rest) == 2)
    assert [delivery.position for delivery in rest] == [delivery.position for delivery in seen[-2:]]


async def test_a_pull_that_expires_as_an_event_arrives_does_not_cost_the_consumer(bus, monkeypatch):
    """NATS 2.9.10 drops such a pull without a word. Short pulls make that common."""
    monkeypatch.setattr(pull_consumer, "PULL_SECONDS", 0.01)
    async with following(bus) as seen:
        for number in range(1000):
            await bus.publish(mark(bus, number))
            await asyncio.sleep(0.001)
        await soon(lambda: len(seen) >= 1000)
        assert len(await bus.jetstream.consumers_info(bus.subjects.stream)) == 1
    assert names(seen) == [str(number) for number in range(1000)]


async def test_a_backlog_is_fetched_one_pull_ahead_of_a_busy_reader_and_no_further(bus):
    await bus.publish_all(mark(bus, n) for n in range(3 * BATCH))
    async with aclosing(follow(bus, None)) as batches:
        seen = []
        while len(seen) < BATCH:
            seen += await anext(batches)
        # Longer than a pull lasts.
        await asyncio.sleep(PULL_SECONDS + 0.5)
        [consumer] = await bus.jetstream.consumers_info(bus.subjects.stream)
        assert consumer.num_pending == BATCH
        while len(seen) < 3 * BATCH:
            seen += await anext(batches)
    assert names(seen) == [str(n) for n in range(3 * BATCH)]


async def test_an_idle_stream_yields_an_empty_batch_and_goes_on(bus):
    async with aclosing(follow(bus, None)) as batches:
        assert await anext(batches) == []
        await bus.publish(mark(bus, "a"))
        assert names(await anext(batches)) == ["a"]


async def test_a_restart_loses_nothing_and_publishing_waits_for_it(bus, nats_server):
    async with following(bus) as seen:
        await bus.publish(mark(bus, "before"))
        await soon(lambda: seen)
        nats_server.kill()
        waiting = asyncio.create_task(bus.publish(mark(bus, "during")))
        await asyncio.to_thread(nats_server.start)
        await waiting
        await soon(lambda: len(seen) == 2)
    assert names(seen) == ["before", "during"]
    assert seen[0].position.stream == seen[1].position.stream


async def test_after_a_wipe_the_new_stream_is_read_from_its_start(bus, nats_server):
    async with following(bus) as seen:
        await bus.publish_all(mark(bus, "old") for _ in range(3))
        await soon(lambda: len(seen) == 3)
        await asyncio.to_thread(nats_server.wipe)
        await soon(lambda: bus.reconnects)
        for n in range(5):
            await bus.publish(mark(bus, n))
        await soon(lambda: len(seen) == 8)
    assert names(seen[3:]) == list("01234")
    assert seen[3].position.stream > seen[2].position.stream


async def test_a_deleted_stream_is_made_again_though_a_subscriber_hides_that_it_is_gone(bus):
    await bus.listen("rayledger.>", lambda _: None)
    await bus.jetstream.delete_stream(bus.subjects.stream)
    async with asyncio.timeout(10):
        await bus.publish(mark(bus, "a"))
    assert (await bus.stream()).last == 1


@pytest.fixture
async def store(nats_url):
    async with Bus.connect(Settings(nats_url=nats_url), "store") as bus:
        yield bus


@pytest.mark.parametrize("refilled", [0, 3])
@pytest.mark.parametrize("noticed_by", ["store", "another"])
async def test_positions_are_never_given_twice_after_a_power_cut(
    bus, store, nats_server, tmp_path, refilled, noticed_by
):
    await bus.publish(mark(bus, "synced"))
    shutil.copytree(nats_server.data, tmp_path / "synced")
    await bus.publish(mark(bus, "lost"))
    async with following(bus) as seen:
        await soon(lambda: len(seen) == 2)
    nats_server.kill()
    shutil.rmtree(nats_server.data)
    shutil.copytree(tmp_path / "synced", nats_server.data)
    await asyncio.to_thread(nats_server.start)
    await soon(lambda: bus.reconnects and store.reconnects)
    await bus.publish_all(mark(bus, "reused") for _ in range(refilled))

    async def replaced():
        return (await bus.stream()).created != seen[0].position.stream

    async with following(store if noticed_by == "store" else bus, seen[-1].position, seen[-1].time) as later:
        if noticed_by == "another":
            await asyncio.sleep(0.5)
            assert not await replaced()
            async with following(store) as saved:
                await soon(replaced)
            assert names(saved) == ["synced", *["reused"] * refilled]
        await soon(replaced)
        await bus.publish(mark(bus, "new"))
        await soon(lambda: later)
    assert names(later) == ["new"]


async def test_a_refused_stream_is_no_error_once_another_service_has_made_it(bus):
    """The loser of a race may hear that the subjects overlap, as this one does from a stream that is in the way."""
    await bus.jetstream.add_stream(name="other", subjects=["raced"])
    with pytest.raises(APIError, match="overlap"):
        await bus.add_stream(name="raced", subjects=["raced"])

    async def win():
        await asyncio.sleep(0.2)
        await bus.jetstream.delete_stream("other")
        await bus.jetstream.add_stream(name="raced", subjects=["raced"])

    await asyncio.gather(bus.add_stream(name="raced", subjects=["raced"]), win())


async def test_a_stream_that_is_still_being_made_is_not_taken_for_another(bus, monkeypatch):
    """The moment is too short to aim at, so the first answers are edited to what nats-server 2.9 says in it."""
    made, stream_info = await bus.stream(), bus.jetstream.stream_info
    unset = [datetime.min.replace(tzinfo=UTC)] * 2

    async def early(name):
        info = await stream_info(name)
        return info.evolve(created=unset.pop()) if unset else info

    monkeypatch.setattr(bus.jetstream, "stream_info", early)
    assert await bus.stream() == made


async def test_an_oversize_event_is_refused_and_the_connection_survives(bus):
    room = bus.client.max_payload - len(mark(bus, "a").encode())
    assert not bus.fits(mark(bus, "a", room - 10))
    with pytest.raises(TooLarge):
        await bus.publish(mark(bus, "a", room - 10))
    await bus.publish(mark(bus, "a", room - connection.HEADER_BYTES - 10))
    async with following(bus) as seen:
        await soon(lambda: seen)


async def test_a_limit_on_the_stream_is_not_waited_out(bus):
    config = (await bus.jetstream.stream_info(bus.subjects.stream)).config
    await bus.jetstream.update_stream(config.evolve(max_msg_size=1000))
    with pytest.raises(TooLarge):
        await bus.publish(mark(bus, "a", 2000))


async def test_the_first_heartbeat_is_heard_and_kept(bus):
    heard = []
    await bus.listen(bus.subjects.heartbeat("test"), heard.append)
    assert await bus.last_heartbeat() is None
    await bus.send_heartbeat()
    await soon(lambda: heard)
    assert (await bus.last_heartbeat()).isoformat() == heard[0]
    assert (await bus.stream()).last == 0


async def test_the_last_event_of_a_topic_is_found(bus):
    assert await bus.last("gap") is None
    for name in "ab":
        await bus.publish(bus.event(Gap(id=name, cause="downtime", message="", since=START)))
    assert (await bus.last("gap")).data.id == "b"


async def test_no_server_is_one_line_without_the_password(nats_build):
    with pytest.raises(UserError, match="cannot connect to NATS") as refusal:
        async with Bus.connect(
            Settings(nats_url=f"nats://me:hunter2@127.0.0.1:{free_port()}", nats_wait_seconds=0.2), "test"
        ):
            pass
    assert "hunter2" not in str(refusal.value)
