"""Jobs that go wrong, under rayledger and under KubeRay."""

import pytest

from tests.support.jobs import RUN, UNTIL_RELEASED, await_status, cluster_with, ray_job, runs
from tests.support.kube import name_of
from tests.support.ray import head_pod, kill_gcs
from tests.support.waiting import eventually


@pytest.mark.full
def test_failed_jobs(kube, ray_image, scene, operator, tmp_path):
    ray_image()
    scene = scene(operator)
    own = ray_job("lost", f"{RUN}; {UNTIL_RELEASED}", mode="HTTPMode", folder=tmp_path)
    own["spec"]["rayClusterSpec"] = cluster_with(tmp_path)["spec"] | {"authOptions": {"mode": "token"}}
    kube.apply(own)
    cluster = await_status(kube, "lost", jobStatus="RUNNING")["rayClusterName"]
    beside = {"clusterSelector": {"ray.io/cluster": cluster}}

    kube.apply(ray_job("buggy", "python -c 'import no_such_module'", mode="HTTPMode", **beside))
    kube.apply(ray_job("slow", UNTIL_RELEASED, mode="HTTPMode", activeDeadlineSeconds=12, **beside))
    scene.expect("buggy", "JobFailed", "No module named", blame="user", severity="warning")
    scene.expect("slow", "JobFailed", "deadline", blame="unknown")

    if operator == "kuberay":
        kube.apply(ray_job("split", "echo one; echo two", **beside))
        kube.apply(ray_job("misread", "sleep 600", submitterConfig={"backoffLimit": 0}, **beside))
        await_status(kube, "misread", jobStatus="RUNNING")
        kube.delete("pod", name_of(kube.pods("job-name=misread")[0]), grace=0)
        scene.expect("misread", "SubmitterMisread", "RUNNING")
        scene.expect("split", "EntrypointMangled", "echo two")

    kill_gcs(kube, head=head_pod(kube))
    if operator == "kuberay":
        scene.expect("lost", "HeadStateLost", "a second time", timeout=180)
        eventually(lambda: runs(tmp_path, "lost") == 2)
    else:
        scene.expect("lost", "JobFailed", "exited with code 1", blame="platform")
        eventually(lambda: kube.events("lost", "ClusterKept"))
        kube.delete("raycluster", cluster)
        eventually(lambda: not kube.list("raycluster") and not kube.list("pod"))
        assert "lost its head" in scene.ledger.cli("why", "rayjob/lost", exit_code=None)
        assert "Head died" in scene.ledger.cli("timeline", "rayjob/lost")
    assert all(each.severity != "critical" for each in scene.incidents())
    scene.conclude()
