"""The less common parts of a RayCluster, on real pods that only sleep."""

import copy

import pytest

from tests.support.clusters import GROUP, await_ready, change, cluster, fail, workers
from tests.support.kube import condition, name_of
from tests.support.manifests import sleeping_cluster
from tests.support.ray import head_pod, worker_pods
from tests.support.serving import assert_replays
from tests.support.waiting import eventually


def test_suspend_and_resume_as_kueue_drives_them(kube, rayledger):
    ledger = rayledger()
    queued = sleeping_cluster(workers=1)
    queued["spec"]["suspend"] = True
    kube.apply(queued)
    eventually(lambda: cluster(kube)["status"]["state"] == "suspended")
    assert not kube.list("pod")

    placement = {"kubernetes.io/hostname": "node"}
    admit = [
        {"op": "add", "path": f"{GROUP}/template/spec/nodeSelector", "value": placement},
        {"op": "replace", "path": "/spec/suspend", "value": False},
    ]
    kube.patch("raycluster", "ray", admit)
    await_ready(kube, 1)
    assert cluster(kube)["status"]["state"] == "ready"
    assert worker_pods(kube)[0]["spec"]["nodeSelector"] == placement

    change(kube, "/spec/suspend", True)
    eventually(lambda: cluster(kube)["status"]["state"] == "suspended", interval=0.05)
    assert not kube.list("pod"), "Kueue frees the quota on this word"
    assert condition(cluster(kube), "RayClusterProvisioned")["status"] == "False"

    kube.patch("raycluster", "ray", [{"op": "remove", "path": "/spec/suspend"}])
    await_ready(kube, 1)
    assert_replays(ledger)


def test_a_multi_host_replica_lives_and_dies_as_one(kube, rayledger):
    ledger = rayledger()
    manifest = sleeping_cluster(workers=2)
    manifest["spec"]["workerGroupSpecs"][0]["numOfHosts"] = 2
    kube.apply(manifest)
    await_ready(kube, 4)
    assert kube.get("service", "ray-headless")["spec"]["clusterIP"] == "None"

    def replicas():
        labels = [pod["metadata"]["labels"] for pod in worker_pods(kube)]
        keys = ("worker-group-replica-index", "replica-host-index", "worker-group-replica-name")
        return sorted(tuple(each[f"ray.io/{key}"] for key in keys) for each in labels)

    before = replicas()
    assert [each[:2] for each in before] == [("0", "0"), ("0", "1"), ("1", "0"), ("1", "1")]
    fail(kube, kube.pods("ray.io/worker-group-replica-index=0")[0])
    eventually(lambda: len(replicas()) == 4 and not set(before[:2]) & set(replicas()))
    assert replicas()[2:] == before[2:]

    change(kube, f"{GROUP}/replicas", 1)
    await_ready(kube, 2)
    assert replicas() == before[2:]
    assert_replays(ledger)


def test_custom_services_and_the_ingress_follow_the_spec(kube, rayledger):
    ledger = rayledger()
    manifest = sleeping_cluster()
    manifest["metadata"]["annotations"] = {"ray.io/enable-serve-service": "true"}
    manifest["spec"]["headGroupSpec"] |= {
        "headService": {"metadata": {"name": "front", "labels": {"team": "ml"}}, "spec": {"type": "NodePort"}},
        "enableIngress": True,
        "ingressOptions": {"host": "ray.example.test"},
    }
    kube.apply(manifest)
    await_ready(kube, 0)
    front = kube.get("service", "front")
    assert (front["spec"]["type"], front["metadata"]["labels"]["team"]) == ("NodePort", "ml")
    assert kube.get("service", "ray-serve-svc")["spec"]["ports"][0]["port"] == 8000
    assert int(cluster(kube)["status"]["endpoints"]["dashboard"]) >= 30000

    kube.patch("service", "front", {"spec": {"selector": {"ray.io/cluster": "other"}}})
    eventually(lambda: kube.get("service", "front")["spec"] == front["spec"])

    kube.patch("ingress", "ray-head-ingress", {"metadata": {"annotations": {"added": "by another"}}})
    change(kube, "/spec/headGroupSpec/ingressOptions/host", "new.example.test")
    eventually(lambda: kube.get("ingress", "ray-head-ingress")["spec"]["rules"][0]["host"] == "new.example.test")
    assert kube.get("ingress", "ray-head-ingress")["metadata"]["annotations"]["added"] == "by another"

    change(kube, "/spec/headGroupSpec/enableIngress", False)
    eventually(lambda: not kube.list("ingress"))
    assert_replays(ledger)


