"""Live workloads pass from the real KubeRay to rayledger and back, as docs/handover.md describes."""

import json
import subprocess

import pytest

from tests.support import http
from tests.support.clusters import GROUP, await_ready, change, cluster
from tests.support.jobs import RUN, UNTIL_RELEASED, await_status, job_status, ray_job, release, runs
from tests.support.kube import condition, is_ready, name_of
from tests.support.kuberay import KubeRay
from tests.support.manifests import app_code, ray_cluster, ray_service, sleeping_cluster
from tests.support.programs import RAYLEDGER
from tests.support.ray import serve_apps
from tests.support.serving import PATIENCE, answer, assert_replays, await_serving, cluster_name, steady_requests
from tests.support.waiting import consistently, eventually

pytestmark = pytest.mark.full

# Ray 2.61 does not start without a token, and KubeRay makes one only when asked.
TOKEN = {"authOptions": {"mode": "token"}}
DEMAND = "import ray; from ray.autoscaler.sdk import request_resources; ray.init(); request_resources(num_cpus={})"


def plan(kube, *flags, exit_code=0):
    done = subprocess.run(
        [RAYLEDGER, "plan", "-n", kube.namespace, *flags], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == exit_code, done.stdout + done.stderr
    return done.stdout


def state(kube):
    """What a hand-over must keep."""
    pods = {
        name_of(pod): (pod["metadata"]["uid"], sum(each["restartCount"] for each in pod["status"]["containerStatuses"]))
        for pod in kube.pods()
    }
    services = {name_of(each): (each["metadata"]["uid"], each["spec"]["clusterIP"]) for each in kube.list("service")}
    sizes = {name_of(each): each["spec"]["workerGroupSpecs"][0]["replicas"] for each in kube.list("raycluster")}
    return {
        f"{kind}/{name}": item
        for kind, items in (("pod", pods), ("service", services), ("size", sizes))
        for name, item in items.items()
    }


def assert_keeps(kube, before, seconds=10):
    def same():
        assert state(kube) == before
        return True

    consistently(same, seconds, interval=1)


def head_of(kube, name):
    heads = kube.pods(f"ray.io/cluster={name},ray.io/node-type=head")
    assert len(heads) == 1
    return heads[0]


def autoscale_to(kube, count):
    eventually(lambda: is_ready(head_of(kube, "ray")), PATIENCE)
    kube.exec(head_of(kube, "ray"), "python", "-c", DEMAND.format(count), container="ray-head")
    eventually(lambda: len(kube.pods("ray.io/cluster=ray,ray.io/node-type=worker", ready=True)) == count, PATIENCE)


def replicas(kube):
    [deployment] = serve_apps(kube, head=head_of(kube, cluster_name(kube, service="chat")))["hello"][
        "deployments"
    ].values()
    return [each["replica_id"] for each in deployment["replicas"]]


def workloads(folder):
    service, scaled = ray_service("chat"), ray_cluster()
    job = ray_job("train", f"bash -c '{RUN}; {UNTIL_RELEASED}'", folder=folder)
    scaled["spec"] |= {"enableInTreeAutoscaling": True, "autoscalerOptions": {"version": "v2"}}
    scaled["spec"]["headGroupSpec"]["rayStartParams"]["num-cpus"] = "0"
    for spec in (service["spec"]["rayClusterConfig"], scaled["spec"], job["spec"]["rayClusterSpec"]):
        spec |= TOKEN
    return app_code(), service, scaled, job


def configs_sent_by_kuberay(kube):
    events = [
        each for each in kube.events("chat", "UpdatedServeApplications") if each["reportingInstance"] != "rayledger"
    ]
    return len(events)


@pytest.mark.timeout(900)
def test_there_and_back_nothing_restarts_fails_or_runs_twice(kube, ray_image, rayledger, supervise, tmp_path):
    kuberay = supervise(KubeRay(tmp_path, kube.namespace))
    ray_image()
    kube.apply(*workloads(tmp_path))
    autoscale_to(kube, 1)
    eventually(lambda: answer(kube, service="chat"), PATIENCE, interval=1)
    await_status(kube, "train", jobStatus="RUNNING")
    eventually(lambda: runs(tmp_path, "train"))
    before, serving, job_id = state(kube), replicas(kube), job_status(kube, "train")["jobId"]

    with steady_requests(kube, service="chat") as (answers, failures):
        assert "Ready to take over 3 objects: 0 deletions, 0 changes, 0 warnings." in plan(kube)
        assert kuberay.stop() == 0
        ledger = rayledger()
        await_serving(kube, service="chat")
        eventually(lambda: "rayledger.io/attempt" in kube.get("rayjob", "train")["metadata"]["annotations"])
        assert_keeps(kube, before)
        assert replicas(kube) == serving

        # A worker of rayledger's joins a head of KubeRay's, and the autoscaler's write alarms nobody.
        autoscale_to(kube, 2)
        grown = state(kube)
        assert before.items() - grown.items() == {("size/ray", 1)}
        assert ledger.is_ready()
        assert_replays(ledger)

        sent = configs_sent_by_kuberay(kube)
        assert ledger.stop() == 0
        kuberay.start()
        # It sends the config each time that it starts.
        eventually(lambda: configs_sent_by_kuberay(kube) > sent)
        assert_keeps(kube, grown)
        assert replicas(kube) == serving

    assert not failures
    assert len(answers) > 200
    release(tmp_path, "train")
    await_status(kube, "train", jobDeploymentStatus="Complete", jobStatus="SUCCEEDED", jobId=job_id, failed=0)
    assert runs(tmp_path, "train") == 1


def test_kuberay_keeps_a_service_that_rayledger_made(kube, ray_image, rayledger, supervise, tmp_path):
    kuberay, ledger, service = KubeRay(tmp_path, kube.namespace), rayledger(), ray_service("chat")
    ray_image()
    service["spec"]["rayClusterConfig"] |= TOKEN
    kube.apply(app_code(), service)
    await_serving(kube, service="chat")
    before, serving = state(kube), replicas(kube)

    with steady_requests(kube, service="chat") as (answers, failures):
        assert ledger.stop() == 0
        supervise(kuberay)
        eventually(lambda: configs_sent_by_kuberay(kube))
        assert_keeps(kube, before)

    assert not failures
    assert answers
    assert replicas(kube) == serving
    assert (
        cluster(kube, cluster_name(kube, service="chat"))["metadata"]["annotations"]["ray.io/kuberay-version"]
        != "rayledger"
    )


def test_an_edit_under_rayledger_does_not_make_kuberay_recreate_the_pods(kube, rayledger, supervise, tmp_path):
    kuberay, manifest = supervise(KubeRay(tmp_path, kube.namespace)), sleeping_cluster(workers=1)
    manifest["spec"]["upgradeStrategy"] = {"type": "Recreate"}
    kube.apply(manifest)
    eventually(lambda: len(kube.pods(ready=True)) == 2)
    assert kuberay.stop() == 0
    ledger, old = rayledger(), state(kube)
    await_ready(kube, 1)
    change(kube, f"{GROUP}/template/metadata", {"labels": {"edition": "2"}})
    eventually(lambda: kube.pods("edition=2", ready=True))
    await_ready(kube, 1)
    before = state(kube)
    assert f"pod/{name_of(head_of(kube, 'ray'))}" in old

    assert ledger.stop() == 0
    kuberay.start()
    eventually(
        lambda: cluster(kube)["status"]["conditions"] and condition(cluster(kube), "HeadPodReady")["message"] == ""
    )
    assert_keeps(kube, before, 5)


def test_plan_changes_nothing_and_exits_1_on_what_rayledger_lacks(kube, crds, supervise, tmp_path):
    supervise(kuberay := KubeRay(tmp_path, kube.namespace))
    manifest = sleeping_cluster(workers=1)
    manifest["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]["ports"] = [
        {"name": "dashboard", "containerPort": 8265}
    ]
    kube.apply(manifest)
    eventually(lambda: cluster(kube)["status"]["state"] == "ready")
    assert kuberay.stop() == 0
    change(kube, f"{GROUP}/groupName", "large")

    def versions():
        kinds = ("raycluster", "pod", "service", "secret", "lease")
        return [each["metadata"]["resourceVersion"] for kind in kinds for each in kube.list(kind)]

    before, text = versions(), plan(kube)
    assert "DELETE   delete pod/ray-small-worker-" in text
    assert "+ spec.ports[gcs-server]: 6379" in text
    assert "1 deletion, 2 changes" in text
    assert versions() == before

    kube.patch("raycluster", "ray", {"metadata": {"annotations": {"rayledger.io/rolling-update": "a"}}})
    report = json.loads(plan(kube, "-o", "json", exit_code=1))
    assert (report["ok"], report["counts"]["blocker"]) == (False, 1)
    assert "rayledger.io/rolling-update" in report["objects"][0]["steps"][0]["text"]


@pytest.mark.exclusive
def test_for_all_namespaces_the_lease_passes_there_and_back(kube, rayledger, supervise, tmp_path):
    def holder():
        return kube.get("lease", "ray-operator-leader")["spec"]["holderIdentity"]

    kuberay = supervise(KubeRay(tmp_path, kube.namespace, lease=True))
    kube.apply(sleeping_cluster(workers=1))
    eventually(lambda: len(kube.pods(ready=True)) == 2)
    before, ledger = state(kube), rayledger(namespace=None, wait=False)
    eventually(lambda: f"{holder()} holds" in http.request(f"{ledger.url}/readyz").text)
    assert f"{holder()} holds the Lease" in plan(kube)

    kuberay.stop()
    ledger.wait_ready()
    await_ready(kube, 1)
    kuberay.start()
    assert_keeps(kube, before, 5)
    assert holder().startswith("rayledger-")
    assert ledger.is_ready()

    assert ledger.stop() == 0
    change(kube, f"{GROUP}/replicas", 2)
    eventually(lambda: len(kube.pods(ready=True)) == 3)
    assert before.items() - state(kube).items() == {("size/ray", 1)}
