"""Idle termination on real Ray: one cluster is put to each use in turn, and goes only when it has none."""

from contextlib import contextmanager

import pytest

from rayledger_core.builders.autoscaler import add_sidecar
from rayledger_proto.policy import Policy
from tests.support.clusters import annotate, cluster
from tests.support.kube import condition, is_ready
from tests.support.manifests import RAY_VERSION, app_code, ray_cluster
from tests.support.ray import dashboard, head_pod
from tests.support.serving import PATIENCE, assert_replays
from tests.support.waiting import consistently, eventually

pytestmark = [pytest.mark.full, pytest.mark.timeout(1200)]

QUICK = ("--probe-seconds", "0.4")
APPLICATIONS = "/api/serve/applications/"
SCALED_TO_ZERO = {"name": "reply", "autoscaling_config": {"min_replicas": 0, "initial_replicas": 0, "max_replicas": 1}}
APP = {"name": "hello", "import_path": "app_hello:app", "deployments": [SCALED_TO_ZERO]}
UNTIL_TOLD = "while [ ! -e /tmp/done ]; do sleep 1; done"
CLIENT = "import os, ray; ray.init('ray://127.0.0.1:10001'); os.system('while [ ! -e /tmp/left ]; do sleep 1; done')"
ACTOR = """
import ray
ray.init(namespace="ml")
consumer = ray.remote(num_cpus=0)(type("Consumer", (), {})).options(name="consumer", lifetime="detached").remote()
ray.get(consumer.__ray_ready__.remote())
"""
KILL_ACTOR = "import ray; ray.init(namespace='ml'); ray.kill(ray.get_actor('consumer'))"
V2 = {"enableInTreeAutoscaling": True, "autoscalerOptions": {"version": "v2"}}
FINALIZER = "ray.io/idle-termination-cleanup-finalizer"


def run(kube, *command):
    return kube.exec(head_pod(kube), *command, container="ray-head")


def await_verdict(kube, reason, words=""):
    def reached():
        found = condition(cluster(kube), "Idle")
        assert found["reason"] == reason, found
        assert words in found["message"], found
        return True

    eventually(reached, PATIENCE)


def assert_kept(kube, seconds):
    uid = head_pod(kube)["metadata"]["uid"]

    def kept():
        metadata = head_pod(kube)["metadata"]
        return metadata["uid"] == uid and "deletionTimestamp" not in metadata | cluster(kube)["metadata"]

    consistently(kept, seconds, interval=1)


@contextmanager
def kept_while(kube, reason, words=""):
    """The cluster outlasts its timeout three times over. Once the body has ended its use, it counts as idle."""
    await_verdict(kube, reason, words)
    annotate(kube, "raycluster", "ray", idle_timeout="4s")
    assert_kept(kube, 12)
    annotate(kube, "raycluster", "ray", idle_timeout="1h")
    yield
    await_verdict(kube, "NoWork")


def serve(kube, *apps):
    assert dashboard(kube, APPLICATIONS, "PUT", {"applications": list(apps)}, timeout=120).status == 200


def with_quiet_autoscaler(manifest):
    """KubeRay's CRDs drop the field for which rayledger starts the autoscaler this way."""
    pod = {"containers": [{"name": "ray"}]}
    add_sidecar(manifest | {"spec": manifest["spec"] | V2 | {"idleTerminationOptions": {}}}, pod, Policy())
    manifest["spec"] |= V2 | {"autoscalerOptions": {"version": "v2", "args": pod["containers"][1]["args"]}}


