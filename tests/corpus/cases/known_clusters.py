"""Clusters in which Ray's own processes cannot start, or cannot find each other."""

import pytest

from tests.corpus.labels import failure
from tests.corpus.steps import DELETE_THE_POD, head_container, replace_pods, run_command, set_env
from tests.corpus.workloads import cluster, head_group, pod_spec, ray_container, worker_group
from tests.support.node import image_name
from tests.support.ray import dashboard, worker_pods


def await_waiting_worker(scene):
    scene.await_head()
    scene.wait(lambda: "running" in worker_pods(scene.kube)[0]["status"]["initContainerStatuses"][0]["state"])


@failure(
    "The head runs Ray 2.61.0, and the worker's image was left at 2.41.0, so the worker never joins.",
    source="https://github.com/ray-project/ray/pull/24580",
    says=[r"2\.61", r"2\.41", r"image"],
    kinds=["VersionSkew", "WorkerCannotJoin"],
    pages=False,
    advice=["VersionSkew"],
)
def versions_differ(scene):
    worker = ray_container(worker_group(manifest := cluster(version="2.61.0", workers=1)))
    worker["image"] = image_name("2.41.0")
    scene.apply(manifest)
    await_waiting_worker(scene)
    scene.verdict(after=100)
    assert not worker_pods(scene.kube, ready=True)

    incident = scene.advice("VersionSkew", rf"(?s)image.*{DELETE_THE_POD}")
    worker["image"] = image_name("2.61.0")
    replace_pods(scene, manifest, "worker")
    scene.wait(lambda: worker_pods(scene.kube, ready=True))
    scene.sees_it_go(incident)


@failure(
    "The workers have a name server of their own that does not answer, so they cannot resolve the head's name.",
    says=[r"resolve|DNS", r"dnsPolicy|dnsConfig|name server"],
    kinds=["WorkerCannotJoin"],
    pages=False,
    advice=["WorkerCannotJoin"],
)
def workers_without_dns(scene):
    pod = pod_spec(worker_group(manifest := cluster(version="2.9.3", workers=1)))
    pod |= {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}
    scene.apply(manifest)
    await_waiting_worker(scene)
    scene.verdict(after=45)
    assert "cannot resolve" in scene.kube.logs(worker_pods(scene.kube)[0], "wait-gcs-ready")

    incident = scene.advice("WorkerCannotJoin", rf"DNS settings.*{DELETE_THE_POD}")
    assert "gaierror" in run_command(incident)
    del pod["dnsPolicy"], pod["dnsConfig"]
    replace_pods(scene, manifest, "worker")
    scene.wait(lambda: worker_pods(scene.kube, ready=True))
    scene.sees_it_go(incident)


@failure(
    "The head keeps GCS's state in a Redis that is not running, and exits.",
    says=[r"Redis"],
    kinds=["GcsStoreFault", "PodCannotStart"],
    pages=False,
    advice=["GcsStoreFault"],
)
def redis_is_down(scene):
    manifest = cluster(version="2.61.0")
    manifest["metadata"]["annotations"] = {"ray.io/gcs-ft-deletion-timeout": "4"}
    manifest["spec"]["gcsFaultToleranceOptions"] = {"redisAddress": "redis:6379"}
    set_env(head_group(manifest), RAY_redis_db_connect_retries=2)
    metadata = {"name": "redis", "labels": {"app": "redis"}}
    later = ["sh", "-c", "until [ -e /start ]; do sleep 1; done; exec redis-server --protected-mode no"]
    pod = {"terminationGracePeriodSeconds": 1, "containers": [{"name": "redis", "image": "redis:7", "command": later}]}
    front = {"selector": metadata["labels"], "ports": [{"port": 6379}]}
    for kind, spec in (("Pod", pod), ("Service", front)):
        scene.apply({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec})
    scene.wait(lambda: scene.kube.pods("app=redis", ready=True))
    scene.apply(manifest)
    scene.wait(lambda: head_container(scene)["restartCount"] >= 1)
    scene.verdict(after=15)

    incident = scene.advice("GcsStoreFault", r"Redis is up")
    scene.kube.exec("redis", "touch", "/start")
    scene.await_head()
    scene.sees_it_go(incident)


@failure(
    "rayStartParams binds the dashboard to 127.0.0.1, so nothing outside the head's pod can reach it.",
    says=[r"dashboard", r"dashboard-host"],
    kinds=["DashboardUnreachable"],
    pages=False,
    advice=["DashboardUnreachable"],
)
def dashboard_on_loopback(scene):
    parameters = head_group(manifest := cluster(version="2.9.3"))["rayStartParams"]
    parameters["dashboard-host"] = "127.0.0.1"
    scene.apply(manifest)
    scene.await_head()
    assert "ray_version" in scene.wait(lambda: scene.in_head("wget -qO- http://127.0.0.1:8265/api/version"))
    with pytest.raises(ConnectionRefusedError):
        dashboard(scene.kube, "/api/version")
    scene.verdict(after=60)

    incident = scene.advice("DashboardUnreachable", r"dashboard-host.*0\.0\.0\.0")
    parameters["dashboard-host"] = "0.0.0.0"
    replace_pods(scene, manifest)
    scene.wait(lambda: dashboard(scene.kube, "/api/version").status == 200)
    scene.sees_it_go(incident)


@failure(
    "A worker group declares no CPU, which makes Ray's autoscaler exit at each start.",
    says=[r"autoscaler", r"CPU"],
    kinds=["AutoscalerStalled"],
    pages=False,
    advice=["AutoscalerStalled"],
)
def autoscaler_finds_no_cpu(scene):
    manifest = cluster(version="2.9.3")
    manifest["spec"]["enableInTreeAutoscaling"] = True
    ray_container(worker_group(manifest))["resources"] = {"limits": {"memory": "1Gi"}}
    scene.apply(manifest)
    scene.wait(lambda: head_container(scene, "autoscaler")["restartCount"] >= 2)
    scene.verdict(after=15)

    incident = scene.advice("AutoscalerStalled", r"set num-cpus in its rayStartParams")
    scene.wait(lambda: "failed to detect `CPU`" in run_command(incident))
    worker_group(manifest)["rayStartParams"]["num-cpus"] = "1"
    scene.apply(manifest)
    scene.sees_it_go(incident)
    assert "running" in head_container(scene, "autoscaler")["state"]
