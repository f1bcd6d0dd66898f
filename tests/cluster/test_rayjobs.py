"""RayJobs on real Ray. A job appends a line to a file each time that it runs."""

import pytest

from tests.support.jobs import (
    RUN,
    UNTIL_RELEASED,
    await_status,
    cluster_with,
    job_status,
    ray_job,
    release,
    runs,
    submitter_pods,
)
from tests.support.kube import name_of
from tests.support.ray import dashboard, head_pod, kill_gcs
from tests.support.serving import PATIENCE, assert_replays
from tests.support.waiting import consistently, eventually

# Each part shows where it was read: $(hostname) and $RUN_FILE mean something only on the cluster.
SHELL = """echo "on $(hostname)"; echo 'single $RUN_FILE' && echo "double $RUN_FILE $$" | cut -d' ' -f1,2"""
CANARY = "canary-90817263"


@pytest.fixture
def folder(ray_image, tmp_path):
    ray_image()
    return tmp_path


def ray_says(kube, job_id):
    return dashboard(kube, f"/api/jobs/{job_id}").json()


def assert_in_log(text, log):
    """Ray's own lines fall anywhere among a driver's, so only the lines and their order are compared."""
    wanted = text.splitlines()
    assert [line for line in log.splitlines() if line in wanted] == wanted


def test_jobs_on_a_shared_cluster_end_as_ray_says(kube, folder, rayledger):
    ledger = rayledger()
    secret_env = f"env_vars: {{RUN_FILE: good, API_KEY: {CANARY}}}"
    kube.apply(
        cluster_with(folder),
        ray_job("good", SHELL, runtimeEnvYAML=secret_env),
        ray_job("http", SHELL, mode="HTTPMode"),
        ray_job("bad", "echo the model is missing; exit 3", mode="HTTPMode"),
        ray_job("by-hand", "", mode="InteractiveMode"),
    )
    good = await_status(kube, "good", jobDeploymentStatus="Complete", jobStatus="SUCCEEDED", succeeded=1, failed=0)
    [submitter] = submitter_pods(kube, "good")
    assert_in_log(f"on {name_of(head_pod(kube))}\nsingle $RUN_FILE\ndouble good", kube.logs(submitter))
    assert dashboard(kube, f"/api/jobs/{good['jobId']}/logs").json()["logs"] in kube.logs(submitter)
    http = await_status(kube, "http", jobDeploymentStatus="Complete", jobStatus="SUCCEEDED")
    assert [ray_says(kube, each["jobId"])["entrypoint"] for each in (good, http)] == [SHELL, SHELL]

    bad = await_status(kube, "bad", jobDeploymentStatus="Failed", jobStatus="FAILED", reason="AppFailed", failed=1)
    assert "the model is missing" in bad["message"]

    await_status(kube, "by-hand", jobDeploymentStatus="Waiting")
    assert dashboard(kube, "/api/jobs/", "POST", {"entrypoint": SHELL, "submission_id": "mine"}).status == 200
    kube.patch("rayjob", "by-hand", {"spec": {"jobId": "mine"}})
    await_status(kube, "by-hand", jobDeploymentStatus="Complete", jobId="mine")

    kube.apply(ray_job("late", UNTIL_RELEASED, mode="HTTPMode", activeDeadlineSeconds=8))
    kube.apply(ray_job("unwanted", UNTIL_RELEASED, mode="HTTPMode"))
    unwanted = await_status(kube, "unwanted", jobStatus="RUNNING")
    kube.delete("rayjob", "unwanted")
    eventually(lambda: not kube.find("rayjob", "unwanted"), 20)
    eventually(lambda: ray_says(kube, unwanted["jobId"])["status"] == "STOPPED")
    await_status(kube, "late", jobDeploymentStatus="Failed", reason="DeadlineExceeded", jobStatus="STOPPED")

    stream = b"".join(file.read_bytes() for file in (ledger.data_dir / "nats").rglob("*.blk"))
    assert CANARY.encode() not in stream
    assert_replays(ledger)


