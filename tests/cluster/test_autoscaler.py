"""Ray's own autoscaler drives a cluster that rayledger operates."""

import pytest

from tests.support.clusters import cluster, workers
from tests.support.kube import condition, is_ready
from tests.support.manifests import ray_cluster
from tests.support.ray import head_pod, worker_pods
from tests.support.serving import PATIENCE, assert_replays
from tests.support.waiting import eventually

DEMAND = """
import ray

@ray.remote(num_cpus=1)
def work():
    return "ran on a worker"

ray.init()
print(ray.get(work.remote(), timeout=100))
"""


@pytest.mark.full
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_group_grows_and_shrinks(kube, ray_image, rayledger, version):
    ray_image()
    ledger = rayledger()
    manifest = ray_cluster()
    manifest["spec"] |= {
        "enableInTreeAutoscaling": True,
        "autoscalerOptions": {"version": version, "idleTimeoutSeconds": 10},
    }
    manifest["spec"]["headGroupSpec"]["rayStartParams"]["num-cpus"] = "0"
    kube.apply(manifest)
    eventually(lambda: is_ready(cluster(kube)), PATIENCE)

    assert "ran on a worker" in kube.exec(head_pod(kube), "python", "-c", DEMAND, container="ray-head")
    [worker] = workers(kube)

    eventually(lambda: not worker_pods(kube), PATIENCE)
    assert cluster(kube)["spec"]["workerGroupSpecs"][0]["replicas"] == 0
    [deletion] = eventually(lambda: kube.events("ray", "DeletedWorkerPod"))
    assert worker in deletion["message"]
    assert condition(cluster(kube), "HeadPodReady")["status"] == "True"
    assert "workersToDelete" in ledger.cli("timeline", "raycluster/ray")
    assert_replays(ledger)
