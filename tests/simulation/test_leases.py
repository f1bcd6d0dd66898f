"""The real Leases: under latency, with a namespace lost, and beside KubeRay."""

import asyncio

import pytest

from rayledger_core.kube.timestamps import format_time
from rayledger_proto.decisions import Lagged, TermBegan
from rayledger_proto.incidents import IncidentChanged
from rayledger_runtime.lease import CALL_SECONDS
from tests.simulation.manifests import group, ray_cluster, ray_job, ray_service
from tests.simulation.model.api_server import NAMESPACE, holds, label
from tests.simulation.model.kube_link import KubeLink
from tests.simulation.model.namespaces import OTHER
from tests.simulation.observing import gaps
from tests.simulation.processes import NAMES, STANDBY
from tests.simulation.trial import open_incidents, replay
from tests.simulation.world import World


@pytest.fixture(params=[(NAMESPACE, OTHER), (OTHER, NAMESPACE)], ids="-".join)
def world(request):
    with World.running(named=request.param) as world:
        world.api.create(ray_cluster(group(replicas=1)))
        assert holds(world.run(20).api.get("RayCluster", "ray"), "Ready")
        yield world


def said(world, kind):
    return [each.event.data for each in world.nats.ledger if isinstance(each.event.data, kind)]


def open_kinds(world):
    return [(each.kind, each.owner.name) for each in open_incidents(world)]


def lost(world):
    return [each for each in open_incidents(world) if each.kind == "NamespaceLost"]


def heals(world, seconds=20):
    for pod in world.api.all("Pod"):
        if label(pod, "node-type") == "head":
            world.api.remove(pod, force=True)
    return "head" in [label(pod, "node-type") for pod in world.run(seconds).api.all("Pod")]


def holder(world, namespace):
    return world.namespaces.lease(namespace)["spec"]["holderIdentity"]


def test_under_latency_it_keeps_its_lease_and_heals(world):
    terms = len(said(world, TermBegan))
    world.inject("api latency", 300)
    assert heals(world.run(30), 40)
    assert holds(world.run(200).api.get("RayCluster", "ray"), "Ready")
    assert len(said(world, TermBegan)) == terms
    replay(world)


@pytest.mark.parametrize(
    "manifest", [ray_cluster(group()), ray_service(), ray_job(), ray_job(submissionMode="K8sJobMode")]
)
@pytest.mark.parametrize("named", [(), (NAMESPACE, OTHER)])
def test_under_latency_from_the_start_each_kind_comes_up(manifest, named):
    with World.running(named=named, leases=True) as world:
        world.inject("api latency", 1000)
        world.api.create(manifest)
        [obj] = world.run(180).api.all(manifest["kind"])
        assert holds(obj, "Ready") or obj["status"].get("jobDeploymentStatus") == "Complete"
        assert len(said(world, TermBegan)) == 1


def test_it_takes_its_lease_back_although_a_new_connection_is_slow(world, monkeypatch):
    real, connected = KubeLink.request, set()

    async def request(link, method, path, *arguments, **options):
        if "/leases" in path and path not in connected:
            await asyncio.sleep(CALL_SECONDS + 1)
            connected.add(path)
        return await real(link, method, path, *arguments, **options)

    monkeypatch.setattr(KubeLink, "request", request)
    assert heals(world.run(30))


def test_under_latency_a_leader_that_is_stopped_gives_up_its_lease(world):
    world.inject("api latency", 100)
    world.run(11).stop("reconciler")
    assert holder(world.run(10), NAMESPACE) == ""


def delete(world):
    world.namespaces.delete(OTHER)
    return lambda: world.namespaces.create(OTHER)


def take_the_role(world):
    world.inject(f"no role in {OTHER}", 150)
    return lambda: world.run(150)


