"""GCS storage on a volume. The volumes are folders of the node, from a stand-in provisioner."""

import pytest

from tests.cluster.test_history_collector import with_collector
from tests.support.clusters import await_ready
from tests.support.kube import condition, is_ready, name_of
from tests.support.kuberay import KubeRay
from tests.support.manifests import SLEEPER, ray_cluster, ray_service, sleeping_cluster
from tests.support.ray import head_pod, serve_apps, worker_pods
from tests.support.serving import PATIENCE, assert_replays, deploy, steady_requests
from tests.support.waiting import consistently, eventually

CLAIM = "persistentvolumeclaim"
COUNT = """\
import ray

@ray.remote(num_cpus=0.1, max_restarts=0)
class Counter:
    count = 0

    def next(self):
        self.count += 1
        return self.count

ray.init(namespace="test", log_to_driver=False)
counter = Counter.options(name="counter", lifetime="detached", get_if_exists=True).remote()
print("count", ray.get(counter.next.remote()))
"""


def on_volume(manifest, **storage):
    spec = manifest["spec"].get("rayClusterConfig", manifest["spec"])
    spec["gcsFaultToleranceOptions"] = {"backend": "rocksdb", "storage": storage}
    return manifest


def owners(kube):
    return [each["name"] for each in kube.get(CLAIM, "ray-gcs-pvc")["metadata"].get("ownerReferences", [])]


def incidents(ledger):
    return {each["id"]: each["summary"] for each in ledger.json("incidents", exit_code=None)}


@pytest.mark.full
def test_a_missing_storage_class_is_named_and_the_advice_mends_it(kube, rayledger, provisioner):
    provisioner()
    ledger = rayledger()
    kube.apply(on_volume(sleeping_cluster(), storageClassName="nope"))
    [summary] = eventually(lambda: incidents(ledger), PATIENCE, interval=5).values()
    assert "names the storage class nope, which does not exist" in summary
    assert "delete the claim, which is empty, and the head" in ledger.cli("why", "raycluster/ray", exit_code=None)
    kube.apply(on_volume(sleeping_cluster(), storageClassName=""))
    kube.delete(CLAIM, "ray-gcs-pvc")
    kube.delete("pod", name_of(head_pod(kube)))
    eventually(lambda: is_ready(head_pod(kube)), PATIENCE)


def test_a_retained_claim_outlives_its_cluster_and_takes_one_head_at_a_time(kube, rayledger, provisioner):
    provisioner()
    ledger = rayledger()
    kube.apply(on_volume(sleeping_cluster(), deletionPolicy="Retain"))
    await_ready(kube, 0)
    assert owners(kube) == []
    kube.exec(head_pod(kube), "sh", "-c", "echo state >/data/gcs/kept")

    kube.delete("raycluster", "ray")
    kube.apply(on_volume(sleeping_cluster()), on_volume(sleeping_cluster("second"), claimName="ray-gcs-pvc"))
    eventually(lambda: condition(kube.get("raycluster", "second"), "Stalled")["reason"] == "GcsStoreInUse")
    await_ready(kube, 0)
    assert kube.exec(head_pod(kube), "cat", "/data/gcs/kept") == "state\n"
    assert "stays retained" in kube.events("ray", "ReusedPVC")[0]["message"]
    assert owners(kube) == []

    kube.delete("raycluster", "second")
    kube.apply(on_volume(sleeping_cluster(), deletionPolicy="DeleteWithCluster"))
    eventually(lambda: owners(kube) == ["ray"])
    kube.delete("raycluster", "ray")
    eventually(lambda: not kube.list(CLAIM))
    assert_replays(ledger)


