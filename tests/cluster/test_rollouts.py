"""Changing a RayService's cluster: in place, by a new cluster, or not at all."""

import copy

import pytest

from tests.support.kube import condition, name_of
from tests.support.manifests import app_code, ray_service, serve_config, sleeping_cluster
from tests.support.ray import kill_gcs, worker_pods
from tests.support.serving import (
    PATIENCE,
    answer,
    assert_replays,
    await_serving,
    cluster_name,
    deploy,
    serve_record,
    steady_requests,
)
from tests.support.waiting import consistently, eventually

GROUP = "/spec/rayClusterConfig/workerGroupSpecs/0"


def service(kube):
    return kube.get("rayservice", "ray")


def head_of(kube, cluster):
    [head] = kube.pods(f"ray.io/cluster={cluster},ray.io/node-type=head")
    return head


def revision(text, **pod):
    manifest = ray_service()
    manifest["metadata"]["annotations"] = {"rayledger.io/upgrade-deadline": "5s"}
    manifest["spec"] |= {
        "serveConfigV2": serve_config("hello", text=text),
        "rayClusterDeletionDelaySeconds": 5,
        "serveService": {"metadata": {"labels": {"team": "ml"}}, "spec": {"type": "NodePort"}},
    }
    manifest["spec"]["rayClusterConfig"]["authOptions"] = {"mode": "token"}
    manifest["spec"]["rayClusterConfig"]["headGroupSpec"]["template"]["spec"] |= pod
    return manifest


@pytest.mark.full
@pytest.mark.timeout(900)
def test_a_stalled_upgrade_is_explained_and_reverted_and_the_next_fails_no_request(kube, ray_image, rayledger):
    ray_image()
    ledger = rayledger()
    deploy(kube, revision("one"))
    first, front = cluster_name(kube), kube.get("service", "ray-serve-svc")
    assert (front["spec"]["type"], front["metadata"]["labels"]["team"]) == ("NodePort", "ml")
    assert "auth_token" in kube.get("secret", first)["data"]
    assert kube.http("service/ray-head-svc", 8265, "/api/serve/applications/").status == 401

    kube.apply(revision("never", nodeSelector={"pool": "none"}))
    eventually(lambda: condition(service(kube), "Stalled")["reason"] == "UpgradeStalled")
    assert "didn't match" in condition(service(kube), "Stalled")["message"]
    assert condition(service(kube), "UpgradeInProgress")["status"] == "True"

    kill_gcs(kube, head=head_of(kube, first))
    eventually(lambda: serve_record(kube, first)["accepted"]["attempt"] == 2, PATIENCE)
    await_serving(kube)
    assert answer(kube) == "one", "the serving cluster is healed with its own config"

    kube.apply(revision("one"))
    eventually(lambda: [name_of(each) for each in kube.list("raycluster")] == [first])
    eventually(lambda: condition(service(kube), "UpgradeInProgress")["reason"] == "NoPendingCluster")

    with steady_requests(kube) as (answers, failures):
        kube.apply(revision("two", nodeSelector={"kubernetes.io/hostname": "node"}))
        eventually(lambda: cluster_name(kube) != first, PATIENCE)
        eventually(
            lambda: not kube.find("raycluster", first) and not kube.list("pod", f"ray.io/cluster={first}"), PATIENCE
        )
    assert not failures
    assert answers == sorted(answers)
    assert set(answers) == {"one", "two"}
    after = kube.get("service", "ray-serve-svc")["spec"]
    assert (after["clusterIP"], after["ports"]) == (front["spec"]["clusterIP"], front["spec"]["ports"])
    assert kube.get("service", "ray-head-svc")["spec"]["selector"]["ray.io/cluster"] == cluster_name(kube) != first
    assert_replays(ledger)


def sleeping_service(**cluster):
    spec = {"serveConfigV2": serve_config("hello"), "rayClusterConfig": sleeping_cluster(workers=1)["spec"] | cluster}
    return {"apiVersion": "ray.io/v1", "kind": "RayService", "metadata": {"name": "ray"}, "spec": spec}


def edit(kube, path, value):
    kube.patch("rayservice", "ray", [{"op": "add", "path": path, "value": value}])


def test_replicas_and_new_groups_are_applied_in_place(kube, rayledger):
    ledger = rayledger()
    kube.apply(sleeping_service())
    name = eventually(lambda: cluster_name(kube, "pending"))
    edit(kube, f"{GROUP}/replicas", 2)
    eventually(lambda: len(worker_pods(kube)) == 2)
    added = copy.deepcopy(sleeping_cluster(workers=1)["spec"]["workerGroupSpecs"][0]) | {"groupName": "more"}
    edit(kube, "/spec/rayClusterConfig/workerGroupSpecs/-", added)
    eventually(lambda: len(worker_pods(kube)) == 3)
    assert [name_of(each) for each in kube.list("raycluster")] == [name]
    assert_replays(ledger)


def test_bounds_change_in_place_and_the_autoscalers_count_stays(kube, rayledger):
    rayledger()
    kube.apply(sleeping_service(enableInTreeAutoscaling=True))
    name = eventually(lambda: cluster_name(kube, "pending"))
    kube.patch("raycluster", name, [{"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": 3}])
    edit(kube, f"{GROUP}/maxReplicas", 50)

    def group():
        return kube.get("raycluster", name)["spec"]["workerGroupSpecs"][0]

    eventually(lambda: group()["maxReplicas"] == 50)
    assert group()["replicas"] == 3


def test_a_service_is_suspended_resumed_timed_out_and_deleted(kube, rayledger):
    ledger = rayledger()
    kube.apply(sleeping_service())
    first = eventually(lambda: cluster_name(kube, "pending"))
    edit(kube, "/spec/suspend", True)
    eventually(lambda: condition(service(kube), "Suspended")["status"] == "True")
    assert not kube.list("raycluster")

    kube.patch("rayservice", "ray", {"metadata": {"annotations": {"ray.io/initializing-timeout": "6s"}}})
    edit(kube, "/spec/suspend", False)
    assert eventually(lambda: cluster_name(kube, "pending")) != first
    eventually(lambda: condition(service(kube), "Ready")["reason"] == "InitializingTimeout")
    eventually(lambda: not kube.list("raycluster"))

    kube.delete("rayservice", "ray")
    eventually(lambda: not kube.list("rayservice"))
    assert_replays(ledger)


@pytest.mark.full
def test_a_failed_app_is_retried_three_times(kube, ray_image, rayledger):
    ray_image()
    rayledger()
    code = app_code("hello")
    code["data"]["app_hello.py"] = "raise RuntimeError('the model is missing')"
    kube.apply(code, ray_service())
    eventually(lambda: condition(service(kube), "Stalled")["reason"] == "AppFailed", 300, interval=1)
    assert "the model is missing" in condition(service(kube), "Stalled")["message"]
    consistently(lambda: len(kube.events("ray", "UpdatedServeApplications")) == 4, 3)
