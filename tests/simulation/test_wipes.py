"""After NATS has lost events, the ledger and the reconciler come to agree on what is open."""

import pytest

from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import IncidentChanged
from rayledger_reconciler.resync import TIME_UNKNOWN
from tests.simulation.manifests import group, ray_cluster
from tests.simulation.processes import NAMES
from tests.simulation.trial import replay


def invalid_specs(world):
    """The ledger's last word on each."""
    said = (each.event.data for each in world.nats.ledger)
    latest = {each.incident.id: each.incident for each in said if isinstance(each, IncidentChanged)}
    return [each for each in latest.values() if each.kind == "InvalidSpec"]


def break_three(world):
    for name in ("deleted", "mended", "left"):
        world.api.create(ray_cluster(group(minReplicas=9), name=name))
    before = {each.owner.name: each.id for each in invalid_specs(world.run(10))}
    assert len(before) == 3
    return before


def wipe(world, *, store_away=2):
    world.crash(*NAMES, seconds=2)
    world.crash("store", seconds=store_away)
    world.nats.wipe()
    world.api.delete("RayCluster", "deleted")
    world.api.patch("RayCluster", "mended", {"spec": {"workerGroupSpecs": [group()]}})


def test_after_a_wipe_they_end_or_carry_on_under_their_id(world):
    before = break_three(world)
    wipe(world)
    after = {each.owner.name: each for each in invalid_specs(world.run(15))}
    assert {name: each.id for name, each in after.items()} == before
    assert {name: each.ending for name, each in after.items()} == {
        "deleted": "deleted",
        "mended": "recovered",
        "left": None,
    }
    assert {name for name, each in after.items() if TIME_UNKNOWN in each.unknown} == {"deleted", "mended"}
    replay(world)


def test_one_that_was_opened_again_while_the_store_was_away_supersedes_the_first(world):
    before = break_three(world)
    wipe(world, store_away=30)
    *earlier, again = invalid_specs(world.run(45))
    assert {each.owner.name: each.ending for each in earlier} == {
        "deleted": "deleted",
        "mended": "recovered",
        "left": "superseded",
    }
    assert (again.state, again.owner.name) == ("open", "left")
    assert [each.superseded_by for each in earlier if each.id == before["left"]] == [again.id]
    count = len(world.nats.ledger)
    world.api.delete("RayCluster", "left")
    assert [each.state for each in invalid_specs(world.run(20))] == ["resolved"] * 4
    assert not any(getattr(each.event.data, "restored", False) for each in world.nats.ledger[count:])
    replay(world)


@pytest.mark.parametrize("change", ["opened", "resolved"])
def test_a_change_that_the_reconciler_read_and_the_ledger_missed_is_made_up_for(world, change):
    ledger = world.nats.ledger

    def miss():
        ledger[:] = [each for each in ledger if getattr(each.event.data, "change", "") != change]

    world.run(5).pause("store", seconds=10)
    world.api.create(ray_cluster(group(minReplicas=9)))
    if change == "resolved":
        world.run(1).api.delete("RayCluster", "ray")
    world.run(1)
    miss()
    world.api.create(ray_cluster(name="later"))
    assert [each.state for each in invalid_specs(world.run(30))] == ["open" if change == "opened" else "resolved"]


def test_a_gap_that_was_open_at_a_wipe_is_closed(world):
    def open_gaps():
        latest = {each.event.data.id: each.event.data for each in world.nats.ledger if isinstance(each.event.data, Gap)}
        return [each for each in latest.values() if each.until is None]

    world.run(5).crash("watcher", "prober", seconds=45)
    world.run(40)
    assert len(open_gaps()) == 2
    world.crash("reconciler", seconds=5)
    world.nats.wipe()
    world.run(30)
    assert not open_gaps()
