"""The invariant that whatever could not be seen is a gap: open within 30 s, and closed around all of it."""

from datetime import timedelta

from rayledger_proto.observations import SnapshotEnded
from rayledger_watcher.progress import BLIND_AFTER
from tests.simulation.observing import gaps

OPEN_WITHIN = 30
CLOSED_WITHIN = 45
"""A watch that began on a dead connection has to time out first."""
LAPSES = timedelta(seconds=BLIND_AFTER)
NATS_FAULTS = ("nats outage", "lost messages", "lost acks")


def expect_a_gap(world, seconds):
    """Call it when the watcher is cut off. A short outage needs no gap, since a watch resumes where it was."""
    if seconds > OPEN_WITHIN:
        world.outages.append((world.loop.now(), world.loop.now() + timedelta(seconds=seconds)))
        world.loop.call_outside(OPEN_WITHIN, _require_an_open_gap, world, world.loop.seconds)


def _require_an_open_gap(world, lost_at):
    def was_away(name):
        return world.active_after(lost_at, f"dead {name}", f"paused {name}")

    # Then nobody could have published one.
    if world.active_after(lost_at, *NATS_FAULTS) or (was_away("watcher") and was_away("reconciler")):
        return
    since = world.loop.now() - timedelta(seconds=OPEN_WITHIN)
    # Lists work beside half-open watches, and a snapshot proves that the watcher can see.
    saw = max(_snapshots(world), default=world.loop.now()) > since
    is_open = any(gap.until is None or gap.until > since for gap in gaps(world))
    world.invariants.require(is_open or saw, "lost sight is a gap", f"none is open {OPEN_WITHIN} s after {lost_at:.2f}")


def may_still_be_blind(world):
    return any(world.loop.now() < until + timedelta(seconds=CLOSED_WITHIN) for _, until in world.outages)


def await_gaps_closed(world):
    """For when all is well again."""
    check, deadline = world.invariants, world.loop.seconds + CLOSED_WITHIN
    while unended := [gap.cause for gap in (*gaps(world), *gaps(world, prober=True)) if gap.until is None]:
        check.require(world.loop.seconds < deadline, "no gap is left open", unended)
        world.run(2)


def require_closed_gaps(world):
    await_gaps_closed(world)
    check = world.invariants
    # The store admits lost messages by a gap of its own, which is not modelled.
    for since, until in () if world.nats.losses else world.outages:
        # What is left of an outage after a snapshot may be too short to need a gap.
        snapshots = (each for each in _snapshots(world) if each < until)
        proofs = [(each - LAPSES, until if until - each < LAPSES else each) for each in snapshots]
        covered = max(since, _began(world))
        for start, end in sorted([*proofs, *((gap.since, gap.until) for gap in gaps(world))]):
            covered = max(covered, end) if start <= covered else covered
        check.require(covered >= until, "lost sight is a gap", f"none covers {covered:%M:%S} to {until:%M:%S}")


def _began(world):
    """History begins with the first snapshot."""
    return next(_snapshots(world), world.loop.now())


def _snapshots(world):
    return (each.event.time for each in world.nats.ledger if isinstance(each.event.data, SnapshotEnded))
