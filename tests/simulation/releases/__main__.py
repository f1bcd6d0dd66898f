"""`python -m tests.simulation.releases STORY [VICTIM [PHASE [SEED]]]` tells what happens in one trial.

`FIRST END` tries a trial drawn from each seed from FIRST up to END.
"""

import random
import sys
import time

from tests.simulation.invariants import Violation
from tests.simulation.narration import narrate
from tests.simulation.releases.kills import HEADS, VICTIMS
from tests.simulation.releases.scenario import PHASES
from tests.simulation.releases.stories import STORIES
from tests.simulation.releases.trial import Trial


def drawn(seed):
    draw = random.Random(seed)
    victim = draw.choice([*VICTIMS, *HEADS])
    phase = draw.choice(PHASES) if victim in HEADS or draw.random() < 0.5 else ""
    return Trial(draw.choice(list(STORIES)), victim, phase, seed)


def try_all(trials):
    failures = 0
    for trial in trials:
        try:
            trial.play()
        except Violation as violation:
            failures += 1
            print(f"{trial}: {violation}"[:400], flush=True)
    print(f"{failures} of {len(trials)} failed, at {time.process_time() / len(trials):.2f} CPU s each")
    return bool(failures)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [first, end] if first.isdecimal():
            sys.exit(try_all([drawn(seed) for seed in range(int(first), int(end))]))
        case [story, *rest] if story in STORIES:
            sys.exit(narrate(Trial(story, *rest[:2], *map(int, rest[2:])).play))
    sys.exit(f"{__doc__}\nStories: {list(STORIES)}\nVictims: {list(VICTIMS)}\nPhases: {PHASES}")