@pytest.mark.parametrize("version", [RAY_VERSION, "2.41.0", "2.9.3"])
def test_a_cluster_is_kept_while_it_is_used_or_unseen_and_then_goes(kube, ray_image, rayledger, version):
    ray_image(version)
    ledger, manifest = rayledger(*QUICK), ray_cluster(version=version)
    manifest["metadata"]["annotations"] = {"rayledger.io/idle-timeout": "1h"}
    if version == RAY_VERSION:
        with_quiet_autoscaler(manifest)
    kube.apply(app_code("hello"), manifest)
    eventually(lambda: is_ready(cluster(kube)), PATIENCE)
    await_verdict(kube, "NoWork", "is suspended at")

    serve(kube, APP)
    eventually(lambda: dashboard(kube, APPLICATIONS).json()["applications"]["hello"]["status"] == "RUNNING", PATIENCE)
    with kept_while(kube, "InUse", "Serve"):
        serve(kube)

    assert dashboard(kube, "/api/jobs/", "POST", {"entrypoint": UNTIL_TOLD}, timeout=120).status == 200
    with kept_while(kube, "InUse", "submitted job"):
        run(kube, "touch", "/tmp/done")

    run(kube, "sh", "-c", 'nohup python -c "$0" >/tmp/client.log 2>&1 &', CLIENT)
    with kept_while(kube, "InUse", "Ray Client"):
        run(kube, "touch", "/tmp/left")

    run(kube, "python", "-c", ACTOR)
    with kept_while(kube, "InUse", "actor"):
        run(kube, "python", "-c", KILL_ACTOR)

    [pid] = run(kube, "pgrep", "-o", "-f", "dashboard/dashboard.py").split()
    run(kube, "sh", "-c", f"kill -STOP {pid}")
    with kept_while(kube, "NoAnswer"):
        run(kube, "sh", "-c", f"kill -CONT {pid}")

    assert all(each["restartCount"] == 0 for each in head_pod(kube)["status"]["containerStatuses"])
    if version == RAY_VERSION:
        assert "Fetched pod data" in kube.logs(head_pod(kube), "autoscaler", tail=200)
    before = {each["id"] for each in ledger.json("incidents")}
    annotate(kube, "raycluster", "ray", idle_timeout="4s")
    eventually(lambda: cluster(kube)["status"]["state"] == "suspended" and not kube.pods(), PATIENCE)
    assert kube.events("ray", "IdleSuspended")
    print(why := ledger.cli("why", "raycluster/ray", exit_code=None))
    assert "It is suspended because it was idle" in why

    heads = len(kube.events("ray", "CreatedHeadPod"))
    annotate(kube, "raycluster", "ray", idle_policy="Delete", idle_suspended=None)
    eventually(lambda: kube.events("ray", "DeletedIdleRayCluster") and not kube.find("raycluster", "ray"), PATIENCE)
    assert len(kube.events("ray", "CreatedHeadPod")) > heads
    eventually(
        lambda: "rayledger deleted it because it was idle" in ledger.cli("why", "raycluster/ray", exit_code=None)
    )
    print(ledger.cli("why", "raycluster/ray", exit_code=None), timeline := ledger.cli("timeline", "raycluster/ray"))
    assert "Decided to suspend the cluster" in timeline
    assert {each["id"] for each in ledger.json("incidents")} == before
    assert_replays(ledger)


@pytest.mark.exclusive
def test_the_autoscaler_cannot_take_a_serving_cluster_by_the_fields(kube, crds, ray_image, rayledger):
    crds.use("own")
    ray_image()
    ledger, manifest = rayledger(*QUICK), ray_cluster()
    manifest["spec"] |= V2

    def ask(seconds, policy):
        options = {"timeoutSeconds": seconds, "policy": policy}
        kube.patch("raycluster", "ray", {"spec": {"idleTerminationOptions": options}})

    def serve_until_seen():
        eventually(lambda: is_ready(cluster(kube)), PATIENCE)
        await_verdict(kube, "NoWork")
        serve(kube, APP)
        await_verdict(kube, "InUse", "Serve")

    # This head starts before the field is set, so its autoscaler reads it.
    kube.apply(app_code("hello"), manifest)
    eventually(lambda: is_ready(cluster(kube)), PATIENCE)
    ask(3600, "Suspend")
    serve_until_seen()
    ask(4, "Suspend")
    eventually(lambda: cluster(kube)["spec"].get("idleSuspend") and kube.events("ray", "IdleSuspendIgnored"))
    ask(4, "Delete")
    eventually(lambda: "Failed to delete ray" in kube.logs(head_pod(kube), "autoscaler", tail=500))
    written = cluster(kube)["metadata"]
    assert_kept(kube, 15)
    assert cluster(kube)["metadata"]["generation"] == written["generation"]
    assert cluster(kube)["metadata"]["finalizers"] == [FINALIZER]
    assert all(each["restartCount"] == 0 for each in head_pod(kube)["status"]["containerStatuses"])

    ask(4, "Suspend")
    serve(kube)
    eventually(lambda: cluster(kube)["status"]["state"] == "suspended" and not kube.pods(), PATIENCE)

    # This one's autoscaler does not.
    ask(3600, "Suspend")
    kube.patch("raycluster", "ray", {"spec": {"idleSuspend": False}})
    serve_until_seen()
    ask(4, "Suspend")
    assert_kept(kube, 20)
    assert not cluster(kube)["spec"].get("idleSuspend")

    ask(4, "Delete")
    serve(kube)
    eventually(lambda: not kube.find("raycluster", "ray"), PATIENCE)
    assert [each["kind"] for each in ledger.json("incidents")] == []
    assert_replays(ledger)
