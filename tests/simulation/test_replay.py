"""Replay finds what today's code would do where the recorded code, with a bug planted in it, did nothing."""

from copy import deepcopy
from datetime import timedelta

import pytest

from rayledger_core.diagnosis.evaluation import Evaluation
from rayledger_core.engine import engine
from rayledger_core.engine.replay import Replayer
from rayledger_core.kube.text import clock
from rayledger_core.planners.service import retirement
from rayledger_proto.base import Payload
from rayledger_proto.decisions import Lagged
from rayledger_proto.envelope import Stored
from tests.simulation.manifests import ray_cluster, ray_service
from tests.simulation.model.api_server import name_of


def replayed(world, *, without=(), **window):
    replayer = Replayer(**window)
    for stored in world.nats.ledger:
        hidden = isinstance(stored.event.data, without)
        replayer.feed(without_its_meaning(stored) if hidden else stored)
    return replayer.finish(world.loop.now())


def without_its_meaning(stored):
    return Stored(stored.position, stored.event.model_copy(update={"data": Payload()}))


def test_a_timer_that_the_recorded_code_ignored_is_one_difference(world, monkeypatch):
    def never_deleting(plan, cluster, retire_at, _drain):
        message = f"{cluster.name} is kept until {clock(retire_at)}, for its deletion delay"
        retirement._report(plan, "DeletionDelay", message)

    with monkeypatch.context() as old:
        old.setattr(retirement, "_delete_once_drained", never_deleting)
        service = world.api.create(ray_service())
        [first] = world.run(90).api.all("RayCluster")
        service = deepcopy(world.api.get("RayService", name_of(service)))
        service["spec"]["rayClusterConfig"]["headGroupSpec"]["template"]["spec"]["containers"][0]["env"] = [
            {"name": "A", "value": "b"}
        ]
        service["spec"]["rayClusterDeletionDelaySeconds"] = 120
        world.api.replace(service)
        assert len(world.run(600).api.all("RayCluster")) == 2
        assert replayed(world).differences == []

    [difference] = replayed(world).differences
    assert difference.diff.startswith("--- nothing recorded")
    assert "its deletion delay has run" in difference.diff and name_of(first) in difference.diff
    assert difference.now > world.nats.ledger[-1].event.time + timedelta(seconds=20)
    assert len(replayed(world, since=world.loop.now() - timedelta(minutes=1)).differences) == 1
    assert replayed(world, until=difference.now - timedelta(seconds=10)).differences == []


@pytest.mark.parametrize("restarted", [False, True])
def test_a_short_outage_that_no_recorded_pass_saw_is_found(world, monkeypatch, restarted):
    world.api.create(ray_service())
    [head] = world.run(60).api.all("Pod")
    with monkeypatch.context() as old:
        old.setattr(engine, "evaluate", lambda *_: Evaluation())
        old.setattr(engine.Engine, "_plan_queue", lambda *_: [])
        world.kubelet.crash(head, 137, "OOMKilled")
        world.run(20)
        if restarted:
            world.crash("reconciler", seconds=1)
    crashed = world.run(0).nats.ledger[-1].event.time
    world.run(60 if restarted else 0)
    found = [each for each in replayed(world).differences if each.now < crashed + timedelta(seconds=15)]
    assert any("HeadStateLost" in each.diff and each.diff.startswith("--- nothing recorded") for each in found)


@pytest.mark.parametrize("hidden", [(), (Lagged,)])
def test_the_time_when_no_reconciler_ran_is_no_difference(world, hidden):
    world.api.create(ray_cluster())
    [head] = world.run(30).api.all("Pod")
    world.crash("reconciler", seconds=120)
    world.run(10).api.remove(head, force=True)
    report = replayed(world.run(200), without=hidden)
    assert (report.differences, report.unusable) == ([], "")


def test_a_replay_that_compared_nothing_does_not_pass(world):
    world.api.create(ray_cluster())
    world.run(600)
    assert replayed(world).unusable == ""
    assert "nothing was compared" in replayed(world, since=world.loop.now() - timedelta(minutes=1)).unusable


def test_a_snapshot_during_a_freeze_of_the_reconciler_makes_no_difference(world):
    world.api.create(ray_cluster())
    [head] = world.run(30).api.all("Pod")
    world.pause("reconciler", seconds=20)
    world.run(1).api.remove(head, force=True)
    world.run(12).crash("prober", seconds=1)
    assert replayed(world.run(60)).differences == []
