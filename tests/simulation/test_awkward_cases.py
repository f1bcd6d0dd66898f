"""Single stories on the stand-ins, with no faults but the one that each tells of."""

import copy
from datetime import timedelta

import pytest

from rayledger_core.view.objects import format_time
from rayledger_runtime.kube import Reply
from tests.simulation.api_server import ApiServer
from tests.simulation.control_plane import WATCHED, ControlPlane
from tests.simulation.node import Node, label
from tests.support.kube import condition, name_of
from tests.support.ledger import START
from tests.support.manifests import ray_cluster, ray_service


class World:
    def __init__(self, *objects):
        self.now = START
        self.api = ApiServer(lambda: self.now)
        self.node = Node(self.api, lambda: self.now)
        self.plane = ControlPlane(self.api, self.node, lambda: self.now)
        for obj in objects:
            self.api.store(obj)

    async def run(self, steps, *, seconds=1, new_pods=lambda pod: None, probing=True):
        """`new_pods` may give a pod another phase than Running."""
        for _ in range(steps):
            self.now += timedelta(seconds=seconds)
            for pod in self.api.of_kind("Pod"):
                if "status" not in pod and (phase := new_pods(pod)):
                    self.api.edit(pod, {"status": {"phase": phase}})
            self.node.step()
            if probing:
                self.plane.probe()
            for kind in WATCHED:
                self.plane.watch(kind)
            self.plane.look()
            while self.plane.work:
                await self.plane.act()
        return self

    def edit(self, kind, name, **patch):
        self.api.edit(self.api.objects[kind, name], patch)

    def names(self, kind):
        return set(map(name_of, self.api.of_kind(kind)))

    def workers(self):
        return {name_of(pod) for pod in self.api.of_kind("Pod") if label(pod, "node-type") == "worker"}

    def job(self, name="job"):
        return self.api.objects["RayJob", name].get("status", {})

    async def upgrade(self, **config):
        self.edit("RayService", "ray", spec={"rayClusterConfig": config or {"rayVersion": "2.60.0"}})
        await self.run(25)
        await self.run(5, seconds=100)


def job(name="job", workers=0, **spec):
    where = {} if "clusterSelector" in spec else {"rayClusterSpec": ray_cluster(workers=workers)["spec"]}
    return {"kind": "RayJob", "metadata": {"name": name}, "spec": {"entrypoint": "true", **where, **spec}}


def multi_host():
    cluster = ray_cluster(workers=2)
    cluster["spec"]["workerGroupSpecs"][0]["numOfHosts"] = 2
    return cluster


async def test_a_rolling_update_to_a_template_that_dies_stops_at_its_budget():
    cluster = ray_cluster(workers=4)
    cluster["metadata"]["annotations"] = {"rayledger.io/rolling-update": "1"}
    world = await World(cluster).run(8)
    old, groups = world.workers(), copy.deepcopy(cluster["spec"]["workerGroupSpecs"])
    groups[0]["template"]["spec"]["containers"][0]["image"] = "bad:1"
    world.edit("RayCluster", "ray", spec={"workerGroupSpecs": groups})
    await world.run(40, new_pods=lambda pod: "Failed")
    assert len(old & world.workers()) == 3


async def test_another_operators_multi_host_pods_are_kept_though_they_name_no_replica():
    world = await World(multi_host()).run(8)
    old, keys = world.workers(), ("worker-group-replica-name", "worker-group-replica-index", "replica-host-index")
    for name in old:
        world.edit("Pod", name, metadata={"annotations": None, "labels": {f"ray.io/{key}": None for key in keys}})
    assert (await world.run(5)).workers() == old


async def test_services_that_have_lost_their_owner_cause_no_loop():
    world = await World(multi_host()).run(8)
    for name in world.names("Service"):
        world.edit("Service", name, metadata={"ownerReferences": None})
    events = len((await world.run(3)).plane.log)
    assert len((await world.run(10)).plane.log) == events


@pytest.mark.parametrize(
    "patch",
    [
        {"metadata": {"annotations": {"rayledger.io/rolling-update": "true"}}},
        {"metadata": {"labels": {"volcano.sh/queue-name": "a"}}},
    ],
)
async def test_a_cluster_with_invalid_metadata_is_still_healed(patch):
    world = await World(ray_cluster()).run(8)
    world.edit("RayCluster", "ray", **patch)
    world.api.remove((await world.run(2)).node.heads()[0])
    assert len((await world.run(5)).node.heads()) == 1
    assert condition(world.api.objects["RayCluster", "ray"], "Stalled")


