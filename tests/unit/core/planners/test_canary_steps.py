"""The order of an incremental upgrade's changes, whatever is seen in between."""

import random

import pytest

from rayledger_core.planners.service.canary.steps import Seen, Split, Wait, advance, roll_back


def all_well(split):
    return Seen(routed=True, served=split.target, freed=True)


def run(change, split, **pace):
    path = [split]
    while (split := change(split, all_well(split), **pace)) is not Wait.DONE:
        assert isinstance(split, Split) and len(path) < 400, path
        path.append(split)
    return [(each.source, each.target, each.traffic) for each in path]


def test_an_upgrade_grows_then_shifts_then_shrinks():
    assert run(advance, Split(100, 0, 0), surge=50, step=25) == [
        *[(100, 0, 0), (100, 50, 0), (100, 50, 25), (100, 50, 50)],
        *[(50, 50, 50), (50, 100, 50), (50, 100, 75), (50, 100, 100)],
    ]


def test_a_rollback_takes_one_change_while_the_old_cluster_is_whole():
    assert run(roll_back, Split(50, 100, 75), surge=50) == [(50, 100, 75), (50, 100, 100)]


def test_a_later_rollback_takes_what_it_can_and_then_makes_room():
    path = run(roll_back, Split(100, 50, 25), surge=50)
    assert path == [(100, 50, 25), (100, 50, 50), (50, 50, 50), (50, 100, 50), (50, 100, 100)]


@pytest.mark.parametrize("seed", range(10))
def test_no_change_outruns_capacity_surge_or_evidence_and_both_ways_end(seed):
    rng = random.Random(seed)
    for _ in range(60):
        surge = rng.choice([1, 7, 20, 33, 50, 99, 100])
        step, split, forward = rng.randint(1, surge), Split(100, 0, 0), True
        for _ in range(rng.randint(0, 150)):
            if rng.random() < 0.03:
                split, forward = split.reversed(), not forward
            served = rng.choice([split.target, split.target, rng.randint(0, split.target)])
            seen = Seen(
                rng.random() < 0.8, served, not forward or rng.random() < 0.8, not forward or rng.random() < 0.8
            )
            after = advance(split, seen, surge=surge, step=step) if forward else roll_back(split, seen, surge=surge)
            if after is Wait.DONE:
                assert split.traffic == split.target == 100 and seen.routed and seen.passed
            if isinstance(after, Wait):
                continue
            assert after != split and seen.passed
            assert 100 - after.source <= after.traffic <= after.target <= 100
            assert 0 < after.source <= 100 + surge - after.target or after.source == split.source == 0
            assert after.target <= split.target or seen.freed
            assert after.source == split.source or seen.routed
            if after.traffic != split.traffic:
                assert split.traffic < after.traffic <= served
                assert not forward or (seen.routed and after.traffic - split.traffic <= step)
            split = after
        assert run(advance, split, surge=surge, step=step)[-1][1:] == (100, 100)
        assert run(roll_back, split.reversed(), surge=surge)[-1][1:] == (100, 100)


def test_an_upgrade_whose_traffic_was_taken_back_begins_again():
    path = run(advance, Split(20, 100, 0), surge=20, step=20)
    assert path[:4] == [(20, 100, 0), (20, 20, 0), (100, 20, 0), (100, 20, 20)]
