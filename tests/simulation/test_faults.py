"""Seeded faults. `python -m tests.simulation SEED` tells what happened in one."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.faults import CHANGES, DISTURBANCES
from tests.simulation.trial import try_seed

SEEDS, QUICK_SEEDS, BATCH = 500, 125, 125
LEDGER_DIGEST = """
from rayledger_core.kube.digests import digest
from tests.simulation.trial import try_seed
print(digest([each.event.encode().decode() for seed in range(3, 12) for each in try_seed(seed).nats.ledger]))
"""


@pytest.mark.parametrize(
    "first", [pytest.param(each, marks=[pytest.mark.full] * (each >= QUICK_SEEDS)) for each in range(0, SEEDS, BATCH)]
)
def test_it_stays_safe_converges_goes_quiet_and_replays(first):
    faults = Counter()
    for seed in range(first, first + BATCH):
        try:
            faults += try_seed(seed).faults
        except Exception as error:
            error.add_note(f"To see why: python -m tests.simulation {seed}")
            raise
    # The rarest may well be missing from a batch.
    assert {fault.__name__ for fault, weight in (CHANGES | DISTURBANCES).items() if weight >= 1} <= set(faults)


def test_a_seed_gives_the_same_ledger_in_any_process():
    def digest(hash_seed):
        command, root = [sys.executable, "-c", LEDGER_DIGEST], Path(__file__).parents[2]
        return subprocess.check_output(command, cwd=root, env={"PYTHONHASHSEED": hash_seed}, text=True)

    assert digest("1") == digest("2") != ""
