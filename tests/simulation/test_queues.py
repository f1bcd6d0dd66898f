"""Long waits in a queue, with stand-ins for Kueue and for Volcano."""

from itertools import groupby

import pytest

from rayledger_core.kube.timestamps import format_time
from rayledger_core.ray.kinds import VOLCANO_POD_GROUP
from rayledger_core.state.revisions import Revisions
from rayledger_proto.incidents import IncidentChanged
from tests.simulation import processes
from tests.simulation.manifests import group, ray_cluster, ray_job, ray_service, serve_config
from tests.simulation.model.api_server import name_of
from tests.simulation.observing import recorded
from tests.simulation.world import World
from tests.support.kube import condition
from tests.support.kueue import StandInKueue, queued
from tests.support.simulated import annotation, begin, head, names, only, pod_uids, stop

SPOT, RESERVED = {"pool": "spot"}, {"pool": "reserved"}
LONG = 700
"""Longer than anything may take to start."""
DEADLINES = {"ray.io/initializing-timeout": "1m", "rayledger.io/upgrade-deadline": "1m"}


def enqueued(world, manifest):
    kueue = StandInKueue(world.api, manifest["kind"], manifest["metadata"]["name"], world.loop.now)
    begin(world, manifest, seconds=10)
    assert not kueue.is_active
    kueue.enqueue()
    return kueue


def evict(world, kueue):
    kueue.evict()
    world.run(30)
    assert not (kueue.is_active or world.api.all("Pod"))
    kueue.keep_waiting()


def incidents(world):
    last = {each.incident.key: each.incident for each in recorded(world, IncidentChanged)}
    return [(each.kind, each.severity, each.state) for each in last.values()]


def revisions(world):
    record = Revisions.model_validate_json(annotation(only(world, "RayService"), "revisions"))
    return [(each.number, each.phase) for each in record.items]


def placements(world):
    return {pod["spec"]["nodeSelector"]["pool"] for pod in world.api.all("Pod")}


def serving_under_kueue(world):
    kueue = enqueued(world, queued(ray_service(group())))
    kueue.admit(SPOT)
    world.run(60)
    assert kueue.pods_ready
    return kueue


@pytest.mark.parametrize(
    "manifest",
    [ray_cluster(group()), ray_service(group()), ray_job(seconds=3000, shutdownAfterJobFinishes=True)],
    ids=lambda manifest: manifest["kind"],
)
def test_a_wait_for_admission_is_no_incident_and_trips_no_deadline(world, manifest):
    manifest = queued(manifest)
    manifest["metadata"]["annotations"] = DEADLINES
    kueue = enqueued(world, manifest)
    assert not world.run(LONG).api.all("Pod")
    kueue.admit(SPOT)
    world.run(60)
    assert (kueue.pods_ready, placements(world), incidents(world)) == (True, {"spot"}, [])


@pytest.mark.parametrize("child_first", [False, True])
def test_an_evicted_job_has_not_failed(world, child_first):
    kueue = enqueued(world, queued(ray_job(seconds=100, shutdownAfterJobFinishes=True)))
    kueue.admit(SPOT)
    world.run(40)
    if child_first:
        kueue.suspend_child(name_of(only(world, "RayCluster")))
        world.run(5)
    evict(world, kueue)
    world.run(100)
    kueue.admit(RESERVED)
    assert placements(world.run(40)) == {"reserved"}
    status = only(world.run(120), "RayJob")["status"]
    assert (status["jobDeploymentStatus"], status.get("failed", 0), incidents(world)) == ("Complete", 0, [])


@pytest.mark.parametrize("pool", [SPOT, pytest.param(RESERVED, marks=pytest.mark.full)])
def test_an_evicted_service_frees_its_quota_and_comes_back_as_the_same_revision(world, pool):
    kueue = serving_under_kueue(world)
    services = names(world, "Service") - {f"{name}-head-svc" for name in names(world, "RayCluster")}
    evict(world, kueue)
    assert incidents(world) == [("StuckInQueue", "critical", "open")]
    assert names(world, "Service") == services
    stop(world, wipe=False).run(30)
    kueue.admit(pool)
    world.run(90)
    assert (kueue.pods_ready, placements(world), revisions(world)) == (True, {pool["pool"]}, [(1, "Complete")])
    assert incidents(world) == [("StuckInQueue", "critical", "resolved")]


def test_an_admission_does_not_retry_a_failed_revision_and_its_rollback_runs_where_the_quota_is(world):
    kueue = serving_under_kueue(world)
    world.api.patch(
        "RayService", "ray", {"spec": {"rayClusterConfig": {"headGroupSpec": {"rayStartParams": {"a": "b"}}}}}
    )
    world.run(3).api.patch("RayService", "ray", {"metadata": {"annotations": {"rayledger.io/abort": "2"}}})
    assert revisions(world.run(60)) == [(1, "Complete"), (2, "RolledBack")]
    evict(world, kueue)
    kueue.admit(RESERVED)
    assert revisions(world.run(90)) == [(1, "Complete"), (2, "RolledBack")]
    assert (kueue.pods_ready, placements(world)) == (True, {"reserved"})
    assert not only(world, "RayCluster")["spec"]["headGroupSpec"].get("rayStartParams")


