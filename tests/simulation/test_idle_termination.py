"""Idle termination with the real services. Every test also holds the promise in `idling.py`."""

import pytest

from rayledger_core.reports.timeline.builder import build_timeline
from rayledger_proto.activity import ActivityProbed
from rayledger_proto.incidents import IncidentChanged
from tests.simulation import faults, idling
from tests.simulation.idling import BLIND_SPOTS, TIMEOUT, USES, IdleCluster
from tests.simulation.invariants import Violation
from tests.simulation.manifests import ray_cluster, ray_job
from tests.simulation.model.api_server import holds
from tests.simulation.model.ray import Job
from tests.simulation.model.users import Users
from tests.simulation.observing import recorded
from tests.simulation.trial import replay
from tests.simulation.world import World
from tests.support.simulated import events, pod_uids

FINALIZER = "ray.io/idle-termination-cleanup-finalizer"
SLACK = 40
DISTURBANCES = (faults.crash_at_a_write, faults.lagging_reader, faults.lasting("late writes", 30), faults.latency)


def started(world, *arguments, **options):
    cluster = IdleCluster(world, *arguments, **options)
    world.run(35)
    assert cluster.verdict == "NoWork"
    return cluster


def suspended(world, **options):
    cluster = started(world, **options)
    world.run(TIMEOUT + SLACK)
    assert cluster.is_suspended
    return cluster


def incidents(world):
    return [each.incident.summary for each in recorded(world, IncidentChanged)]


@pytest.mark.parametrize("annotated", [False, True])
def test_an_idle_cluster_is_announced_suspended_and_resumed(world, annotated):
    cluster = suspended(world, annotated=annotated)
    [announced], [explained] = events(world, "Idle"), events(world, "IdleSuspended")
    assert "is suspended at" in announced
    assert explained.endswith("raycluster/ray rayledger.io/idle-suspended-")
    assert (cluster.verdict, cluster.live["spec"].get("idleSuspend")) == ("IdleSuspended", None if annotated else True)

    cluster.edit(**cluster.manifest)
    world.run(400)
    assert cluster.is_suspended, "a sync of the same manifest resumed it"

    cluster.annotate(idle_suspended=None)
    world.run(TIMEOUT)
    assert holds(cluster.live, "Ready")
    assert (cluster.verdict, cluster.live["spec"].get("idleSuspend")) == ("NoWork", None)
    assert not incidents(world)
    entries = build_timeline(world.nats.ledger)
    assert not [each.description for each in entries if each.tone == "trouble"]
    assert any(each.description.startswith("Decided to suspend the cluster") for each in entries)
    replay(world)


def test_resuming_at_once_is_no_incident(world):
    cluster = started(world, annotated=True)
    while not cluster.is_suspended:
        world.run(2)
    cluster.annotate(idle_suspended=None)
    world.run(30)
    assert (holds(cluster.live, "Ready"), incidents(world)) == (True, [])


@pytest.mark.parametrize("seconds", [8, 400])
def test_resuming_by_hand_is_no_incident_either(world, seconds):
    world.api.create(ray_cluster())
    world.run(20).api.patch("RayCluster", "ray", {"spec": {"suspend": True}})
    world.run(seconds).api.patch("RayCluster", "ray", {"spec": {"suspend": False}})
    assert holds(world.run(20).api.get("RayCluster", "ray"), "Ready")
    assert not incidents(world)


def test_an_idle_cluster_is_deleted(world):
    cluster = started(world, "Delete")
    world.run(TIMEOUT + SLACK)
    assert (cluster.live, world.api.all("Pod"), incidents(world)) == (None, [], [])
    replay(world)


def test_a_job_that_selects_a_suspended_cluster_resumes_it_and_runs(world):
    cluster = suspended(world, annotated=True)
    world.api.create(ray_job(clusterSelector={"ray.io/cluster": "ray"}))
    assert world.run(70).api.get("RayJob", "job")["status"]["jobStatus"] == "SUCCEEDED"
    world.run(TIMEOUT + SLACK)
    assert (cluster.is_suspended, len(cluster.taken_at), incidents(world)) == (True, 2, [])
    replay(world)


@pytest.mark.parametrize("step", [*USES, *BLIND_SPOTS])
def test_the_time_starts_again_after(world, step):
    cluster = started(world, "Delete")
    world.run(30)
    cluster.undergo(step, 0.5 if step is idling.driver else TIMEOUT)
    world.run(cluster.not_idle[0][2] - cluster.now + TIMEOUT - 1)
    assert not cluster.taken_at
    world.run(SLACK + 10)
    assert cluster.live is None
    replay(world)