@pytest.mark.parametrize(("lose", "advice"), [(delete, "create it again"), (take_the_role, "Restore rayledger's Role")])
def test_a_lost_namespace_is_reported_and_the_other_managed_also_after_a_restart(world, lose, advice):
    bring_back = lose(world)
    assert heals(world.run(15))
    [incident] = lost(world)
    assert incident.owner.name == OTHER
    world.crash(*NAMES, seconds=1)
    assert heals(world.run(25))
    assert [each.id for each in lost(world)] == [incident.id]
    assert world.service("reconciler").waiting_for() is None
    [note] = world.service("reconciler").notes()
    assert f"namespace {OTHER}" in note

    assert advice in lost(world)[0].remedy
    bring_back()
    world.namespaces.other.create(ray_cluster())
    assert world.run(90).namespaces.other.all("Pod")
    assert not lost(world)
    assert not list(world.service("reconciler").notes())
    replay(world)


@pytest.mark.parametrize("manifest", [ray_service(), ray_job()], ids=["service", "job"])
@pytest.mark.parametrize(
    ("named", "restart"), [((OTHER,), False), ((OTHER, NAMESPACE), False), ((OTHER, NAMESPACE), True)]
)
def test_its_finalizers_do_not_hold_up_the_deletion_of_a_namespace(manifest, named, restart):
    with World.running(named=named) as world:
        other, kind = world.namespaces.other, manifest["kind"]
        other.create(manifest)
        assert world.run(10).namespaces.other.all(kind)[0]["metadata"]["finalizers"]
        if NAMESPACE in named:
            world.start(STANDBY)
        # The Lease may well be the first to go.
        world.namespaces.delete(OTHER, terminating_for=150, emptied_after=5)
        if restart:
            world.crash(*NAMES, seconds=1)
        assert not world.run(90).namespaces.other.all(kind)
        assert [each.owner.name for each in lost(world)] == [OTHER]
        assert len(said(world, TermBegan)) <= 3


def test_a_namespace_that_stays_terminating_does_not_stop_the_other(world):
    world.namespaces.delete(OTHER, terminating_for=150)
    assert heals(world.run(15))
    world.crash(*NAMES, seconds=1)
    assert heals(world.run(25))
    assert [each.owner.name for each in lost(world)] == [OTHER]
    world.run(150).namespaces.create(OTHER)
    assert holder(world.run(30), OTHER) == holder(world, NAMESPACE)
    assert not lost(world)


def test_services_that_start_while_the_api_server_is_away_open_a_gap_and_wait(world):
    world.inject("api outage", 60)
    world.crash(*NAMES, seconds=1)
    assert [gap.until for gap in gaps(world.run(29))] == [None]
    assert heals(world.run(60))


@pytest.mark.parametrize("offset", range(4))
def test_a_leader_that_thaws_does_not_claim_to_have_kept_up(world, offset):
    world.run(offset * 0.53).pause("reconciler", seconds=20)
    frozen_at = world.loop.now()
    assert heals(world, 30)
    assert said(world, Lagged)[-1].since <= frozen_at
    replay(world)


def test_it_does_not_act_where_another_took_the_lease(world):
    theirs = world.namespaces.lease(OTHER)
    for second in range(40):
        spec = {"holderIdentity": "rayledger-elsewhere_1", "renewTime": format_time(world.loop.now())}
        world.namespaces.leases[OTHER].edit(theirs, spec=spec)
        if second == 3:
            world.namespaces.other.create(ray_cluster())
        world.run(1)
    assert not world.namespaces.other.all("Pod")
    assert "rayledger-elsewhere_1" in lost(world)[0].cause[0].text
    assert heals(world, 5)
    assert world.run(30).namespaces.other.all("Pod")


def test_a_namespace_that_returns_goes_to_the_leader_and_not_the_standby(world):
    world.start(STANDBY)
    world.run(3).namespaces.delete(OTHER)
    world.run(20).pause("reconciler", seconds=4)
    world.namespaces.create(OTHER)
    assert holder(world.run(15), OTHER) == holder(world, NAMESPACE)
    assert world.service(STANDBY).waiting_for() is None


