"""Releases under traffic, while a part of the system is killed. Each failure names the command that narrates it."""

import pytest

from tests.simulation.releases.kills import OF_RAYLEDGER
from tests.simulation.releases.stories import STORIES
from tests.simulation.releases.trial import Trial

GOOD, BAD = ("edited", "deploying", "analyzing"), ("analyzing", "rolling back")
HEADS_IN_PHASES = {
    ("in place: good", "old head"): GOOD,
    ("in place: answers 500", "old head"): BAD,
    ("new cluster: good", "old head"): (*GOOD, "starting"),
    ("new cluster: good", "new head"): ("starting", "deploying", "analyzing", "complete"),
    ("new cluster: answers 500", "old head"): ("analyzing", "rolled back"),
    ("new cluster: answers 500", "new head"): ("analyzing", "rolled back"),
    ("new cluster: fails once the old cluster is gone", "new head"): ("rolling back",),
    ("canary: good", "old head"): ("deploying", "stepping", "resizing", "draining"),
    ("canary: good", "new head"): ("deploying", "stepping", "resizing", "draining"),
    ("canary: answers 500", "old head"): ("stepping",),
    ("canary: answers 500", "new head"): ("stepping",),
}
WHOLE = ("in place: answers 500", "new cluster: good", "new cluster: answers 500", "canary: answers 500")
"""These meet each victim. Every other story meets one."""
QUICK = {
    ("in place: good", "", ""),
    *(("in place: answers 500", victim, "") for victim in ("reconciler", "NATS and its data", "masking key")),
    *(("new cluster: good", victim, "") for victim in ("prober", "NATS")),
    ("new cluster: answers 500", "watcher", ""),
    ("new cluster: answers 500", "old head", "analyzing"),
    ("new cluster: good", "new head", "analyzing"),
    ("canary: answers 500", "NATS and its data", ""),
    ("canary: good", "old head", "resizing"),
}


def marks(row):
    return [] if row in QUICK else [pytest.mark.full]


def matrix():
    yield from ((story, "", "") for story in STORIES if story.endswith(": good"))
    victims = list(OF_RAYLEDGER)
    for index, story in enumerate(STORIES):
        yield from ((story, victim, "") for victim in (victims if story in WHOLE else [victims[index % len(victims)]]))
    yield from ((*pair, phase) for pair, phases in HEADS_IN_PHASES.items() for phase in phases)


@pytest.mark.parametrize(
    "trial",
    [
        pytest.param(Trial(*row, seed), id=", ".join(filter(None, row)), marks=marks(row))
        for seed, row in enumerate(matrix())
    ],
)
def test_it_ends_in_the_right_state(trial):
    try:
        _, struck = trial.play()
    except Exception as error:
        error.add_note(f"To see why: python -m tests.simulation.releases {trial}")
        raise
    assert struck == {trial.phase} if trial.phase else len(struck) >= 3
