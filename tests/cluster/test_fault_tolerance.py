"""GCS fault tolerance on a real Redis."""

import pytest

from tests.support.clusters import await_ready
from tests.support.kube import condition, name_of
from tests.support.manifests import ray_service, sleeping_cluster
from tests.support.ray import head_pod, serve_apps, worker_pods
from tests.support.serving import PATIENCE, assert_replays, deploy, steady_requests
from tests.support.waiting import consistently, eventually

PASSWORD = "redis-canary-5521"


def start_redis(kube, image):
    container = {"name": "redis", "image": image, "command": ["redis-server", "--save", "", "--requirepass", PASSWORD]}
    metadata = {"name": "redis", "labels": {"app": "redis"}}
    pod = {"terminationGracePeriodSeconds": 1, "containers": [container]}
    service = {"selector": {"app": "redis"}, "ports": [{"port": 6379}]}
    kube.apply(
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
    )


def keys(kube):
    return int(kube.exec("redis", "redis-cli", "-a", PASSWORD, "--no-auth-warning", "dbsize"))


@pytest.mark.full
def test_workers_serve_through_the_loss_of_the_head_and_redis_is_cleaned_up(kube, ray_image, rayledger):
    ray_image()
    start_redis(kube, ray_image("redis"))
    ledger = rayledger()
    service = ray_service(workers=1)
    config = service["spec"]["rayClusterConfig"]
    config["gcsFaultToleranceOptions"] = {
        "redisAddress": "redis:6379",
        "redisPassword": {"value": PASSWORD},
        "externalStorageNamespace": "chat",
    }
    config["headGroupSpec"]["rayStartParams"]["num-cpus"] = "0"
    service["spec"]["excludeHeadPodFromServeSvc"] = True
    deploy(kube, service)
    head, [worker] = name_of(head_pod(kube)), worker_pods(kube)
    sent_at = serve_apps(kube)["hello"]["last_deployed_time_s"]

    with steady_requests(kube) as (answers, failures):
        kube.delete("pod", head)
        eventually(lambda: name_of(head_pod(kube)) != head)
        eventually(lambda: serve_apps(kube)["hello"]["status"] == "RUNNING", PATIENCE, interval=1)
        eventually(lambda: condition(kube.get("rayservice", "ray"), "AppsRunning")["status"] == "True")
        consistently(lambda: serve_apps(kube)["hello"]["last_deployed_time_s"] == sent_at, 6, interval=1)
    assert not failures
    assert len(answers) > 50
    assert kube.get("pod", name_of(worker))["status"]["containerStatuses"][0]["restartCount"] == 0
    assert len(kube.events("ray", "UpdatedServeApplications")) == 1

    # Its pods only sleep, but a clean-up after it would be aimed at the service's state.
    other = sleeping_cluster("other")
    address = f"redis://redis.{kube.namespace}.svc.cluster.local"
    other["spec"]["gcsFaultToleranceOptions"] = {"redisAddress": address, "externalStorageNamespace": "chat"}
    kube.apply(other)
    eventually(lambda: kube.get("raycluster", "other")["metadata"].get("finalizers"))
    kube.delete("raycluster", "other")
    eventually(lambda: kube.events("other", "RedisCleanupSkipped") and not kube.find("raycluster", "other"), PATIENCE)
    assert not kube.events("other", "CreatedRedisCleanupJob")

    assert keys(kube) > 0
    kube.delete("rayservice", "ray")
    eventually(lambda: not kube.list("rayservice") and not kube.list("raycluster"), PATIENCE)
    assert keys(kube) == 0
    assert PASSWORD not in ledger.cli("show", "rayservice/ray", exit_code=None) + ledger.log()
    assert_replays(ledger)


def fault_tolerant(**annotations):
    manifest = sleeping_cluster()
    manifest["metadata"]["annotations"] = annotations
    manifest["spec"]["gcsFaultToleranceOptions"] = {"redisAddress": "redis:6379"}
    return manifest


def test_deletion_never_hangs(kube, rayledger):
    rayledger()
    kube.apply(fault_tolerant(**{"ray.io/gcs-ft-deletion-timeout": "4"}))
    await_ready(kube, 0)
    # As on a lost node, the head never goes.
    kube.patch("pod", name_of(head_pod(kube)), {"metadata": {"finalizers": ["example.test/stuck"]}})
    kube.delete("raycluster", "ray")
    eventually(lambda: not kube.list("raycluster"), 20)
    assert "may remain in Redis" in kube.events("ray", "ForceDeletedStuckCluster")[0]["message"]
    kube.patch("pod", name_of(kube.list("pod")[0]), {"metadata": {"finalizers": []}})

    kube.apply(fault_tolerant())
    await_ready(kube, 0)
    kube.delete("namespace", kube.namespace)
    eventually(lambda: not kube.list("raycluster"), 60)
