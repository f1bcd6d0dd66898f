"""Causes that hit every object at once. Any rayledger on the cluster would see them, so these tests run alone."""

import json

import pytest

from tests.support.kube import name_of
from tests.support.manifests import app_code, ray_service, sleeping_cluster
from tests.support.waiting import eventually

pytestmark = pytest.mark.exclusive


def crashing_operator(namespace):
    """Logs as a controller-runtime operator does when an object makes it panic."""
    handling = {"level": "info", "msg": "Reconciling", "RayCluster": {"name": "limits-only", "namespace": namespace}}
    lines = [json.dumps(handling), "panic: assignment to entry in nil map [recovered]", "goroutine 261 [running]:"]
    script = "".join(f"echo '{line}'; " for line in lines) + "exit 2"
    labels = {"app.kubernetes.io/name": "kuberay-operator", "app.kubernetes.io/component": "kuberay-operator"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "kuberay-operator", "labels": labels},
        "spec": {"containers": [{"name": "operator", "image": "busybox:1.36", "command": ["sh", "-c", script]}]},
    }


def sleeping_service(name):
    service = ray_service(name)
    service["spec"]["rayClusterConfig"] = sleeping_cluster(workers=1)["spec"]
    return service


@pytest.mark.parametrize("beside", [None, pytest.param("kuberay", marks=pytest.mark.full)])
def test_a_crashing_operator(kube, scene, beside):
    here = scene(beside)
    kube.apply(sleeping_cluster("limits-only"), sleeping_cluster("bystander"), crashing_operator(kube.namespace))

    here.expect(
        "kuberay-operator", "OperatorDegraded", "nil map.*RayCluster [a-z0-9-]+/limits-only", severity="critical"
    )

    assert "OperatorDegraded" in here.ledger.cli("why", "raycluster/bystander")
    (incident,) = here.incidents()
    assert {each.name for each in incident.affected} == {"limits-only", "bystander"}
    here.conclude()


def test_outdated_crds_and_a_drain(kube, crds, scene, operator, ray_image):
    crds.use("v1.1.1")
    here = scene(operator)
    if operator == "kuberay":
        ray_image("2.41.0")
        kube.apply(app_code("hello"), ray_service("chat", version="2.41.0", workers=1), sleeping_service("search"))
        here.expect("rayclusters.ray.io", "VersionSkew", "rayservice/chat.*HeadPodReady.*chat-[a-z0-9]+-small-worker")
    else:
        kube.apply(sleeping_service("chat"), sleeping_service("search"))
    here.expect("rayclusters.ray.io", "VersionSkew", "status.conditions")
    eventually(lambda: sum("nodeName" in pod["spec"] for pod in kube.pods()) == 4, 90)

    node = name_of(kube.list("node")[0])
    kube.patch("node", node, {"spec": {"unschedulable": True}})
    try:
        for pod in map(name_of, kube.pods()):
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
            kube.request("POST", kube.path("pod", pod, "eviction"), eviction)
        here.expect(node, "NodeLost", "was drained, with 4 Ray pods", timeout=20)
    finally:
        kube.patch("node", node, {"spec": {"unschedulable": False}})

    crds.use("v1.7.0")
    here.expect("rayclusters.ray.io", "VersionSkew", ending="recovered", timeout=20)
    assert sorted(each.kind for each in here.incidents() if each.shared) == ["NodeLost", "VersionSkew"]
    here.conclude()
