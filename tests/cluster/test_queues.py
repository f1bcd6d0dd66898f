"""Batch schedulers and Kueue on the real API server, with their PodGroups' real CRDs. The test plays the scheduler."""

from datetime import UTC, datetime

import pytest

from rayledger_core.ray.kinds import PLUGINS_POD_GROUP, VOLCANO_POD_GROUP, kind_of
from rayledger_core.state.revisions import Revisions
from tests.support.add_on_crds import install_crds
from tests.support.clusters import GROUP, await_ready, change, cluster, workers
from tests.support.kube import Kube, condition, name_of
from tests.support.kuberay import KubeRay
from tests.support.kueue import NO_QUOTA, PREFIX, WORKLOAD_CRD, StandInKueue, queued
from tests.support.manifests import app_code, ray_service, sleeping_cluster
from tests.support.serving import PATIENCE, assert_replays
from tests.support.waiting import eventually

BY_NAME, BY_SYSTEM = {"kubernetes.io/hostname": "node"}, {"kubernetes.io/os": "linux"}
NOT_READY = "pod group is not ready, 3 Pending, 3 minAvailable; Pending: 3 Unschedulable"


class AsKueue:
    """Writes under Kueue's field manager."""

    def __init__(self, kube):
        self._kube, self.get = kube, kube.get

    def create(self, obj):
        self._kube.request("POST", self._kube.path(kind_of(obj)), obj, fieldManager="kueue")

    def patch(self, kind, name, patch):
        headers = {"Content-Type": "application/merge-patch+json"}
        self._kube.request("PATCH", self._kube.path(kind, name), patch, headers=headers, fieldManager="kueue")


@pytest.fixture
def enqueue(kube):
    crd = Kube("default").apply(WORKLOAD_CRD)
    eventually(lambda: condition(kube.get(crd["kind"], name_of(crd)), "Established")["status"] == "True")

    def submit(manifest, **options):
        kube.apply(queued(manifest, **options))
        kueue = StandInKueue(AsKueue(kube), manifest["kind"], name_of(manifest), lambda: datetime.now(UTC))
        eventually(lambda: kueue.obj["status"] and not kueue.is_active)
        kueue.enqueue()
        return kueue

    return submit


def bind(kube, *pods):
    for pod in pods:
        binding = {"metadata": {"name": name_of(pod)}, "target": {"kind": "Node", "name": "node"}}
        kube.request(
            "POST", kube.path("pod", name_of(pod), "binding"), {"apiVersion": "v1", "kind": "Binding"} | binding
        )


def all_pods(kube, count):
    return eventually(lambda: len(pods := kube.list("pod")) == count and [pods])[0]


def resize(kube, size, name="ray"):
    patch = [{"op": "add", "path": f"{GROUP}/{key}", "value": size} for key in ("replicas", "maxReplicas")]
    kube.patch("raycluster", name, patch)


def sleeping_job(**spec):
    fields = {
        "entrypoint": "true",
        "shutdownAfterJobFinishes": True,
        "rayClusterSpec": sleeping_cluster(workers=1)["spec"],
    }
    return {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "ray"}, "spec": fields | spec}


def revision_numbers(service):
    record = Revisions.model_validate_json(service["metadata"]["annotations"]["rayledger.io/revisions"])
    return [each.number for each in record.items]


@pytest.mark.full
def test_a_volcano_gang_waits_runs_grows_and_is_suspended(kube, rayledger):
    install_crds("volcano")
    ledger = rayledger("--batch-scheduler", "volcano")
    manifest = sleeping_cluster(workers=2)
    manifest["metadata"]["labels"] = {"volcano.sh/queue-name": "research", "volcano.sh/network-topology-mode": "soft"}
    kube.apply(manifest)
    pods = all_pods(kube, 3)
    group = kube.get(VOLCANO_POD_GROUP, "ray-ray-pg")
    assert all(int(group["metadata"]["resourceVersion"]) < int(pod["metadata"]["resourceVersion"]) for pod in pods)
    assert (group["spec"]["minMember"], group["spec"]["queue"]) == (3, "research")

    said = {"type": "Unschedulable", "status": "True", "reason": "NotEnoughResources", "message": NOT_READY}
    kube.patch(VOLCANO_POD_GROUP, "ray-ray-pg", {"status": {"phase": "Pending", "conditions": [said]}})
    text = eventually(
        lambda: "minAvailable" in (found := ledger.cli("why", "raycluster/ray", exit_code=None)) and found
    )
    assert "has not looked" not in text
    assert "Volcano's queue research" in " ".join(text.split())
    bind(kube, *pods)
    kube.patch(VOLCANO_POD_GROUP, "ray-ray-pg", {"status": {"phase": "Running"}})
    await_ready(kube, 2)

    resize(kube, 3)
    all_pods(kube, 4)
    group = kube.get(VOLCANO_POD_GROUP, "ray-ray-pg")
    assert (group["spec"]["minMember"], group["status"]["phase"]) == (4, "Running")
    change(kube, "/spec/suspend", True)
    eventually(lambda: kube.get(VOLCANO_POD_GROUP, "ray-ray-pg")["spec"]["minMember"] == 0)
    assert not kube.list("pod")
    assert_replays(ledger)


