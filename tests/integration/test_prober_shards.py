"""Several probers on one stream. The dashboards and the API server are stand-ins."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from rayledger_prober import service, shards
from rayledger_prober.service import Prober
from rayledger_prober.shards import Shard
from rayledger_proto.decisions import Acted
from rayledger_runtime.service import cancel
from rayledger_runtime.settings import Settings
from tests.support.probing import open_world, until
from tests.support.stand_ins import APPLICATIONS

NAMES = [f"other-{number}" for number in range(6)]


@pytest.fixture
async def world(nats_url, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr(shards, "PEER_SILENT_AFTER", 0.5)
    async with open_world(nats_url, tmp_path, monkeypatch) as world:
        yield world


@asynccontextmanager
async def second_shard(world, nats_url):
    prober = Prober(Settings(nats_url=nats_url, mode="manage", reach="direct", probe_seconds=0.2, shard=1, shards=2))
    asked, task = len(world.requests), asyncio.create_task(prober.run())
    try:
        await until(lambda: len(world.requests) > asked)
        await world.snapshot()
        await until(lambda: prober.waiting_for() is None)
        yield
    finally:
        await cancel(task)


def test_every_cluster_has_one_shard_and_the_load_is_even():
    owners = [[index for index in range(4) if Shard(index, 4).has("ml", f"chat-{n}")] for n in range(2000)]
    assert all(len(each) == 1 for each in owners)
    assert all(400 < owners.count([index]) < 600 for index in range(4))


async def test_each_head_is_probed_and_each_action_run_by_one_shard(world, nats_url):
    rays = {name: (await world.add_cluster(name))[2] for name in NAMES}
    namespace = world.cluster["metadata"]["namespace"]
    first = {name for name in NAMES if Shard(0, 2).has(namespace, name)}
    assert 0 < len(first) < len(NAMES)
    await world.start(shards=2)
    await until(lambda: all(rays[name].count(APPLICATIONS) > 2 for name in first))
    assert {name for name, ray in rays.items() if ray.count(APPLICATIONS)} == first

    async with second_shard(world, nats_url):
        await until(lambda: all(ray.count(APPLICATIONS) for ray in rays.values()))
        world.intend()
        decision = await world.decide()
        # A shard that took another's action for its own would report it stale at once.
        assert (await world.outcome(decision)).outcome == "done"
        assert [each.outcome for each in world.published(Acted) if each.index == 1] == ["done"]


async def test_the_heartbeat_stops_when_any_shard_does(world, nats_url):
    beats = []
    await world.bus.listen(world.bus.subjects.heartbeat("prober"), beats.append)
    await world.start(shards=2)
    await asyncio.sleep(0.5)
    assert not beats
    async with second_shard(world, nats_url):
        await until(lambda: len(beats) > 2)
    await asyncio.sleep(1)
    beats.clear()
    await asyncio.sleep(0.5)
    assert not beats
