"""Whatever cuts the watcher off, a gap opens within 30 s, covers all that was noticed late, and is closed again."""

import asyncio
import random
from datetime import timedelta

import pytest

from rayledger_proto.observations import ObjectObserved, SnapshotBegan
from rayledger_runtime.kube import Reply
from tests.simulation.model.api_server import uid_of
from tests.simulation.model.kube_link import KubeLink
from tests.simulation.observing import (
    before_watches,
    gaps,
    head,
    recorded,
    refuse_watches,
    settled,
    slow_lists,
    view_of,
)
from tests.simulation.processes import NAMES
from tests.simulation.world import World


def one_dead_watch(world, monkeypatch, seconds):
    async def step(kind, _namespace, _version):
        if kind == "Ingress" and not world.injected["black hole"]:
            world.inject("black hole", seconds)
        if kind == "Ingress" and world.remaining("black hole"):
            await asyncio.Future()

    before_watches(monkeypatch, step)
    while not world.remaining("black hole"):
        world.run(0.25)


def expired_token(world, monkeypatch, seconds):
    refuse_watches(monkeypatch, world, 401, lambda *_: True)
    world.inject("refusal", seconds)
    world.inject("broken watches", 11)


def etcd_away(world, monkeypatch, seconds):
    """The API server's cache goes on serving watches, which end on time and tell of nothing."""
    real = KubeLink.request

    async def request(self, *arguments, **options):
        if world.remaining("refusal"):
            await asyncio.sleep(7)
            return Reply(500, b'{"message": "etcdserver: request timed out"}')
        return await real(self, *arguments, **options)

    monkeypatch.setattr(KubeLink, "request", request)
    world.inject("refusal", seconds)


LOSSES = {
    "etcd away": etcd_away,
    "refused": lambda world, _, seconds: world.inject("api outage", seconds),
    "half-open": lambda world, _, seconds: world.inject("half-open watches", seconds),
    "one dead watch": one_dead_watch,
    "expired token": expired_token,
    "dead watcher": lambda world, _, seconds: world.crash("watcher", seconds=seconds),
    "frozen watcher": lambda world, _, seconds: world.pause("watcher", seconds=seconds),
}
UNTOLD = {
    "all frozen": lambda world, seconds: world.pause(*NAMES, seconds=seconds),
    "all dead": lambda world, seconds: world.crash(*NAMES, seconds=seconds),
    "NATS away": lambda world, seconds: world.inject("nats outage", seconds),
}
"""Nobody can publish while these last."""


def assert_one_closed_gap(world, lost_at, seconds, pod=None):
    (gap,) = gaps(world)
    assert lost_at - timedelta(seconds=15) <= gap.since <= lost_at
    assert gap.until >= lost_at + timedelta(seconds=seconds)
    assert view_of(world).complete and world.service("watcher").waiting_for() is None
    if pod:
        assert view_of(world).objects.get(uid_of(pod)) is None


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("seed", range(2))
def test_a_gap_is_open_within_30_seconds_and_closed_afterwards(monkeypatch, loss, seed):
    with World.running(seed, leases=True) as world:
        settled(world).run(random.Random(f"{loss}{seed}").uniform(0, 10))
        LOSSES[loss](world, monkeypatch, 90)
        lost_at = world.loop.now()
        world.run(29)
        assert [gap.until for gap in gaps(world)] == [None]
        assert not view_of(world).complete
        world.api.remove(pod := head(world), force=True)
        assert [gap.until for gap in gaps(world.run(55))] == [None]
        assert_one_closed_gap(world.run(60), lost_at, 89, pod)


@pytest.mark.parametrize(
    ("loss", "cause"),
    [("refused", "did not answer the watcher"), ("expired token", "credentials"), ("frozen watcher", "paused")],
)
def test_a_gap_names_its_cause(world, monkeypatch, loss, cause):
    LOSSES[loss](settled(world), monkeypatch, 40)
    (gap,) = gaps(world.run(90))
    assert cause in gap.message


@pytest.mark.parametrize("loss", UNTOLD)
def test_a_gap_that_nobody_could_open_is_recorded_afterwards(world, loss):
    lost_at = settled(world).run(3).loop.now()
    UNTOLD[loss](world, 40)
    world.run(5).api.remove(pod := head(world), force=True)
    assert_one_closed_gap(world.run(80), lost_at, 40, pod)


@pytest.mark.parametrize("asked_after", [11, 14, 17])
def test_a_snapshot_does_not_cover_up_dead_watches(world, asked_after):
    lost_at = settled(world).run(3).loop.now()
    world.inject("half-open watches", 1)
    world.run(2).api.remove(pod := head(world), force=True)
    world.run(asked_after - 3).crash("prober", seconds=1)
    assert_one_closed_gap(world.run(60), lost_at, 2, pod)


