"""More owners want something at once than the API server can serve in good time."""

import asyncio

from rayledger_proto.decisions import Acted, Decided
from rayledger_reconciler import executor, writes
from tests.simulation.manifests import group, ray_cluster
from tests.simulation.model.api_server import holds
from tests.simulation.trial import replay


def test_owners_wait_unplanned_so_that_no_decision_goes_stale(world, monkeypatch):
    perform = writes.KubeWriter.perform

    async def slowly(self, action):
        await asyncio.sleep(3)
        return await perform(self, action)

    monkeypatch.setattr(writes.KubeWriter, "perform", slowly)
    monkeypatch.setattr(executor, "DECISIONS_AT_ONCE", 4)
    for number in range(count := 4 * executor.DECISIONS_AT_ONCE):
        cluster = ray_cluster()
        world.api.create(cluster | {"metadata": cluster["metadata"] | {"name": f"ray-{number}"}})
    world.run(240)

    events = [each.event.data for each in world.nats.ledger]
    assert {each.outcome for each in events if isinstance(each, Acted)} == {"done"}
    assert sum(holds(each, "Ready") for each in world.api.all("RayCluster")) == count
    assert world.invariants.created["Pod"] == len(world.api.all("Pod"))
    assert replay(world).decisions == sum(isinstance(each, Decided) for each in events)


def test_writes_that_only_report_progress_are_left_out(world, monkeypatch):
    perform = writes.KubeWriter.perform

    async def slowly(self, action):
        await asyncio.sleep(0.2)
        return await perform(self, action)

    monkeypatch.setattr(writes.KubeWriter, "perform", slowly)
    monkeypatch.setattr(executor, "DECISIONS_AT_ONCE", 2)
    for number in range(count := 30):
        world.api.create(ray_cluster(group(replicas=3), name=f"ray-{number}"))
    world.run(120)

    decisions = [each.event.data for each in world.nats.ledger if isinstance(each.event.data, Decided)]
    first = [action.lane for each in decisions if each.owner.name == "ray-0" for action in each.actions]
    assert first.count("status") == 1
    assert sum(holds(each, "Ready") for each in world.api.all("RayCluster")) == count
    assert not [each for each in world.api.all("Event") if each["reason"].startswith("Created")]
    assert replay(world).decisions == len(decisions)
