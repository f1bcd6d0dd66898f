"""Many events since the last checkpoint must not cost a restart or a replay its memory, or much time."""

import asyncio
import tracemalloc
from contextlib import asynccontextmanager, contextmanager

import pytest

from rayledger_core.state import checkpoints
from rayledger_core.state.checkpoints import Rehydrator
from rayledger_proto.base import Position
from rayledger_proto.envelope import Stored, decode, wrap
from rayledger_proto.observations import SnapshotBegan, SnapshotEnded
from rayledger_reconciler.recovery import recover
from rayledger_reconciler.service import Reconciler
from rayledger_runtime.bus import Bus
from rayledger_runtime.service import cancel
from rayledger_runtime.settings import Settings
from tests.support.ledger import START, STREAM, observed, ref, soon

SLICE = ref("EndpointSlice", "busy")
CHANGES = 6000
MEGABYTES = 40
"""Decoded, that many changes take over 100."""


def change(number):
    endpoints = [{"addresses": [f"10.0.0.{each}"]} for each in range(60)]
    return observed(SLICE, metadata={"generation": number}, endpoints=endpoints)


@contextmanager
def within(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] / 1e6 < megabytes
    finally:
        tracemalloc.stop()


@pytest.fixture
async def bus(nats_url):
    async with Bus.connect(Settings(nats_url=nats_url), "watcher") as bus:
        yield bus


@asynccontextmanager
async def reconciling(nats_url, bus, objects=0):
    """A real reconciler, past its first checkpoint. Yields its requests for snapshots since, which go unanswered."""
    requests, reconciler = [], Reconciler(Settings(nats_url=nats_url))
    await bus.listen(bus.subjects.snapshot_request, requests.append)
    task = asyncio.create_task(reconciler.run())
    try:
        await soon(lambda: requests)
        await take_snapshot(bus, objects)
        await soon(lambda: reconciler.waiting_for() is None)
        requests.clear()
        yield requests
    finally:
        await cancel(task)


async def take_snapshot(bus, objects=0):
    listed = [observed(ref("Service", f"front-{number}"), "listed") for number in range(objects)]
    began, ended = SnapshotBegan(snapshot="s", reason="test"), SnapshotEnded(snapshot="s", counts={"Service": objects})
    for payload in (began, *listed, ended):
        await bus.publish(bus.event(payload))


async def publish_changes(bus, count):
    for number in range(count):
        await bus.publish(bus.event(change(number)))


async def test_a_restart_does_not_hold_what_it_has_folded(nats_url, bus):
    async with reconciling(nats_url, bus):
        pass
    await publish_changes(bus, CHANGES)
    with within(MEGABYTES):
        view, after = await recover(bus)
    assert view.complete
    assert view.position == after == (await bus.stream()).head
    assert view.objects.get(SLICE.uid).generation == CHANGES - 1


def test_a_replay_waits_for_a_late_decision_in_little_memory():
    marks = [SnapshotBegan(snapshot="s", reason="test"), SnapshotEnded(snapshot="s", counts={})]
    payloads = (*marks, *map(change, range(CHANGES)))
    lines = [wrap(each, id="e", source="/rayledger", time=START).encode() for each in payloads]
    lines[100] = b"not an event"
    refold = Rehydrator()
    with within(MEGABYTES):
        for sequence, line in enumerate(lines, 1):
            refold.feed(Stored(Position(STREAM, sequence), decode(line, START)))
    for number in (0, 200, CHANGES - 2):
        assert refold.advance(Position(STREAM, number + 3))
        assert refold.view.objects.get(SLICE.uid).body == change(number).body
    assert refold.finish().position.sequence == len(lines)


@pytest.mark.parametrize(("objects", "allowed"), [(0, 50), (12, 120)])
async def test_the_reconciler_asks_for_a_snapshot_before_a_restart_grows_long(
    nats_url, bus, monkeypatch, objects, allowed
):
    monkeypatch.setattr(checkpoints, "EVENTS_PER_CHECKPOINT", 50)
    monkeypatch.setattr("rayledger_reconciler.term.POLL_SECONDS", 0.1)
    async with reconciling(nats_url, bus, objects) as requests:
        await publish_changes(bus, allowed - 5)
        await asyncio.sleep(0.4)
        assert requests == []
        await publish_changes(bus, 10)
        await soon(lambda: requests, timeout=3)
        await asyncio.sleep(0.4)
        await take_snapshot(bus, objects)
        await asyncio.sleep(0.4)
        assert len(requests) == 1
        await publish_changes(bus, allowed + 5)
        await soon(lambda: len(requests) == 2, timeout=3)
