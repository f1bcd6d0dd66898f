"""How often one cluster is inspected."""

import math
import random
from itertools import pairwise

import pytest

from rayledger_prober.inspection.schedule import BURST, LONGEST_PAUSE, SHORTEST_PAUSE, SUSTAINED_PAUSE, Schedule
from rayledger_prober.inspection.symptoms import Symptom


def inspections(symptoms_at, seconds):
    schedule, times = Schedule(), []
    for now in range(seconds):
        schedule.observe(symptoms_at(now), now)
        if schedule.due_at() <= now:
            schedule.begin(now)
            schedule.end(now, now)
            times.append(now)
    return times, schedule


def test_a_symptom_is_looked_into_when_it_comes_while_it_lasts_and_when_it_goes():
    times, schedule = inspections(lambda now: {Symptom("app")} if 10 <= now < 3000 else set(), 4000)
    assert (times[0], times[-1], schedule.due_at()) == (10, 3000, math.inf)
    pauses = [later - earlier for earlier, later in pairwise(times[:-1])]
    assert pauses[0] < 10 and pauses[-1] == LONGEST_PAUSE


def test_a_new_symptom_does_not_wait_behind_the_repeats_of_an_old_one():
    for start in range(5, 200, 7):
        times, _ = inspections(lambda now, start=start: {Symptom("app", now >= start)}, 300)
        assert any(start <= each <= start + SHORTEST_PAUSE for each in times)


@pytest.mark.parametrize("seed", range(5))
def test_no_run_of_symptoms_exceeds_the_rate(seed):
    rng = random.Random(seed)
    times, _ = inspections(lambda _: {Symptom("app", rng.randrange(3))} if rng.random() < 0.9 else set(), 3000)
    assert all(later - earlier >= SHORTEST_PAUSE for earlier, later in pairwise(times))
    assert 3000 / SUSTAINED_PAUSE <= len(times) <= BURST + 3000 / SUSTAINED_PAUSE