def test_a_watcher_that_never_stored_a_heartbeat_leaves_a_gap_too(world):
    settled(world).crash(*NAMES, seconds=40)
    stopped_at = world.loop.now()
    world.nats.beats.clear()
    (gap,) = gaps(world.run(80))
    assert gap.cause == "downtime" and gap.since < stopped_at < gap.until


def deletion_of(world, pod):
    about = (each.event for each in world.nats.ledger if isinstance(each.event.data, ObjectObserved))
    (event,) = (each for each in about if (each.data.change, each.data.ref.uid) == ("deleted", uid_of(pod)))
    return event


DELAYS = {
    "refused": lambda world, seconds: world.inject("api outage", seconds),
    "half-open": lambda world, seconds: world.inject("half-open watches", seconds),
    "frozen watcher": lambda world, seconds: world.pause("watcher", seconds=seconds),
    "all frozen": UNTOLD["all frozen"],
}


@pytest.mark.parametrize("seconds", [9, 40])
@pytest.mark.parametrize("delay", DELAYS)
def test_a_deletion_that_arrives_late_says_so(world, delay, seconds):
    DELAYS[delay](settled(world).run(random.Random(f"{delay}{seconds}").uniform(0, 10)), seconds)
    world.run(0.5).api.remove(pod := head(world), force=True)
    assert deletion_of(world.run(seconds + 45), pod).data.late
    world.api.remove(pod := head(world), force=True)
    assert not deletion_of(world.run(2), pod).data.late


def test_what_a_resumed_watch_delivers_late_lies_inside_the_gap(world):
    settled(world).inject("half-open watches", 1)
    world.run(2).api.remove(pod := head(world), force=True)
    deleted_at = world.loop.now()
    (gap,) = gaps(world.run(60))
    assert gap.since <= deleted_at < deletion_of(world, pod).time <= gap.until


@pytest.mark.parametrize("victims", [["watcher"], ["reconciler"], NAMES])
def test_a_gap_is_closed_although_whoever_opened_it_died(world, victims):
    lost_at = settled(world).loop.now()
    world.inject("api outage", 40)
    world.run(35).crash(*victims, seconds=10)
    assert_one_closed_gap(world.run(60), lost_at, 40)


def test_a_reconciler_that_starts_beside_a_dead_watcher_dates_the_gap_from_its_last_heartbeat(world):
    lost_at = settled(world).loop.now()
    world.crash("watcher", seconds=100)
    world.crash("reconciler", seconds=3)
    (gap,) = gaps(world.run(29))
    assert gap.until is None and gap.since <= lost_at


def test_a_dead_prober_is_a_gap_of_its_own_even_across_a_restart_and_a_wipe(world):
    lost_at = settled(world).loop.now()
    world.crash("prober", seconds=90)
    (gap,) = gaps(world.run(15), prober=True)
    assert gap.until is None and gap.since <= lost_at
    world.crash("reconciler", seconds=1)
    world.run(35).nats.wipe()
    world.run(15)
    assert any(each.decode().event.data == gap for each in world.nats.messages)
    (closed,) = gaps(world.run(60), prober=True)
    assert closed.id == gap.id and closed.until


def test_a_frozen_reconciler_blames_nobody(world):
    settled(world).pause("reconciler", seconds=60)
    assert gaps(world.run(90)) + gaps(world, prober=True) == []


@pytest.mark.parametrize("latency", [False, True])
def test_at_rest_nothing_is_stored(world, latency):
    settled(world).run(60).inject("api latency", 1000 * latency)
    before = len(world.nats.ledger)
    assert world.run(300).nats.ledger[before:] == []


def test_a_start_and_its_snapshots_leave_no_gap_with_two_seconds_of_latency(world):
    world.inject("api latency", 1000)
    assert world.run(20).service("watcher").waiting_for() is None
    for number in range(12):
        before = len(recorded(world.run(20 + number), SnapshotBegan))
        world.service("watcher")._want_snapshot("daily")
        assert len(recorded(world.run(15), SnapshotBegan)) == before + 1 and view_of(world).complete
    assert gaps(world) == []


@pytest.mark.parametrize("kind", ["Event", "Pod"])
def test_a_long_daily_snapshot_leaves_no_gap(world, monkeypatch, kind):
    before = len(recorded(settled(world), SnapshotBegan))
    slow_lists(monkeypatch, kind, pages=50, seconds=2)
    world.service("watcher")._want_snapshot("daily")
    assert view_of(world.run(300)).complete
    assert (gaps(world), len(recorded(world, SnapshotBegan))) == ([], before + 1)
