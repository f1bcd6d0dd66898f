"""What happens to a RayJob around its run: validation, suspension, deadlines and clean-up. Its pods only sleep."""

from tests.support.jobs import await_status, job_status
from tests.support.kube import name_of
from tests.support.manifests import sleeping_cluster
from tests.support.serving import assert_replays
from tests.support.waiting import eventually


def job(name, **spec):
    spec = {"entrypoint": "true", "rayClusterSpec": sleeping_cluster(workers=1)["spec"]} | spec
    return {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": name}, "spec": spec}


def rule(policy, ttl, **condition):
    return {"policy": policy, "condition": condition | {"ttlSeconds": ttl}}


def test_an_invalid_job_starts_once_corrected_and_can_be_suspended(kube, rayledger):
    ledger = rayledger()
    kube.apply(job("job", suspend=True))
    assert "spec.suspend" in await_status(kube, "job", jobDeploymentStatus="ValidationFailed")["message"]
    kube.patch("rayjob", "job", {"spec": {"shutdownAfterJobFinishes": True}})
    await_status(kube, "job", jobDeploymentStatus="Suspended")
    assert not kube.events("job", "CreatedRayCluster")

    kube.patch("rayjob", "job", {"spec": {"suspend": False}})
    eventually(lambda: len(kube.pods()) == 2)
    kube.patch("rayjob", "job", {"spec": {"suspend": True}})
    assert "rayClusterName" not in await_status(kube, "job", jobDeploymentStatus="Suspended", failed=0)
    assert not kube.list("raycluster")
    kube.delete("rayjob", "job")
    eventually(lambda: not kube.list("rayjob"), 10)
    assert_replays(ledger)


def test_deadlines_say_why_and_deletion_rules_run_in_turn_or_warn(kube, rayledger):
    ledger = rayledger()
    ttls = {"DeleteWorkers": 0, "DeleteCluster": 6, "DeleteSelf": 9}
    rules = [rule(policy, ttl, jobDeploymentStatus="Failed") for policy, ttl in ttls.items()]
    no_image = job(
        "leaky",
        activeDeadlineSeconds=20,  # A busy kubelet takes some seconds to report a missing image.
        deletionStrategy={"deletionRules": [rule("DeleteCluster", 0, jobStatus="FAILED")]},
    )
    no_image["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"][0] |= {
        "image": "local/none:1",
        "imagePullPolicy": "Never",
    }
    kube.apply(
        job("tidy", preRunningDeadlineSeconds=3, backoffLimit=1, deletionStrategy={"deletionRules": rules}), no_image
    )

    cluster = await_status(kube, "tidy", jobDeploymentStatus="Failed", reason="PreRunningDeadlineExceeded", failed=2)[
        "rayClusterName"
    ]
    eventually(lambda: kube.get("raycluster", cluster)["spec"]["workerGroupSpecs"][0]["suspend"])
    eventually(lambda: not kube.find("raycluster", cluster) and kube.find("rayjob", "tidy"))
    eventually(lambda: not kube.find("rayjob", "tidy"))

    assert "local/none:1" in await_status(kube, "leaky", reason="DeadlineExceeded")["message"]
    [warning] = eventually(lambda: kube.events("leaky", "ClusterKept"))
    assert warning["type"] == "Warning"
    assert [name_of(each) for each in kube.list("raycluster")] == [job_status(kube, "leaky")["rayClusterName"]]
    assert_replays(ledger)
