"""What holds rayledger back: pauses, the delete cap, disruption budgets and rolling updates."""

import pytest

from tests.support.clusters import GROUP, annotate, await_ready, change, cluster, workers
from tests.support.kube import ApiError, condition, name_of
from tests.support.manifests import sleeping_cluster
from tests.support.ray import head_pod, worker_pods
from tests.support.serving import assert_replays
from tests.support.waiting import consistently, eventually


def test_an_annotation_pauses_an_object_or_a_namespace(kube, rayledger):
    ledger = rayledger()
    kube.apply(sleeping_cluster())
    await_ready(kube, 0)
    for replicas, target in enumerate([("raycluster", "ray"), ("namespace", kube.namespace)], start=1):
        annotate(kube, *target, paused="true")
        eventually(lambda: condition(cluster(kube), "Reconciling")["reason"] == "Paused")
        change(kube, f"{GROUP}/replicas", replicas)
        consistently(lambda replicas=replicas: len(workers(kube)) < replicas, 2)
        annotate(kube, *target, paused=None)
        await_ready(kube, replicas)
    assert_replays(ledger)


def test_deletes_stop_at_the_cap(kube, rayledger):
    rayledger("--max-deletes-per-minute", "2")
    kube.apply(sleeping_cluster(workers=4))
    await_ready(kube, 4)
    change(kube, f"{GROUP}/replicas", 0)
    eventually(lambda: condition(cluster(kube), "Reconciling")["reason"] == "DeleteCapReached")
    consistently(lambda: len(workers(kube)) == 2, 4)


def test_the_budget_lets_one_pod_be_evicted_at_a_time(kube, rayledger):
    rayledger()
    manifest = sleeping_cluster(workers=2)
    manifest["metadata"]["annotations"] = {"rayledger.io/disruption-budget": "1"}
    kube.apply(manifest)
    eventually(lambda: kube.get("poddisruptionbudget", "ray-serving")["status"]["disruptionsAllowed"] == 1)
    annotate(kube, "raycluster", "ray", paused="true")
    eventually(lambda: condition(cluster(kube), "Reconciling")["reason"] == "Paused")

    def evict(pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        kube.request("POST", kube.path("pod", pod, "eviction"), eviction)

    first, second = workers(kube)
    evict(first)
    with pytest.raises(ApiError, match="disruption budget"):
        evict(second)

    annotate(kube, "raycluster", "ray", paused=None, disruption_budget=None)
    eventually(lambda: not kube.list("poddisruptionbudget"))


@pytest.mark.full
def test_workers_are_rolled_one_at_a_time_and_only_on_request(kube, rayledger):
    ledger = rayledger()
    kube.apply(sleeping_cluster(workers=3))
    await_ready(kube, 3)
    old, head = workers(kube), name_of(head_pod(kube))
    change(kube, f"{GROUP}/template/spec/containers/0/env", [{"name": "REVISION", "value": "2"}])
    eventually(lambda: condition(cluster(kube), "PodsOutdated")["status"] == "True")
    assert workers(kube) == old

    annotate(kube, "raycluster", "ray", rolling_update="1")
    fewest = []
    eventually(lambda: fewest.append(len(worker_pods(kube, ready=True))) or not workers(kube) & old, interval=0.1)
    assert min(fewest) == 2
    await_ready(kube, 3)
    assert name_of(head_pod(kube)) == head
    assert not condition(cluster(kube), "PodsOutdated")

    everyone = {name_of(pod) for pod in kube.pods()}
    change(kube, "/spec/upgradeStrategy", {"type": "Recreate"})
    consistently(lambda: {name_of(pod) for pod in kube.pods()} == everyone, 1)
    change(kube, "/spec/headGroupSpec/rayStartParams/num-cpus", "0")
    eventually(lambda: len({name_of(pod) for pod in kube.pods()} - everyone) == 4)
    assert_replays(ledger)
