"""How often the analysis is wrong and how soon it is right, over seeded releases. `-s` prints the figures."""

import os
import random
from statistics import median

import pytest

from tests.support.analysis_stage import CANARY, HANGS, IN_PLACE, NEW_CLUSTER, Stage

SEEDS = range(int(os.environ.get("ANALYSIS_SEEDS", 4)))
WAYS = pytest.mark.parametrize("way", [IN_PLACE, NEW_CLUSTER, CANARY])
RATES = pytest.mark.parametrize("rate", [1, 30, 1000])


def release(stage, answers=None):
    """With a build, a start and a blip of any length."""
    draw = stage.random
    stage.release(build=draw.randint(1, 15))
    stage.side.without_replica = draw.choice([HANGS, "499", "503"])
    stage.serve(answers, start=draw.randint(2, 25))
    return stage.finish()


def report(title, times):
    print(f"\n{title}: median {median(times):.0f} s, longest {max(times):.0f} s of {len(times)}")


@WAYS
@RATES
def test_a_good_release_is_never_rolled_back(way, rate):
    errors = (0, 0.02, 0.02, 0.1)
    stages = [release(Stage(way, seed=seed, rate=rate, errors=errors[seed % 4]).run(120)) for seed in SEEDS]
    assert [(seed, each.failure.summary) for seed, each in enumerate(stages) if each.failure] == []
    report(f"passed, {way}, {rate}/s", [each.passed_at for each in stages])


@WAYS
@RATES
def test_one_that_answers_500_is_soon_found(way, rate):
    stages = [release(Stage(way, seed=seed, rate=rate, errors=0.02).run(120), {"500": 1}) for seed in SEEDS]
    assert [seed for seed, each in enumerate(stages) if not each.failure or each.passed_at] == []
    report(f"all fail, {way}, {rate}/s", times := [each.failed_at for each in stages])
    # A tenth of one request a second takes a while to come to three.
    assert median(times) <= 60 if (way, rate) == (CANARY, 1) else max(times) <= 35


@WAYS
@pytest.mark.parametrize(("rate", "share"), [(10, 0.3), (1000, 0.08)])
def test_one_that_fails_some_requests_is_found(way, rate, share):
    stages = [release(Stage(way, seed=seed, rate=rate, errors=0.02).run(120), {"500": share}) for seed in SEEDS]
    assert [seed for seed, each in enumerate(stages) if not each.failure] == []
    report(f"{share:.0%} fail, {way}, {rate}/s", times := [each.failed_at for each in stages])
    assert median(times) <= 60


@WAYS
@pytest.mark.parametrize("rate", [5, 1000])
def test_a_fault_that_began_just_before_is_never_held_against_it(way, rate):
    wrong = []
    for seed in SEEDS:
        stage, draw = Stage(way, seed=seed, rate=rate).run(120), random.Random(seed)
        status = draw.choice(["500", "500", "499", HANGS])
        stage.old.answers = stage.usual = {status: draw.choice([0.4, 1])}
        # In place, a wait that has not shown by the time the old replica stops looks like the wait for the new one.
        lead = draw.choice([15, 30, 60] if way == IN_PLACE and status != "500" else [2, 5, 10, 20, 60])
        if release(stage.run(lead)).failure:
            wrong.append((seed, lead, stage.usual, stage.failure.summary))
    assert wrong == []