@pytest.mark.full
def test_a_jobs_pod_group_is_emptied_while_it_is_suspended(kube, rayledger):
    install_crds("volcano")
    ledger = rayledger("--batch-scheduler", "volcano")
    kube.apply(sleeping_job())
    for suspend, members in ((False, 2), (True, 0), (False, 2)):
        kube.patch("rayjob", "ray", {"spec": {"suspend": suspend}})
        all_pods(kube, members)
        eventually(
            lambda members=members: [each["spec"]["minMember"] for each in kube.list(VOLCANO_POD_GROUP)] == [members]
        )
    assert_replays(ledger)


@pytest.mark.full
def test_a_new_setting_restarts_nothing_and_applies_after_a_suspension(kube, rayledger):
    install_crds("scheduler-plugins")
    before = rayledger()
    manifest = sleeping_cluster(workers=1)
    manifest["metadata"]["labels"] = {"ray.io/gang-scheduling-enabled": "true"}
    manifest["spec"]["upgradeStrategy"] = {"type": "Recreate"}
    kube.apply(manifest)
    await_ready(kube, 1)
    assert "one by one" in condition(cluster(kube), "BatchSchedulerMismatch")["message"]
    running = set(map(name_of, kube.list("pod")))
    before.stop()

    rayledger("--batch-scheduler", "scheduler-plugins")
    eventually(lambda: "starts anew" in condition(cluster(kube), "BatchSchedulerMismatch")["message"])
    assert set(map(name_of, kube.list("pod"))) == running
    [lost] = workers(kube)
    kube.delete("pod", lost, grace=0)
    await_ready(kube, 1)
    change(kube, "/spec/suspend", True)
    eventually(lambda: cluster(kube)["status"]["state"] == "suspended")
    change(kube, "/spec/suspend", False)
    assert {pod["spec"]["schedulerName"] for pod in all_pods(kube, 2)} == {"scheduler-plugins-scheduler"}
    assert kube.get(PLUGINS_POD_GROUP, "ray")["spec"]["minMember"] == 2


@pytest.mark.full
@pytest.mark.parametrize(
    ("scheduler", "kind"), [("volcano", VOLCANO_POD_GROUP), ("scheduler-plugins", PLUGINS_POD_GROUP)]
)
def test_kuberays_gang_is_kept_even_without_the_setting_and_handed_back(
    kube, rayledger, supervise, tmp_path, scheduler, kind
):
    install_crds(scheduler)
    kuberay = supervise(KubeRay(tmp_path, kube.namespace, f"--batch-scheduler={scheduler}"))
    manifest = sleeping_cluster(workers=1)
    manifest["metadata"]["labels"] = {"ray.io/gang-scheduling-enabled": "true"}
    kube.apply(manifest)
    theirs, [group] = all_pods(kube, 2), kube.list(kind)
    bind(kube, *theirs)
    eventually(lambda: cluster(kube)["status"]["state"] == "ready")
    assert kuberay.stop() == 0

    ledger = rayledger()
    eventually(lambda: f"set it to {scheduler}" in condition(cluster(kube), "BatchSchedulerMismatch")["message"])
    resize(kube, 2)
    [ours] = (pod for pod in all_pods(kube, 3) if name_of(pod) not in map(name_of, theirs))
    assert ours["spec"]["schedulerName"] == theirs[0]["spec"]["schedulerName"]
    [grown] = kube.list(kind)
    assert (grown["metadata"]["uid"], grown["spec"]["minMember"]) == (group["metadata"]["uid"], 3)
    assert ledger.stop() == 0

    kuberay.start()
    bind(kube, ours)
    eventually(lambda: cluster(kube)["status"]["readyWorkerReplicas"] == 2)
    assert set(map(name_of, kube.list("pod"))) == set(map(name_of, (*theirs, ours)))


