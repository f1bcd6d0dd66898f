"""Seeded crashes, lagging watches, pod deaths and spec edits, against stand-ins for Kubernetes and Ray."""

import os
import random
from collections import Counter
from datetime import timedelta

import pytest

from rayledger_core import serve_config as configs
from rayledger_core.replay import Replayer
from tests.simulation.api_server import ApiServer
from tests.simulation.control_plane import WATCHED, ControlPlane
from tests.simulation.node import Node, label, restarts
from tests.support.kube import condition
from tests.support.ledger import START
from tests.support.manifests import ray_cluster, ray_service, serve_config

SEEDS = int(os.environ.get("SEEDS", "10"))
ONCE_FAILED = (31,)


class Simulation:
    def __init__(self, seed):
        self.random, self.now = random.Random(seed), START
        self.api = ApiServer(lambda: self.now)
        self.node = Node(self.api, lambda: self.now)
        self.plane = ControlPlane(self.api, self.node, lambda: self.now)
        self.service = self.api.store(ray_service(workers=1))
        spec = {
            "entrypoint": "true",
            "submissionMode": "HTTPMode",
            "backoffLimit": 50,
            "shutdownAfterJobFinishes": True,
        }
        job = {"kind": "RayJob", "metadata": {"name": "job"}, "spec": spec | {"rayClusterSpec": ray_cluster()["spec"]}}
        self.job = self.api.store(job)

    def edit_service(self, *, valid):
        spec = ray_service(workers=self.random.randrange(3))["spec"]
        spec["serveConfigV2"] = serve_config(*self.random.choice(["a", "ab", "b"]))
        spec["rayClusterConfig"]["headGroupSpec"]["rayStartParams"]["num-cpus"] = self.random.choice("112")
        if not valid:
            spec |= self.random.choice([{"serveConfigV2": "["}, {"rayClusterConfig": {"headGroupSpec": 1}}])
        self.api.store(self.api.objects["RayService", "ray"] | {"spec": spec})

    def hurt_a_pod(self):
        if pods := [pod for pod in self.api.of_kind("Pod") if pod.get("status", {}).get("phase") == "Running"]:
            pod = self.random.choice(pods)
            match self.random.randrange(3):
                case 0:
                    self.node.start(pod, restarts(pod) + 1)
                case 1:
                    self.api.edit(pod, {"status": {"phase": "Failed"}})
                case 2:
                    self.api.remove(pod)

    async def step(self, *, faults):
        def chance(probability):
            return faults and self.random.random() < probability

        self.now += timedelta(seconds=self.random.uniform(0, 1) if faults else 1)
        for happens, probability in ((self.hurt_a_pod, 0.04), (self.plane.restart, 0.01), (self.plane.snapshot, 0.01)):
            if chance(probability):
                happens()
        if chance(0.03):
            self.edit_service(valid=not chance(0.3))
        for part in (self.node.step, self.plane.probe, *(lambda kind=kind: self.plane.watch(kind) for kind in WATCHED)):
            if not chance(0.4):
                part()
        self.plane.look()
        while self.plane.work and not chance(0.1):
            await self.plane.act(crash=chance(0.03))
            self.check()

    def check(self):
        heads = Counter(label(pod, "cluster") for pod in self.node.heads())
        assert max(heads.values(), default=0) <= 1, "two heads"
        if front := self.api.objects.get(("Service", "ray-serve-svc")):
            assert ("RayCluster", front["spec"]["selector"]["ray.io/cluster"]) in self.api.objects, (
                "serving cluster deleted"
            )
        status = self.api.objects["RayJob", "job"].get("status", {})
        assert self.node.runs[self.job["metadata"]["uid"]] <= status.get("failed", 0) + 1, "an uncounted run"


@pytest.mark.parametrize("seed", sorted({*range(SEEDS), *ONCE_FAILED}))
async def test_it_stays_safe_converges_goes_quiet_and_replays(seed):
    world = Simulation(seed)
    for _ in range(200):
        await world.step(faults=True)
    world.edit_service(valid=True)
    for _ in range(400):
        await world.step(faults=False)

    service = world.api.objects["RayService", "ray"]
    assert [condition(service, kind).get("status") for kind in ("Ready", "AppsRunning", "Reconciling")] == [
        "True",
        "True",
        None,
    ]
    [cluster], [head] = world.api.of_kind("RayCluster"), world.node.heads()
    assert cluster["spec"] == service["spec"]["rayClusterConfig"]
    _, ray = world.node.ray_in(head["metadata"]["name"], head["metadata"]["uid"])
    assert ray.config_id == configs.summarize(service).config_id
    assert world.api.objects["RayJob", "job"]["status"]["jobDeploymentStatus"] == "Complete"

    writes = world.api.version
    world.plane.restart()
    for _ in range(30):
        await world.step(faults=False)
    assert world.api.version == writes

    replayer = Replayer()
    for stored in world.plane.log:
        replayer.feed(stored)
    report = replayer.finish()
    assert not report.differences, report.differences[0].diff
    assert (report.skipped, report.unusable) == (0, "")