def test_the_incidents_of_a_namespace_that_cannot_be_seen_do_not_end_as_deleted(world):
    world.namespaces.other.create(ray_cluster(group(minReplicas=9)))
    [invalid] = open_incidents(world.run(10))
    take_the_role(world)
    [cause] = lost(world.run(40))
    last = [each.incident for each in said(world, IncidentChanged) if each.incident.id == invalid.id][-1]
    assert (last.ending, last.superseded_by) == ("superseded", cause.id)


def test_with_every_namespace_lost_it_is_not_ready_and_says_why(world):
    for name in world.named:
        world.inject(f"no role in {name}", 30)
    assert "forbidden" in world.run(15).service("reconciler").waiting_for()
    assert heals(world.run(60))


def test_the_lease_moves_when_kuberays_namespace_is_deleted_after_the_hand_over():
    with World.running(leases=True) as world:
        lease = {"kind": "Lease", "metadata": {"name": "ray-operator-leader"}, "spec": {}}
        world.namespaces.storage("Lease", "ray-system").create(lease)
        world.api.create(ray_cluster())
        assert holder(world.run(20), "ray-system").startswith("rayledger-")
        world.namespaces.delete("ray-system")
        assert heals(world.run(20))
        assert holder(world, "default").startswith("rayledger-")


def kuberay_writes(world):
    entry = {"manager": "kuberay-operator", "time": format_time(world.loop.now())}
    world.api.patch("RayCluster", "ray", {"metadata": {"managedFields": [entry]}})


def stays_down(world, leader):
    assert not heals(world, 60)
    assert ("SecondOperator", "ray") in open_kinds(world)
    assert f"stood down in {NAMESPACE}" in world.service(leader).waiting_for()
    changes = [each.change for each in said(world, IncidentChanged) if each.incident.kind == "SecondOperator"]
    assert "resolved" not in changes


def freeze(world):
    world.pause(*NAMES, seconds=20)
    return "reconciler"


def cut_off(world):
    world.inject("api outage", 20)
    return "reconciler"


def crash(world):
    world.crash("reconciler", seconds=1)
    return "reconciler"


def crash_and_wipe(world):
    world.nats.wipe()
    world.crash(*NAMES, seconds=1)
    return "reconciler"


def freeze_beside_a_new_standby(world):
    world.start(STANDBY)
    world.run(3).pause("reconciler", seconds=30)
    return STANDBY


@pytest.mark.parametrize("mishap", [freeze, cut_off, crash, crash_and_wipe, freeze_beside_a_new_standby])
def test_a_stand_down_lasts_until_a_restart(world, mishap):
    kuberay_writes(world)
    leader = mishap(world.run(5))
    stays_down(world.run(35), leader)
    [advice] = [each.remedy for each in open_incidents(world) if each.kind == "SecondOperator"]
    assert "Stop that KubeRay" in advice and "restart rayledger's reconciler" in advice
    if leader == STANDBY:
        world.stop("reconciler")
    world.run(1).stop(leader)
    world.run(1).start("reconciler")
    assert heals(world.run(10))
    assert ("SecondOperator", "ray") not in open_kinds(world.run(10))


def test_a_standby_that_ran_all_along_stays_down_when_the_leader_is_stopped(world):
    world.start(STANDBY)
    kuberay_writes(world.run(3))
    world.run(5).stop("reconciler")
    stays_down(world.run(10), STANDBY)


def test_a_rolling_restart_ends_a_stand_down(world):
    kuberay_writes(world)
    world.run(5).start(STANDBY)
    world.run(5).stop("reconciler")
    assert heals(world.run(10))


def test_what_kuberay_wrote_during_a_freeze_is_a_conflict(world):
    freeze(world)
    kuberay_writes(world.run(5))
    stays_down(world.run(25), "reconciler")


def test_what_kuberay_wrote_while_it_held_the_shared_lease_is_no_conflict():
    with World.running(leases=True) as world:
        world.api.create(ray_cluster())
        freeze(world.run(20))
        lease = world.run(17).namespaces.lease("default")
        world.namespaces.leases["default"].edit(lease, spec={"holderIdentity": "kuberay-operator-abc_1"})
        kuberay_writes(world)
        assert heals(world.run(30))
