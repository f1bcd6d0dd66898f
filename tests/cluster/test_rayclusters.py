"""RayClusters of real pods that only sleep: what is created, scaled, replaced and reported."""

from tests.support.clusters import GROUP, await_ready, change, cluster, fail, workers
from tests.support.kube import condition, name_of
from tests.support.manifests import sleeping_cluster
from tests.support.ray import head_pod
from tests.support.serving import assert_replays
from tests.support.waiting import consistently, eventually


def test_a_cluster_is_created_scaled_and_repaired(kube, rayledger):
    ledger = rayledger()
    kube.apply(sleeping_cluster(workers=2))
    await_ready(kube, 2)
    status, head = cluster(kube)["status"], head_pod(kube)
    assert status["state"] == "ready"
    assert status["head"] == {
        "podName": name_of(head),
        "podIP": head["status"]["podIP"],
        "serviceName": "ray-head-svc",
        "serviceIP": head["status"]["podIP"],
    }
    assert status["endpoints"]["dashboard"] == "8265"
    assert (status["desiredWorkerReplicas"], status["maxWorkerReplicas"], status["desiredCPU"]) == (2, 10, "300m")
    true = {each["type"] for each in status["conditions"] if each["status"] == "True"}
    assert true == {"HeadPodReady", "RayClusterProvisioned", "Ready"}

    first = workers(kube)
    change(kube, f"{GROUP}/replicas", 3)
    await_ready(kube, 3)
    change(kube, f"{GROUP}/replicas", 2)
    await_ready(kube, 2)
    assert workers(kube) == first, "the newest goes first"

    doomed = min(first)
    change(kube, f"{GROUP}/scaleStrategy", {"workersToDelete": [doomed, name_of(head)]})
    eventually(lambda: doomed not in workers(kube) and len(workers(kube)) == 2)
    assert name_of(head_pod(kube)) == name_of(head), "workersToDelete reaches only the group's own pods"

    failed = max(first)
    fail(kube, failed)
    fail(kube, head)
    kube.delete("service", "ray-head-svc")
    eventually(lambda: name_of(head_pod(kube)) != name_of(head) and failed not in workers(kube))
    await_ready(kube, 2)
    assert kube.get("service", "ray-head-svc")
    reasons = {event["reason"] for event in kube.events("ray")}
    assert {"CreatedService", "CreatedHeadPod", "CreatedWorkerPod", "DeletedHeadPod", "DeletedWorkerPod"} <= reasons

    kube.delete("raycluster", "ray")
    eventually(lambda: not kube.list("pod") and not kube.list("service") and not kube.list("secret"))
    assert_replays(ledger)


def test_an_invalid_edit_is_reported_and_the_last_valid_spec_is_still_kept(kube, rayledger):
    ledger = rayledger()
    kube.apply(sleeping_cluster(workers=1))
    await_ready(kube, 1)

    change(kube, "/spec/headGroupSpec/template/spec/containers", [])
    stalled = eventually(lambda: condition(cluster(kube), "Stalled"))
    assert stalled["reason"] == "InvalidRayClusterSpec"
    assert stalled["message"].startswith("spec.headGroupSpec.template.spec.containers")
    assert kube.events("ray", "InvalidRayClusterSpec")

    ledger.stop()
    old = {name_of(pod) for pod in kube.pods()}
    kube.delete("pod", grace=0)
    ledger.start()
    eventually(lambda: len({name_of(pod) for pod in kube.pods(ready=True)} - old) == 2)

    kube.apply(sleeping_cluster(workers=1))
    eventually(lambda: not condition(cluster(kube), "Stalled"))
    assert_replays(ledger)


def test_what_is_not_supported_is_reported_and_harms_no_other(kube, rayledger):
    rayledger()
    exposed = sleeping_cluster("exposed")
    exposed["spec"]["headGroupSpec"]["headService"] = {"spec": {"externalIPs": ["192.0.2.1"]}}
    foreign = sleeping_cluster("foreign")
    foreign["spec"]["managedBy"] = "kueue.x-k8s.io/multikueue"
    kube.apply(exposed, foreign, sleeping_cluster())
    await_ready(kube, 0)
    stalled = condition(cluster(kube, "exposed"), "Stalled")
    assert stalled["reason"] == "UnsupportedField"
    assert "spec.externalIPs" in stalled["message"]
    assert "status" not in cluster(kube, "foreign")
    assert len(kube.pods()) == 1


def test_while_nats_is_down_nothing_is_written_and_a_wipe_loses_no_workload(kube, nats_server, split_rayledger):
    ledger = split_rayledger()
    kube.apply(sleeping_cluster(workers=1))
    await_ready(kube, 1)
    before = {name_of(pod) for pod in kube.pods()}

    nats_server.kill()
    change(kube, f"{GROUP}/replicas", 2)
    consistently(lambda: len(workers(kube)) == 1, 4)
    nats_server.start()
    await_ready(kube, 2)

    nats_server.wipe()
    change(kube, f"{GROUP}/replicas", 3)
    await_ready(kube, 3)
    assert before < {name_of(pod) for pod in kube.pods()}

    def gaps():
        return [each["text"] for each in ledger.json("timeline", "raycluster/ray") if each["kind"] == "gap"]

    eventually(lambda: any("NATS could not be reached" in gap for gap in gaps()) and len(gaps()) >= 2, 20, interval=1)
    assert_replays(ledger)
    ledger.cli("verify")