@pytest.mark.full
def test_an_actor_and_an_app_outlive_the_head(kube, ray_image, rayledger, provisioner):
    ray_image()
    provisioner()
    ledger = rayledger()
    service = on_volume(ray_service(workers=1))
    service["spec"]["rayClusterConfig"]["headGroupSpec"]["rayStartParams"]["num-cpus"] = "0"
    service["spec"]["excludeHeadPodFromServeSvc"] = True
    deploy(kube, service)
    head, [worker] = name_of(head_pod(kube)), worker_pods(kube)
    sent_at = serve_apps(kube)["hello"]["last_deployed_time_s"]
    assert "count 1" in kube.exec(head, "python", "-c", COUNT)
    before = incidents(ledger)

    with steady_requests(kube) as (answers, failures):
        kube.delete("pod", head)
        eventually(lambda: name_of(head_pod(kube)) != head)
        eventually(lambda: serve_apps(kube)["hello"]["status"] == "RUNNING", PATIENCE, interval=1)
        eventually(lambda: condition(kube.get("rayservice", "ray"), "AppsRunning")["status"] == "True")
        consistently(lambda: serve_apps(kube)["hello"]["last_deployed_time_s"] == sent_at, 6, interval=1)
    assert "count 2" in kube.exec(head_pod(kube), "python", "-c", COUNT)
    assert not failures
    assert len(answers) > 50
    assert kube.get("pod", name_of(worker))["status"]["containerStatuses"][0]["restartCount"] == 0
    assert len(kube.events("ray", "UpdatedServeApplications")) == 1
    new = [summary for key, summary in incidents(ledger).items() if key not in before]
    assert new == [f"Head {head} was deleted while it held the cluster's GCS."]

    kube.delete("rayservice", "ray")
    eventually(lambda: not kube.list("raycluster") and not kube.list(CLAIM), PATIENCE)
    assert not kube.list("job")
    assert_replays(ledger)


@pytest.mark.full
def test_a_cluster_with_a_volume_and_a_collector_passes_between_the_operators(
    kube, rayledger, provisioner, supervise, tmp_path
):
    def state():
        restarts = [each["restartCount"] for pod in kube.pods() for each in pod["status"]["containerStatuses"]]
        return [each["metadata"]["uid"] for each in (*kube.pods(), *kube.list(CLAIM))], restarts, owners(kube)

    provisioner()
    gates = "--feature-gates=GCSFaultToleranceEmbeddedStorage=true,RayClusterHistoryServer=true"
    kuberay = supervise(KubeRay(tmp_path, kube.namespace, gates))
    cluster = with_collector(on_volume(sleeping_cluster(workers=1), subPath="ray"), SLEEPER)
    cluster["spec"]["upgradeStrategy"] = {"type": "Recreate"}
    kube.apply(cluster)
    eventually(lambda: len(kube.pods(ready=True)) == 2, PATIENCE)
    before = state()

    kuberay.stop()
    ledger = rayledger()
    eventually(lambda: all("rayledger.io/template" in pod["metadata"]["annotations"] for pod in kube.pods()))
    await_ready(kube, 1)
    consistently(lambda: state() == before, 5, interval=1)
    on_volume(cluster, subPath="ray", deletionPolicy="Retain")
    kube.apply(cluster)
    eventually(lambda: owners(kube) == [])

    ledger.stop()
    kuberay.start().wait_leading()
    consistently(lambda: state() == (*before[:2], []), 8, interval=1)


@pytest.mark.full
def test_a_new_cluster_resumes_from_a_retained_claim(kube, ray_image, rayledger, provisioner):
    def in_gcs(expression):
        eventually(lambda: is_ready(head_pod(kube)), PATIENCE)
        script = f"import ray; gcs = ray._raylet.GcsClient(address='127.0.0.1:6379'); print(gcs.{expression})"
        return kube.exec(head_pod(kube), "sh", "-c", 'RAY_AUTH_MODE=token python -c "$0"', script)

    ray_image()
    provisioner()
    rayledger()
    kube.apply(on_volume(ray_cluster(), deletionPolicy="Retain"))
    in_gcs("internal_kv_put(b'key', b'kept', True)")
    kube.delete("raycluster", "ray")
    eventually(lambda: not kube.pods())
    kube.apply(on_volume(ray_cluster()))
    assert "kept" in in_gcs("internal_kv_get(b'key')")
