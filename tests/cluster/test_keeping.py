"""What a take-over, a lost head or a careless edit must not lose. The pods only sleep."""

import pytest

from tests.support.clusters import await_ready
from tests.support.jobs import await_status
from tests.support.kube import condition, name_of
from tests.support.manifests import serve_config, sleeping_cluster
from tests.support.ray import head_pod
from tests.support.serving import PATIENCE
from tests.support.waiting import consistently, eventually

pytestmark = pytest.mark.full

HEAD = "/spec/rayClusterConfig/headGroupSpec/template/spec/containers/0"


def left_by_another_operator(kube, name):
    """A service and its cluster, to which a webhook has added a variable."""
    cluster = sleeping_cluster(f"{name}-a")
    spec = {"serveConfigV2": serve_config("hello"), "rayClusterConfig": sleeping_cluster()["spec"]}
    kube.apply({"apiVersion": "ray.io/v1", "kind": "RayService", "metadata": {"name": name}, "spec": spec})
    owner = {"apiVersion": "ray.io/v1", "kind": "RayService", "name": name, "controller": True}
    cluster["metadata"]["ownerReferences"] = [owner | {"uid": kube.get("rayservice", name)["metadata"]["uid"]}]
    cluster["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "ADDED", "value": "yes"}]
    kube.apply(cluster)
    status = {"observedGeneration": 1, "activeServiceStatus": {"rayClusterName": name_of(cluster)}}
    kube.patch("rayservice", name, {"status": status}, "status")


def clusters(kube, name):
    return [each for each in kube.list("raycluster") if name_of(each).startswith(f"{name}-")]


def test_a_take_over_rolls_out_a_pending_edit_and_not_a_webhooks_change(kube, rayledger):
    for name in ("edited", "untouched"):
        left_by_another_operator(kube, name)
    kube.patch("rayservice", "edited", [{"op": "add", "path": f"{HEAD}/resources/limits/memory", "value": "96Mi"}])
    rayledger()
    eventually(lambda: len(clusters(kube, "edited")) == 2, PATIENCE)
    eventually(lambda: condition(kube.get("rayservice", "edited"), "UpgradeInProgress")["status"] == "True", PATIENCE)
    eventually(lambda: kube.events("untouched", "AdoptedWithDifferences"), PATIENCE)
    consistently(lambda: (len(clusters(kube, "edited")), len(clusters(kube, "untouched"))) == (2, 1), 3)


def test_a_service_and_a_head_that_lose_their_labels_get_them_back(kube, rayledger):
    rayledger()
    kube.apply(sleeping_cluster())
    await_ready(kube, 0)
    for kind, before in (("service", kube.get("service", "ray-head-svc")), ("pod", head_pod(kube))):
        kube.patch(kind, name_of(before), [{"op": "remove", "path": "/metadata/labels"}])

        def repaired(kind=kind, before=before):
            [live] = kube.list(kind)
            return all(live["metadata"].get(field) == before["metadata"][field] for field in ("uid", "labels"))

        eventually(repaired, PATIENCE)


def test_a_cluster_that_is_to_be_kept_outlasts_the_loss_of_its_head(kube, rayledger):
    rayledger()
    spec = {"entrypoint": "true", "submissionMode": "SidecarMode", "shutdownAfterJobFinishes": False}
    spec["rayClusterSpec"] = sleeping_cluster(workers=1)["spec"]
    kube.apply({"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "job"}, "spec": spec})
    cluster = await_status(kube, "job", jobDeploymentStatus="Running")["rayClusterName"]
    [worker] = eventually(lambda: kube.pods("ray.io/node-type=worker"), PATIENCE)
    kube.delete("pod", name_of(head_pod(kube)), grace=0)
    await_status(kube, "job", jobDeploymentStatus="Failed", reason="AppFailed")
    eventually(lambda: kube.events("job", "ClusterKept"), PATIENCE)
    consistently(lambda: kube.find("raycluster", cluster) and kube.find("pod", name_of(worker)), 5)