@pytest.mark.full
def test_ray_is_the_authority_whatever_happens_around_a_job(kube, folder, rayledger):
    ledger = rayledger()
    job = ray_job("long", f"{RUN}; echo started; {UNTIL_RELEASED}; echo ended", submitterConfig={"backoffLimit": 1})
    kube.apply(cluster_with(folder), job, ray_job("short", f"{RUN}; {UNTIL_RELEASED}", mode="HTTPMode"))
    await_status(kube, "long", jobStatus="RUNNING")
    await_status(kube, "short", jobStatus="RUNNING")

    # The second submitter takes up the log, and its loss uses up the Job's retries.
    for _ in range(2):
        [submitter] = eventually(lambda: [pod for pod in kube.pods("job-name=long") if "started" in kube.logs(pod)])
        kube.delete("pod", name_of(submitter), grace=0)
    eventually(lambda: any(each["type"] == "Failed" for each in kube.get("job", "long")["status"]["conditions"]))
    kube.patch("rayjob", "long", {"spec": {"ttlSecondsAfterFinished": -1}})
    eventually(lambda: kube.events("long", "InvalidRayJobSpec"))
    consistently(lambda: job_status(kube, "long")["jobDeploymentStatus"] == "Running", 3)

    ledger.stop()
    for name in ("long", "short"):
        release(folder, name)
        eventually(lambda name=name: ray_says(kube, job_status(kube, name)["jobId"])["status"] == "SUCCEEDED")
    kube.patch("rayjob", "short", {"spec": {"activeDeadlineSeconds": 1}})
    ledger.start()
    for name in ("long", "short"):
        await_status(kube, name, jobDeploymentStatus="Complete", jobStatus="SUCCEEDED", failed=0)
        assert runs(folder, name) == 1
    assert_replays(ledger)


@pytest.mark.full
def test_a_lost_head_is_a_failed_attempt_and_the_retry_gets_a_new_cluster(kube, folder, rayledger):
    ledger = rayledger()
    kube.apply(ray_job("job", f"{RUN}; {UNTIL_RELEASED}", folder=folder, backoffLimit=1))
    first = await_status(kube, "job", jobStatus="RUNNING")
    eventually(lambda: runs(folder, "job") == 1)
    assert kube.get("service", "job-head-svc")["spec"]["selector"]["ray.io/cluster"] == first["rayClusterName"]

    # The worst moment: with rayledger away, the submitter's next pod meets a head that does not know the job.
    ledger.stop()
    kube.delete("pod", name_of(submitter_pods(kube, "job")[0]), grace=0)
    kill_gcs(kube)
    eventually(
        lambda: any("not submitting it again" in kube.logs(pod) for pod in submitter_pods(kube, "job")), PATIENCE
    )
    assert runs(folder, "job") == 1
    ledger.start()

    second = await_status(kube, "job", jobDeploymentStatus="Running", jobStatus="RUNNING", failed=1)
    assert (
        [name_of(each) for each in kube.list("raycluster")] == [second["rayClusterName"]] != [first["rayClusterName"]]
    )
    eventually(lambda: runs(folder, "job") == 2)
    kube.delete("pod", name_of(head_pod(kube)), grace=0)
    await_status(kube, "job", jobDeploymentStatus="Failed", jobStatus="FAILED", reason="AppFailed", failed=2)
    eventually(lambda: kube.events("job", "ClusterKept"))
    assert runs(folder, "job") == 2
    assert first["rayClusterName"] in ledger.cli("timeline", "rayjob/job")
    assert_replays(ledger)


@pytest.mark.full
def test_http_mode_submits_once_though_reconciler_prober_and_head_are_killed(kube, folder, split_rayledger):
    ledger = split_rayledger()
    kube.apply(ray_job("job", f"{RUN}; {UNTIL_RELEASED}", mode="HTTPMode", folder=folder))
    job_id = await_status(kube, "job", jobDeploymentStatus="Initializing")["jobId"]
    eventually(lambda: dashboard(kube, f"/api/jobs/{job_id}").status == 200, PATIENCE, interval=0.02)
    ledger.prober.kill()
    ledger.reconciler.kill()
    eventually(lambda: runs(folder, "job") == 1)
    # As if they had died between the submission and its record.
    kube.patch("rayjob", "job", {"status": {"jobStatus": None}}, "status")
    kill_gcs(kube)
    eventually(lambda: dashboard(kube, f"/api/jobs/{job_id}").status == 404, PATIENCE)

    ledger.prober.start(wait=False)
    ledger.reconciler.start()
    await_status(kube, "job", jobDeploymentStatus="Failed", reason="AppFailed", failed=1)
    eventually(lambda: kube.events("job", "ClusterKept"))
    assert runs(folder, "job") == 1
    assert_replays(ledger)


@pytest.mark.full
def test_a_sidecar_job_fails_is_retried_and_is_cleaned_up(kube, folder, rayledger):
    ledger = rayledger()
    entrypoint = f"{RUN}; {SHELL}; [ $(wc -l </runs/job) = 2 ]"
    job = ray_job("job", entrypoint, mode="SidecarMode", folder=folder, backoffLimit=2)
    job["spec"] |= {"shutdownAfterJobFinishes": True, "ttlSecondsAfterFinished": 8}
    kube.apply(job)
    await_status(kube, "job", jobDeploymentStatus="Complete", succeeded=1, failed=1)
    assert_in_log("single $RUN_FILE\ndouble job", kube.logs(head_pod(kube), "ray-job-submitter"))
    assert runs(folder, "job") == 2
    eventually(lambda: not kube.list("raycluster"))
    assert_replays(ledger)
