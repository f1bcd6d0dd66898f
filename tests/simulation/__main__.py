"""`python -m tests.simulation SEED` tells what happens in one seed; `FIRST END` tries each from FIRST up to END."""

import sys
import time
from collections import Counter

from tests.simulation.invariants import Violation
from tests.simulation.narration import narrate
from tests.simulation.trial import try_seed

REPORT_EVERY = 500


def try_range(first, end):
    failures, totals = 0, Counter()
    for count, seed in enumerate(range(first, end), 1):
        try:
            world = try_seed(seed)
            totals.update(events=len(world.nats.ledger), writes=world.invariants.writes.total())
            totals.update(seconds=round(world.loop.seconds), faults=world.faults.total())
        except Violation as violation:
            failures += 1
            print(f"seed {seed}: {violation}"[:300], flush=True)
        if count % REPORT_EVERY == 0 or seed == end - 1:
            cost = f"{time.process_time() / count:.3f} CPU s a seed"
            print(f"seeds {first} to {seed}: {failures} failed, {cost}, {dict(totals)}", flush=True)
    return bool(failures)


if __name__ == "__main__":
    numbers = [int(each) for each in sys.argv[1:]]
    if len(numbers) == 1:
        sys.exit(narrate(lambda watch: try_seed(*numbers, watch)))
    sys.exit(try_range(*numbers) if len(numbers) == 2 else __doc__)
