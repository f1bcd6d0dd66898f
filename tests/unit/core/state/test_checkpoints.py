"""A checkpoint may have been written by another release."""

import copy
import random

import pytest

from rayledger_core.state import View
from rayledger_proto.decisions import Checkpoint
from tests.simulation.manifests import ray_job, ray_service
from tests.simulation.world import World

ODD = (None, 5, "text", [], [5], {}, {"unheard": "of"}, [[]], True, -1.5)


@pytest.fixture(scope="module")
def entries():
    """Of a service whose head has died again and again, and of a job that failed."""
    with World.running() as world:
        world.api.create(ray_service())
        world.api.create(ray_job(code=1))
        for _ in range(3):
            for pod in world.run(20).kubelet.running():
                world.kubelet.evict(pod)
        world.run(2).crash("watcher", seconds=1)
        said = [each.event.data for each in world.run(5).nats.ledger]
    return [each for each in said if isinstance(each, Checkpoint)][-1].entries


def restored(entries):
    view = View()
    view.restore(entries)
    return view


def places(value):
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in members:
        yield value, key
        yield from places(item)


def test_its_own_shape_is_restored_whole(entries):
    view = restored(entries)
    assert (view.save(), view.history.dropped) == (entries, [])


def test_a_member_of_another_shape_costs_only_itself(entries):
    changed = copy.deepcopy(entries)
    key, memory = next((key, each) for key, each in changed.items() if each.get("deletions"))
    lane = next(iter(memory["deletions"]))
    del memory["deletions"][lane]["count"]
    view = restored(changed)
    assert view.history.dropped == [f"{key}/deletions/{lane}"]
    del memory["deletions"][lane]
    assert view.save() == restored(changed).save()


def test_a_renamed_field_or_an_unknown_entry_is_not_lost_in_silence(entries):
    key = next(key for key in entries if key.startswith("past/history/"))
    changed = entries | {key: entries[key] | {"terminations": []}, "past/later/x": {}, "past/flag/x": {}}
    assert restored(changed).history.dropped == [f"{key}/terminations", "past/later/x", "past/flag/x"]


@pytest.mark.parametrize("seed", range(4))
def test_no_shape_raises_or_costs_another_entry(entries, seed):
    chance = random.Random(seed)
    for _ in range(60):
        key = chance.choice(sorted(entries))
        entry = copy.deepcopy(entries[key])
        holder, place = chance.choice(list(places(entry)))
        if chance.random() < 0.3:
            del holder[place]
        else:
            holder[place] = chance.choice(ODD)
        saved = restored(entries | {key: entry}).save()
        assert all(saved[other] == entries[other] for other in entries if other != key)