def test_neither_a_new_reconciler_nor_our_own_job_starts_it_again(world):
    cluster = started(world, "Delete")
    world.run(30).crash("reconciler", seconds=3)
    cluster.ray.jobs["rayledger-close-connections-a"] = Job("close", cluster.now, cluster.now + 25, "SUCCEEDED")
    world.run(TIMEOUT - 20)
    assert cluster.live is None


def test_pausing_holds_it_and_gives_it_a_whole_timeout_afterwards(world):
    cluster = started(world)
    cluster.annotate(paused="true")
    world.run(TIMEOUT + SLACK)
    assert cluster.verdict == "Held"
    cluster.annotate(paused=None)
    world.run(TIMEOUT - 1)
    assert not cluster.taken_at
    world.run(SLACK)
    assert cluster.is_suspended


def test_the_autoscaler_takes_nothing_and_is_not_fought(world):
    cluster = started(world)
    cluster.undergo(idling.serving, 1000)
    pods = pod_uids(world)
    cluster.edit(spec={"idleSuspend": True}, metadata={"finalizers": [FINALIZER]})
    world.run(TIMEOUT + SLACK)
    assert (pod_uids(world), cluster.verdict, len(events(world, "IdleSuspendIgnored"))) == (pods, "InUse", 1)
    assert (cluster.live["spec"]["idleSuspend"], cluster.live["metadata"]["finalizers"]) == (True, [FINALIZER])
    world.api.remove(cluster.live)
    world.run(10)
    assert cluster.live is None


def test_a_suspension_that_stopped_half_way_does_not_take_a_cluster_that_is_used_by_then(world):
    cluster = started(world, annotated=True)
    pods = pod_uids(world)

    def die_once_it_is_marked(_old, new):
        if new and "rayledger.io/idle-suspended" in new["metadata"].get("annotations", ()) and not cluster.not_idle:
            world.crash("reconciler", seconds=60)
            cluster.undergo(idling.submitted_job, 1000)

    world.api.listeners.append(die_once_it_is_marked)
    world.run(TIMEOUT + 120)
    assert cluster.not_idle
    assert (pod_uids(world), cluster.verdict) == (pods, "InUse")
    assert "rayledger.io/idle-suspended" not in cluster.live["metadata"]["annotations"]


def test_a_cluster_that_has_not_opted_in_is_asked_nothing(world, monkeypatch):
    asked, answer = set(), Users.answer
    monkeypatch.setattr(Users, "answer", lambda self, path: asked.add(path.partition("?")[0]) or answer(self, path))
    world.api.create(ray_cluster())
    world.run(60)
    assert asked.isdisjoint({"/api/jobs/", "/api/component_activities"})
    assert not recorded(world, ActivityProbed)


def try_seed(seed):
    """Uses and faults come at any time, and most often just when the timeout is about to pass."""
    with World.running(seed) as world:
        random = world.random
        cluster = IdleCluster(
            world,
            random.choice(("Suspend", "Delete")),
            annotated=random.random() < 0.5,
            version=random.choice(("2.61.0", "2.9.3")),
        )
        cluster.random = random
        world.run(30)
        for _ in range(3):
            world.run(random.choice((random.uniform(0, TIMEOUT), random.uniform(TIMEOUT - 30, TIMEOUT))))
            if cluster.taken_at or cluster.ray is None:
                break
            if random.random() < 0.5:
                random.choice(DISTURBANCES)(cluster)
            step = random.choice((*USES, *BLIND_SPOTS))
            cluster.undergo(step, seconds := random.choice((0.5, 5, 40, 100) if step in USES else (30, 60)))
            world.run(seconds)
        world.crash_at.clear()
        for _ in range(40):
            world.run(0 if cluster.taken_at else 10)
        assert cluster.taken_at, "it was never taken"
        world.run(30)
        replay(world)


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(6, 100))])
def test_only_an_idle_cluster_is_ever_taken(seed):
    try_seed(seed)


def test_the_promise_notices_a_prober_that_misses_short_jobs(world, monkeypatch):
    monkeypatch.setattr("rayledger_prober.activity.reading.Reading.shows_work_since", lambda *_: False)
    cluster = started(world)
    world.run(20)
    cluster.undergo(idling.submitted_job, 0.01)
    with pytest.raises(Violation, match="only an idle cluster is taken"):
        world.run(TIMEOUT + SLACK)
