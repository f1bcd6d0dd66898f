"""Old clusters and workers are drained before they go, on real Ray."""

import copy
import time

import pytest

from tests.support.kube import condition, name_of
from tests.support.ray import dashboard, head_pod, worker_pods
from tests.support.release_app import release_code, release_service
from tests.support.serving import PATIENCE, answer, assert_replays, cluster_name
from tests.support.steady_client import KEPT, STREAM, SteadyClient, serve_url
from tests.support.waiting import eventually

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

CONFIG = "/spec/rayClusterConfig"
HOLD = "example.com/hold"


def await_apps(kube):
    for kind in ("Ready", "AppsRunning"):
        eventually(lambda kind=kind: condition(kube.get("rayservice", "ray"), kind)["status"] == "True", 2 * PATIENCE)


def test_a_release_moves_kept_alive_clients_and_cuts_no_stream(kube, rayledger, ray_image):
    def release(name):
        manifest = release_service(name, cluster=name)
        manifest["spec"]["rayClusterDeletionDelaySeconds"] = 5
        # Or else the old cluster would be kept for a rollback, whatever was open on it.
        manifest["metadata"]["annotations"] = {"rayledger.io/auto-rollback": "false"}
        return manifest

    ray_image()
    ledger = rayledger()
    kube.apply(release_code(), release("v1"))
    await_apps(kube)
    eventually(lambda: answer(kube, ""))
    old = cluster_name(kube)
    with SteadyClient(serve_url(kube), rate=1, kept=2, streams=4, stream_seconds=60) as client:
        kube.apply(release("v2"))
        eventually(lambda: cluster_name(kube) != old, 2 * PATIENCE)
        moved = time.time()
        eventually(lambda: "open request" in condition(kube.get("rayservice", "ray"), "Draining")["message"], 60)
        eventually(lambda: kube.find("raycluster", old) is None, PATIENCE)
        deleted = time.time()
    last = {kind: max(each.ended for each in client.answers(kind) if each.cluster == old) for kind in (KEPT, STREAM)}
    print({kind: round(at - moved) for kind, at in (last | {"deleted": deleted}).items()}, "seconds after the move")
    assert [str(each) for each in client.failures] == []
    assert last[KEPT] < moved + 120
    assert moved + 30 < last[STREAM] < deleted
    assert client.answers(KEPT)[-1].release == "v2"
    assert kube.events(reason="DrainDeadlineExceeded") == []
    assert_replays(ledger)


def test_a_worker_is_drained_and_sigterm_reaches_ray_whatever_the_command(kube, rayledger, ray_image):
    ray_image("2.41.0")
    rayledger("--login-shell")
    manifest = release_service("v1", version="2.41.0", workers=1, num_replicas=2, max_replicas_per_node=1)
    spec = manifest["spec"]["rayClusterConfig"]
    [own] = spec["workerGroupSpecs"]
    own["template"]["metadata"] = {"finalizers": [HOLD]}
    own["template"]["spec"]["terminationGracePeriodSeconds"] = 120
    overwritten = copy.deepcopy(own) | {"groupName": "overwritten"}
    own["template"]["spec"]["containers"][0]["command"] = ["echo", "hello"]
    overwritten["rayStartParams"]["num-cpus"] = "0"
    overwritten["template"]["metadata"]["annotations"] = {"ray.io/overwrite-container-cmd": "true"}
    overwritten["template"]["spec"]["containers"][0] |= {
        "command": ["/bin/bash", "-lc", "--"],
        "args": ["$KUBERAY_GEN_RAY_START_CMD; exit 7"],
    }
    spec["workerGroupSpecs"].append(overwritten)

    def exit_code(pod):
        state = kube.get("pod", name_of(pod))["status"]["containerStatuses"][0]["state"]
        return state["terminated"]["exitCode"]

    def alive():
        nodes = dashboard(kube, "/api/v0/nodes", head=head_pod(kube)).json()["data"]["result"]["result"]
        return sum(node["state"] == "ALIVE" for node in nodes)

    try:
        kube.apply(release_code(), manifest)
        await_apps(kube)
        eventually(lambda: alive() == 3 and worker_pods(kube, ready=True), PATIENCE)
        [serving], [idle] = (kube.pods(f"ray.io/group={name}") for name in ("small", "overwritten"))
        url = f"http://{serving['status']['podIP']}:8000"
        with SteadyClient(url, rate=0, kept=0, streams=1, stream_seconds=50) as client:
            sizes = [{"op": "add", "path": f"{CONFIG}/workerGroupSpecs/{at}/replicas", "value": 0} for at in (0, 1)]
            kube.patch("rayservice", "ray", sizes)
            eventually(lambda: kube.get("pod", name_of(serving))["metadata"]["labels"]["ray.io/serve"] == "false")
            assert eventually(lambda: exit_code(idle), 40) == 7
            client.finish_streams()
        assert [str(each) for each in client.failures] == []
        assert client.answers(STREAM)
        # Ray's handler exits with 1. A SIGKILL gives 137.
        assert eventually(lambda: exit_code(serving), PATIENCE) == 1
        assert kube.events(reason="DrainDeadlineExceeded") == kube.events(reason="FailedPreStopHook") == []
    finally:
        kube.delete("rayservice", "ray")
        eventually(lambda: not kube.list("raycluster"))
        for pod in kube.list("pod", "ray.io/node-type=worker"):
            kube.patch("pod", name_of(pod), {"metadata": {"finalizers": None}})