def test_scale_down_takes_pending_then_unready_and_a_removed_group_goes(kube, rayledger):
    rayledger()
    kube.apply(sleeping_cluster(workers=2))
    await_ready(kube, 2)
    unready, old = sorted(workers(kube))
    change(kube, f"{GROUP}/template/spec/nodeSelector", {"pool": "none"})
    change(kube, f"{GROUP}/replicas", 3)
    [pending] = eventually(lambda: workers(kube) - {unready, old})
    eventually(lambda: condition(cluster(kube), "Reconciling")["reason"] == "Unschedulable")
    assert "didn't match" in kube.events("ray", "Unschedulable")[0]["message"]
    kube.patch("raycluster", "ray", [{"op": "remove", "path": f"{GROUP}/template/spec/nodeSelector"}])
    change(kube, f"{GROUP}/replicas", 4)
    kube.exec(unready, "touch", "/tmp/unready")
    eventually(
        lambda: (
            len(workers(kube)) == 4
            and len(ready := worker_pods(kube, ready=True)) == 2
            and unready not in map(name_of, ready)
        )
    )
    [newest] = workers(kube) - {unready, old, pending}

    for replicas, goes in ((3, pending), (2, unready), (1, newest)):
        left = workers(kube) - {goes}
        change(kube, f"{GROUP}/replicas", replicas)
        eventually(lambda left=left: workers(kube) == left)

    renamed = copy.deepcopy(cluster(kube)["spec"]["workerGroupSpecs"][0]) | {"groupName": "other"}
    change(kube, "/spec/workerGroupSpecs", [renamed])
    eventually(lambda: [pod["metadata"]["labels"]["ray.io/group"] for pod in worker_pods(kube)] == ["other"])


@pytest.mark.full
def test_a_refused_pod_is_explained_and_retried(kube, rayledger):
    rayledger()
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}, "spec": {"hard": {"pods": "2"}}}
    kube.apply(quota)
    eventually(lambda: kube.get("resourcequota", "few")["status"]["hard"])
    kube.apply(sleeping_cluster(workers=3))
    failure = eventually(lambda: condition(cluster(kube), "ReplicaFailure"))
    assert failure["reason"] == "FailedCreateWorkerPod"
    assert "exceeded quota" in failure["message"]
    assert "exceeded quota" in kube.kubectl("describe", "raycluster", "ray").partition("Events:")[2]
    assert condition(cluster(kube), "RayClusterProvisioned")["status"] == "False"

    kube.delete("resourcequota", "few")
    await_ready(kube, 3)
    assert not condition(cluster(kube), "ReplicaFailure")


def test_pods_that_keep_failing_are_replaced_with_backoff(kube, rayledger):
    rayledger()
    manifest = sleeping_cluster()
    pod = manifest["spec"]["headGroupSpec"]["template"]["spec"]
    pod["restartPolicy"] = "Never"
    pod["containers"][0] |= {"command": ["sh", "-c", "exit 3 # ray start"]}
    kube.apply(manifest)
    eventually(lambda: condition(cluster(kube), "Reconciling")["reason"] == "ReplacementBackOff")
    assert "exited with 3" in condition(cluster(kube), "Reconciling")["message"]
    waiting = name_of(head_pod(kube))
    assert len(kube.events("ray", "CreatedHeadPod")) == 3
    eventually(lambda: name_of(head_pod(kube)) != waiting, 30)