async def test_an_owner_leaves_its_paused_cluster_alone():
    world = await World(ray_service()).run(25)
    [paused] = world.names("RayCluster")
    world.edit("RayCluster", paused, metadata={"annotations": {"rayledger.io/paused": "true"}})
    await world.upgrade()
    assert paused in world.names("RayCluster")
    assert condition(world.api.objects["RayService", "ray"], "Reconciling")["reason"] == "Paused"


async def test_a_renamed_serve_service_takes_the_old_ones_place():
    world = await World(ray_service()).run(25)
    world.edit("RayService", "ray", spec={"serveService": {"metadata": {"name": "front"}}})
    await (await world.run(5)).upgrade()
    assert len(world.names("RayCluster")) == 1
    assert {"front", "ray-serve-svc"} & world.names("Service") == {"front"}


async def test_a_headless_service_that_must_become_a_node_port_is_made_anew():
    world = await World(ray_service()).run(25)
    await world.upgrade(headGroupSpec={"serviceType": "NodePort"})
    spec = world.api.objects["Service", "ray-head-svc"]["spec"]
    assert (spec["type"], spec.get("clusterIP")) == ("NodePort", None)


async def test_names_that_look_like_secrets_stop_nothing():
    service, name = ray_service(workers=1), "sk-learn-train-2026-12-25"
    service["spec"]["rayClusterConfig"]["workerGroupSpecs"][0]["groupName"] = "auth"
    world = await World(service, job(name, submissionMode="HTTPMode")).run(30)
    assert "ray-serve-svc" in world.names("Service")
    assert world.job(name)["jobDeploymentStatus"] == "Complete"


async def test_a_sidecars_head_is_never_replaced_even_if_its_cluster_was_never_ready():
    def stuck(pod):
        return "Pending" if label(pod, "node-type") == "worker" else None

    rules = [{"policy": "DeleteNone", "condition": {"jobDeploymentStatus": "Failed"}}]
    world = World(job(workers=1, submissionMode="SidecarMode", deletionStrategy={"deletionRules": rules}))
    world.api.remove((await world.run(10, new_pods=stuck)).node.heads()[0])
    assert (await world.run(10, new_pods=stuck)).node.heads() == []
    assert world.job()["reason"] == "HeadLost"


async def test_a_sidecar_that_never_starts_meets_the_pre_running_deadline():
    world = await World(job(submissionMode="SidecarMode", preRunningDeadlineSeconds=20)).run(
        45, new_pods=lambda pod: "Pending"
    )
    assert world.job()["reason"] == "PreRunningDeadlineExceeded"


async def test_a_submitters_word_beats_an_old_404():
    world = await World(job(backoffLimit=1)).run(16)
    submitter = world.api.objects["Job", "job"]
    ended = {"name": "main", "state": {"terminated": {"exitCode": 0, "message": "ray job SUCCEEDED"}}}
    owner = {"uid": submitter["metadata"]["uid"], "controller": True}
    pod = {"kind": "Pod", "metadata": {"name": "submitter", "labels": {}, "ownerReferences": [owner]}}
    world.api.store(pod | {"spec": {"containers": [{"name": "main"}]}, "status": {"containerStatuses": [ended]}})
    complete = {"type": "Complete", "status": "True", "lastTransitionTime": format_time(world.now)}
    world.edit("Job", "job", status={"conditions": [complete]})
    assert (await world.run(40, probing=False)).job()["jobDeploymentStatus"] == "Complete"


async def test_a_copy_of_a_job_inherits_nothing_from_its_annotations():
    shared = {"clusterSelector": {"ray.io/cluster": "ray"}}
    world, again = await World(ray_cluster(), job(**shared)).run(18), job("again", **shared)
    again["metadata"]["annotations"] = world.api.objects["RayJob", "job"]["metadata"]["annotations"]
    world.api.store(again)
    assert "again" in (await world.run(10)).names("Job")


async def test_an_edit_too_large_to_publish_does_not_end_a_job():
    world = World(job(submissionMode="HTTPMode"))
    while world.job().get("jobStatus") != "RUNNING":
        await world.run(1)
    world.edit("RayJob", "job", spec={"metadata": {"note": "x " * 560_000}})
    await world.run(12)
    assert (world.job()["jobDeploymentStatus"], world.node.runs.total()) == ("Complete", 1)


def test_one_bottomless_object_does_not_make_a_list_unreadable():
    bottomless = b'{"a":' * 5000 + b'"]}\\""' + b"}" * 5000
    items = Reply(200, b'{"items":[' + bottomless + b',{"name":"[{"}]}').checked()["items"]
    assert items[1] == {"name": "[{"}