@pytest.mark.full
@pytest.mark.timeout(600)
def test_kueues_contract_for_every_kind(kube, enqueue, rayledger):
    ledger, service = rayledger(), ray_service()
    service["spec"]["rayClusterConfig"] = sleeping_cluster(workers=1)["spec"]
    manifests = (sleeping_cluster(workers=1), sleeping_job(), service)
    for each in manifests:
        kube.apply(each | {"metadata": {"name": "remote"}, "spec": each["spec"] | {"managedBy": f"{PREFIX}multikueue"}})
    for each in manifests:
        kueue = enqueue(each)
        await_explanation(ledger, each["kind"])
        assert not kube.list("pod")
        for selector in (BY_NAME, BY_SYSTEM):
            admit_and_evict(kube, kueue, selector)
        assert each["kind"] != "RayService" or revision_numbers(kueue.obj) == [1]
        assert each["kind"] != "RayJob" or not kueue.obj["status"].get("failed")
        remote = kube.get(each["kind"], "remote")
        assert (remote.get("status"), remote["metadata"].get("finalizers")) == (None, None)
    grow_an_elastic_cluster(kube, ledger, enqueue(sleeping_cluster("elastic", workers=1), elastic=True))
    assert "Queue" not in ledger.cli("incidents", exit_code=None)
    assert_replays(ledger)


def await_explanation(ledger, kind, name="ray"):
    eventually(lambda: NO_QUOTA in " ".join(ledger.cli("why", f"{kind.lower()}/{name}", exit_code=None).split()))


def admit_and_evict(kube, kueue, selector):
    kueue.admit(selector)
    pods = all_pods(kube, 2)
    assert {pod["metadata"]["labels"][f"{PREFIX}podset"] for pod in pods} == {"head", "small"}
    for pod in pods:
        assert pod["spec"]["nodeSelector"] == selector
        assert {"key": "gpu", "operator": "Exists"} in pod["spec"]["tolerations"]
        assert f"{PREFIX}workload" in pod["metadata"]["annotations"]
    # A service whose pods only sleep is never ready.
    eventually(lambda: kueue.obj["kind"] == "RayService" or kueue.pods_ready)
    kueue.evict()
    eventually(lambda: not (kueue.is_active or kube.list("pod")))
    kueue.keep_waiting()


def grow_an_elastic_cluster(kube, ledger, kueue):
    kueue.admit(BY_NAME)
    for pod in all_pods(kube, 2):
        kueue.ungate(pod)
    eventually(lambda: kueue.pods_ready)
    resize(kube, 2, "elastic")
    kueue.keep_waiting()
    [new] = (pod for pod in all_pods(kube, 3) if pod["spec"].get("schedulingGates"))
    await_explanation(ledger, "RayCluster", "elastic")
    assert kueue.pods_ready
    kueue.ungate(new)
    eventually(lambda: len(kube.pods(ready=True)) == 3)


@pytest.mark.full
def test_a_real_service_serves_again_after_an_eviction(kube, enqueue, rayledger, ray_image):
    ray_image("2.61.0")
    ledger = rayledger()
    kube.apply(app_code("hello"))
    kueue = enqueue(ray_service())
    kueue.admit(BY_NAME)
    eventually(lambda: kueue.pods_ready, PATIENCE)
    kueue.evict()
    eventually(lambda: not kueue.is_active)
    kueue.keep_waiting()
    eventually(lambda: "StuckInQueue" in ledger.cli("incidents", exit_code=None))
    await_explanation(ledger, "RayService")
    kueue.admit(BY_SYSTEM)
    eventually(lambda: kube.http("service/ray-serve-svc", 8000, "/hello").text == "hello", PATIENCE)
    assert revision_numbers(kueue.obj) == [1]
    assert_replays(ledger)