@pytest.mark.full
def test_an_edit_in_the_queue_is_a_release_that_is_taken_back_in_place(world):
    kueue = serving_under_kueue(world)
    evict(world, kueue)
    world.api.patch("RayService", "ray", {"spec": {"serveConfigV2": serve_config("b")}})
    world.run(10)
    kueue.admit(RESERVED)
    cluster = names(world.run(6), "RayCluster")
    world.api.patch("RayService", "ray", {"metadata": {"annotations": {"rayledger.io/abort": "2"}}})
    assert revisions(world.run(90)) == [(1, "Complete"), (2, "RolledBack")]
    assert (names(world, "RayCluster"), list(world.kubelet.ray_in(head(world)).apps)) == (cluster, ["a"])


@pytest.mark.full
def test_an_edit_of_the_placement_while_it_is_admitted_is_still_a_release(world):
    serving_under_kueue(world)
    placed = {"headGroupSpec": {"template": {"spec": {"nodeSelector": {"zone": "b"}}}}}
    world.api.patch("RayService", "ray", {"spec": {"rayClusterConfig": placed}})
    assert [number for number, _ in revisions(world.run(40))] == [1, 2]


def test_applying_a_suspended_manifest_again_does_not_evict_what_has_its_quota(world):
    serving_under_kueue(world)
    pods = pod_uids(world)
    for suspend in (True, False):
        world.api.patch("RayService", "ray", {"spec": {"rayClusterConfig": {"suspend": suspend}}})
        assert pod_uids(world.run(10)) == pods


@pytest.mark.full
def test_a_cluster_that_kueue_left_suspended_is_replaced(world):
    kueue = serving_under_kueue(world)
    kueue.suspend_child(name_of(only(world, "RayCluster")))
    world.run(90)
    assert (kueue.pods_ready, revisions(world)) == (True, [(1, "Complete")])


class FullVolcano:
    """Its queue has no room until `free` is called."""

    def __init__(self, world):
        self._world = world
        world.api.listeners.append(self._changed)
        self.fill()

    def fill(self):
        self._world.kubelet.holds_back = lambda pod: "Pending"

    def free(self):
        self._world.kubelet.holds_back = lambda pod: None
        for pod in (each for each in self._world.api.all("Pod") if "nodeName" not in each["spec"]):
            self._say(pod, "True", "")
            self._world.kubelet.release(pod)

    def _changed(self, old, new):
        if old is None and new["kind"] == "Pod":
            gang = self._world.api.get(
                VOLCANO_POD_GROUP, new["metadata"]["annotations"]["scheduling.k8s.io/group-name"]
            )
            assert gang["spec"]["minMember"] > 0
            if self._world.kubelet.holds_back(new):
                self._world.after(0, 1, self._say, new, "False", "pod group is not ready, 2 Pending, 2 minAvailable")

    def _say(self, pod, status, message):
        said = {"type": "PodScheduled", "status": status, "reason": "Unschedulable" * bool(message), "message": message}
        since = {"lastTransitionTime": format_time(self._world.loop.now())}
        self._world.api.edit(pod, status={"conditions": [said | since]})


@pytest.fixture
def under_volcano(monkeypatch):
    settings = processes.settings().model_copy(update={"batch_scheduler": "volcano"})
    monkeypatch.setattr(processes, "settings", lambda: settings)
    with World.running() as world:
        yield world, FullVolcano(world)


@pytest.mark.full
def test_a_services_gangs_may_wait_at_its_start_and_in_an_upgrade(under_volcano):
    world, volcano = under_volcano
    service = ray_service(group())
    service["metadata"]["annotations"] = DEADLINES
    assert condition(only(begin(world, service, seconds=LONG), "RayService"), "Ready")["reason"] == "Queued"
    volcano.free()
    assert condition(only(world.run(60), "RayService"), "Ready")["status"] == "True"
    volcano.fill()
    world.api.patch("RayService", "ray", {"spec": {"rayClusterConfig": {"rayVersion": "2.60.0"}}})
    assert len(world.run(LONG).api.all(VOLCANO_POD_GROUP)) == 2
    volcano.free()
    assert revisions(world.run(400)) == [(1, "Complete"), (2, "Complete")]
    assert not [each for each in world.api.all("Event") if each["reason"] == "UpgradeStalled"]
    assert (incidents(world), len(world.api.all(VOLCANO_POD_GROUP))) == ([], 1)


def test_a_jobs_gang_waits_is_retried_and_frees_its_quota(under_volcano):
    world, volcano = under_volcano
    begin(world, ray_job(code=1, backoffLimit=1, shutdownAfterJobFinishes=True), seconds=LONG)
    assert incidents(world) == []
    volcano.free()
    assert only(world.run(150), "RayJob")["status"]["failed"] == 2
    sizes = [obj["spec"]["minMember"] for _, _, obj in world.api.history[VOLCANO_POD_GROUP]]
    assert [size for size, _ in groupby(sizes)] == [1, 0, 1, 0]
    assert only(world, VOLCANO_POD_GROUP)["spec"] == {"minMember": 0, "minResources": {}}
    assert {kind for kind, _, _ in incidents(world)} == {"JobFailed"}
