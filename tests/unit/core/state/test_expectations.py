"""An owner waits until the view shows its last writes, and no longer."""

import pytest

from rayledger_core.state import View
from rayledger_proto.actions import PatchMetadata
from rayledger_proto.decisions import Acted, Written
from rayledger_proto.observations import SnapshotBegan, SnapshotEnded
from tests.support.ledger import Story, observed, ref
from tests.support.stories import SERVICE, decide

OURS, OTHER = ref("Service", "ours"), ref("Service", "other")
BEGAN = SnapshotBegan(snapshot="s", reason="test")
LISTED = observed(SERVICE, "listed")
ENDED = SnapshotEnded(snapshot="s", counts={"RayService": 1, "Service": 0})


def write(story):
    """The watcher never reports it."""
    decide(story, PatchMetadata(because="test", lane="service", target=OURS, metadata={}), outcome=None)
    written = [Written(ref=OURS, version="10")]
    return story.add(Acted(decision=story.events[-1].event.id, index=0, owner=SERVICE, outcome="done", written=written))


def folded(story):
    view = View()
    for stored in story.events:
        view.apply(stored)
    return view


def waits(view):
    return not all(map(view.reflects, view.reconcile_states[SERVICE.uid].expected_writes))


def test_a_snapshot_shows_every_write_that_came_before_it():
    story = write(Story(BEGAN, LISTED, ENDED))
    assert waits(folded(story))
    assert not waits(folded(story.add(BEGAN, LISTED, ENDED)))


def written_after_a_snapshot():
    story = write(Story(BEGAN, LISTED, ENDED))
    return story, folded(story)


def written_during_a_snapshot():
    """As replay has it: the view begins at the snapshot, and learns of the write from the checkpoint."""
    story, view = Story(BEGAN, LISTED, ENDED), folded(Story(BEGAN, LISTED, ENDED))
    view.restore(folded(write(Story(BEGAN, LISTED)).add(ENDED)).save())
    return story, view


@pytest.mark.parametrize("begin", [written_after_a_snapshot, written_during_a_snapshot])
def test_an_owner_is_looked_at_when_another_objects_change_ends_its_wait(begin):
    story, view = begin()
    seen = []
    for version in ("9", "11", "12"):
        view.dirty.clear()
        view.apply(story.add(observed(OTHER).model_copy(update={"version": version})).events[-1])
        seen.append((waits(view), SERVICE.uid in view.dirty))
    assert seen == [(True, False), (False, True), (False, False)]
