"""An incident ends as `recovered` only on evidence that its object works, and nothing is starting for ever."""

import pytest

from rayledger_core.diagnosis.health import HealthReason
from rayledger_core.diagnosis.progress import DEPLOY_SECONDS, STUCK_SECONDS
from rayledger_proto.probes import Demand, MemoryKill, ServeApp
from tests.support.manifests import ray_service
from tests.support.scenes import World, app
from tests.support.serve_scenes import edit_config, health

CLUSTER_SPEC = ray_service("x", workers=1)["spec"]["rayClusterConfig"]
NO_MODULE = ServeApp(status="DEPLOY_FAILED", message="ModuleNotFoundError: No module named 'shopp'")


def endings(world, kind):
    return [each.ending for each in world.incidents if each.kind == kind]


def running_job(world):
    status = {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING", "rayClusterName": "c", "jobId": "j"}
    world.add("RayJob", "train", spec={"entrypoint": "x", "rayClusterSpec": CLUSTER_SPEC}, status=status)
    world.add("RayCluster", "c", "train", {"ray.io/originated-from-crd": "RayJob"}, spec=CLUSTER_SPEC)
    world.pod("c", "head")
    world.pod("c", "worker")
    return world


def test_trying_a_failed_config_again_is_no_recovery():
    world = World().serve()
    edit_config(world)
    for _ in range(3):
        world.probe(hello=NO_MODULE)
        world.wait(30)
        world.probe(hello=ServeApp(status="DEPLOYING"))
        world.wait(30)
    assert endings(world, "ServeAppFailed") == [None] and not world.open[0].progress
    world.wait(120)
    assert endings(world, "ServeAppFailed") == [None] and 'app "hello" is DEPLOYING' in world.open[0].progress[0].text
    world.probe(hello=app())
    assert endings(world, "ServeAppFailed") == ["recovered"] and not world.incidents[0].progress


def test_a_kill_that_grows_old_is_no_recovery_while_the_app_does_not_run():
    world = World().serve()
    edit_config(world, "hello", "big")
    loading = app("DEPLOYING", running=0, deployment="UPDATING")
    world.probe(hello=app(), big=loading, extra={"memory_kills": [MemoryKill(victim="big")]})
    world.wait(3600)
    assert endings(world, "OutOfMemory") == [None]
    world.probe(hello=app(), big=app())
    assert endings(world, "OutOfMemory") == ["recovered"]


def test_an_event_that_expires_is_no_recovery():
    world = World().serve()
    world.delete("chat-a-worker")
    spec = {"nodeName": "node-1", "containers": [{"name": "ray"}]}
    world.add("Pod", "new", "chat-a", {"ray.io/node-type": "worker"}, spec=spec, status={"phase": "Pending"})
    world.add("Event", "mount", "new", reason="FailedMount", message="no such volume", lastTimestamp=world.stamp)
    world.wait(3600)
    world.delete("mount")
    world.wait(600)
    assert endings(world, "PodCannotStart") == [None]
    world.delete("new")
    world.pod("chat-a", "worker")
    assert endings(world, "PodCannotStart") == ["recovered"]


def test_a_kill_that_grows_old_is_no_recovery_while_ray_is_silent():
    world = running_job(World())
    world.probe("c", extra={"memory_kills": [MemoryKill(victim="Trainer")]})
    world.fail_probe("c")
    world.wait(30)
    world.snapshot()
    world.wait(600)
    assert endings(world, "OutOfMemory") == [None]
    world.probe("c")
    assert endings(world, "OutOfMemory") == ["recovered"]


@pytest.mark.parametrize(
    ("stage", "result", "ending"),
    [("Complete", "SUCCEEDED", "recovered"), ("Complete", "STOPPED", "deleted"), ("Failed", "FAILED", "superseded")],
)
def test_only_a_job_that_succeeds_has_recovered(stage, result, ending):
    world = running_job(World())
    world.probe("c", extra={"demands": [Demand(resources={"GPU": 8}, count=1)]})
    world.wait(60)
    world.change("train", lambda job: job["status"].update(jobDeploymentStatus=stage, jobStatus=result))
    assert endings(world, "InfeasibleDemand") == [ending]


def test_a_fault_that_is_fixed_recovers_beside_an_older_one():
    world = World().serve()
    edit_config(world, "hello", "other")
    world.probe(hello=app(), other=NO_MODULE)
    world.wait(600)
    world.probe(hello=app(), other=NO_MODULE, extra={"demands": [Demand(resources={"GPU": 8}, count=1)]})
    world.wait(60)
    world.probe(hello=app(), other=NO_MODULE, extra={"demands": []})
    assert (endings(world, "InfeasibleDemand"), endings(world, "ServeAppFailed")) == (["recovered"], [None])


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("RayCluster", CLUSTER_SPEC),
        ("RayService", ray_service("x")["spec"]),
        ("RayJob", {"entrypoint": "x", "rayClusterSpec": CLUSTER_SPEC}),
        ("RayJob", {"entrypoint": "x", "clusterSelector": {"ray.io/cluster": "gone"}}),
    ],
)
def test_nothing_is_starting_for_ever(kind, spec):
    world = World(mode="manage")
    world.add(kind, "x", spec=spec)
    world.wait(30)
    assert health(world, "x").state == "STARTING"
    world.wait(STUCK_SECONDS)
    found = health(world, "x")
    assert (found.state, found.reason) == ("DEGRADED", HealthReason.STUCK) and "It is stuck" in found.facts[0].text


def test_an_app_is_given_longer_to_deploy():
    world = World().serve()
    edit_config(world)
    world.probe(hello=ServeApp(status="DEPLOYING"))
    world.wait(DEPLOY_SECONDS - 10)
    assert health(world).state == "UPDATING"
    world.wait(20)
    assert health(world).reason is HealthReason.STUCK
