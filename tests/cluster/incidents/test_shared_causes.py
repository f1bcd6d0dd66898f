"""Causes that hit every object at once. Any rayledger on the cluster would see them, so this test runs alone."""

import json
import os
import time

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


def evict_all(kube):
    for pod in map(name_of, kube.pods()):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        kube.request("POST", kube.path("pod", pod, "eviction"), eviction)


def drain(scenes):
    kube = next(iter(scenes.values()))
    node = name_of(kube.list("node")[0])
    kube.patch("node", node, {"spec": {"unschedulable": True}})
    try:
        time.sleep(1)  # Kinds are watched apart, and a real drain does not evict within the same instant either.
        for each in scenes.values():
            evict_all(each)
        for here in scenes:
            here.expect(node, "NodeLost", "was drained, with 4 Ray pods", timeout=20)
    finally:
        kube.patch("node", node, {"spec": {"unschedulable": False}})


@pytest.mark.full
def test_shared_causes(kube, new_namespace, crds, scene, ray_image):
    """One turn serves both modes: a namespace that rayledger manages, and one that it observes."""
    crds.use("v1.1.1")
    managed, real = new_namespace(), "KUBERAY_OPERATOR" in os.environ
    managing, observing = scene("manage", managed), scene("kuberay" if real else None)
    managed.apply(sleeping_service("chat"), sleeping_service("search"))
    scenes = {managing: managed}
    if real:
        ray_image("2.41.0")
        kube.apply(app_code("hello"), ray_service("chat", version="2.41.0", workers=1), sleeping_service("search"))
        observing.expect(
            "rayclusters.ray.io", "VersionSkew", "rayservice/chat.*HeadPodReady.*chat-[a-z0-9]+-small-worker"
        )
        scenes[observing] = kube
    else:
        kube.apply(sleeping_service("chat"), sleeping_service("search"))
    managing.expect("rayclusters.ray.io", "VersionSkew", "status.conditions")

    for each in scenes.values():
        eventually(lambda each=each: sum("nodeName" in pod["spec"] for pod in each.pods()) == 4, 90)
    drain(scenes)
    crds.use("v1.7.0")
    for here in scenes:
        here.expect("rayclusters.ray.io", "VersionSkew", ending="recovered", timeout=20)

    kube.apply(sleeping_cluster("limits-only"), crashing_operator(kube.namespace))
    panic = "heals 3 Ray objects.*nil map.*RayCluster [a-z0-9-]+/limits-only"
    observing.expect("kuberay-operator", "OperatorDegraded", panic, severity="critical")
    assert "OperatorDegraded" in observing.ledger.cli("why", "rayservice/search")

    # Heads that only sleep have no dashboard, which is reported if the test is slow.
    shared = [each.kind for each in managing.incidents() if each.shared and each.kind != "DashboardUnreachable"]
    assert sorted(shared) == ["NodeLost", "VersionSkew"]
    assert [each.kind for each in observing.incidents() if each.severity == "critical"] == ["OperatorDegraded"]
    managing.conclude()
    observing.conclude()
