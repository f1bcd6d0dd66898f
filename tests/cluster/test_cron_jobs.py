"""RayCronJobs on the real cluster. Each test waits for real minutes to pass."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.cluster.test_handover import plan
from tests.support.add_on_crds import install_crds
from tests.support.cron_jobs import ray_cron_job
from tests.support.jobs import RUN, await_status, ray_job, runs
from tests.support.kube import condition, name_of
from tests.support.kuberay import KubeRay
from tests.support.manifests import sleeping_cluster
from tests.support.serving import assert_replays
from tests.support.waiting import consistently, eventually

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

MINUTE = timedelta(minutes=1)
QUEUED = {"entrypoint": "true", "suspend": True, "shutdownAfterJobFinishes": True}
"""A job that gets no pods."""


def queued(**more):
    return ray_cron_job(template=QUEUED | {"rayClusterSpec": sleeping_cluster()["spec"]}, **more)


def started(kube):
    marks = (job["metadata"]["annotations"]["ray.io/cronjob-scheduled-timestamp"] for job in kube.list("rayjob"))
    return sorted(map(datetime.fromisoformat, marks))


def await_recorded(kube, tick):
    def recorded():
        return datetime.fromisoformat(kube.get("raycronjob", "cron")["status"]["lastScheduleTime"]) >= tick

    eventually(lambda: "lastScheduleTime" in kube.get("raycronjob", "cron").get("status", {}) and recorded(), 150)


def first_tick(kube):
    created = datetime.fromisoformat(kube.get("raycronjob", "cron")["metadata"]["creationTimestamp"])
    return created.replace(second=0) + MINUTE


def sleep_until(when):
    time.sleep(max(0, (when - datetime.now(UTC)).total_seconds()))


def test_a_scheduled_job_runs_on_ray_and_why_says_how_it_went(kube, rayledger, ray_image, tmp_path):
    install_crds("kuberay")
    ray_image()
    tmp_path.chmod(0o777)
    operator = rayledger()
    soon = datetime.now(UTC) + timedelta(seconds=65, hours=5, minutes=45)
    template = ray_job(
        "cron", f"{RUN}; echo printed by the run", mode="HTTPMode", folder=tmp_path, shutdownAfterJobFinishes=True
    )["spec"]
    manifest = ray_cron_job(schedule=f"{soon.minute} {soon.hour} * * *", template=template, timeZone="Asia/Kathmandu")
    manifest["metadata"]["labels"] = {"team": "ml"}
    kube.apply(manifest)
    eventually(lambda: "It has not run yet" in operator.cli("why", "raycronjob/cron", exit_code=None))

    [job] = eventually(lambda: kube.list("rayjob", "ray.io/cronjob-name=cron,team=ml"), 90)
    await_status(kube, name_of(job), jobDeploymentStatus="Complete", jobStatus="SUCCEEDED")
    assert runs(tmp_path, "cron") == 1
    eventually(lambda: "which succeeded" in operator.cli("why", "raycronjob/cron", exit_code=None))
    assert f"Its next run is at {started(kube)[0] + timedelta(days=1):%F %T}" in operator.cli("why", "raycronjob/cron")
    assert f"Decided to create rayjob/{name_of(job)}" in operator.cli("timeline", "raycronjob/cron")
    eventually(lambda: "printed by the run" in operator.cli("logs", f"rayjob/{name_of(job)}", exit_code=None))
    assert "Asia/Kathmandu" in operator.cli("show", "raycronjob/cron")
    assert not [each for each in kube.events("cron") if each["type"] == "Warning"]
    assert_replays(operator)
    kube.delete("raycronjob", "cron")
    eventually(lambda: not kube.list("rayjob"), 90)


def test_a_reconciler_killed_across_a_tick_and_a_deleted_job(kube, split_rayledger):
    install_crds("kuberay")
    operator = split_rayledger()
    kube.apply(queued())
    await_recorded(kube, tick := first_tick(kube))

    sleep_until(tick + timedelta(seconds=55))
    operator.reconciler.kill()
    kube.delete("rayjob", name_of(kube.list("rayjob")[0]))
    sleep_until(tick + timedelta(seconds=65))
    assert started(kube) == [tick]
    operator.reconciler.start()
    await_recorded(kube, tick + MINUTE)

    sleep_until(tick + 2 * MINUTE + timedelta(seconds=0.05))
    operator.reconciler.restart()
    await_recorded(kube, tick + 2 * MINUTE)
    consistently(lambda: started(kube) == [tick + MINUTE, tick + 2 * MINUTE], 3)
    assert len(kube.events("cron", "CreatedRayJob")) <= 3
    assert_replays(operator)


def test_a_hand_over_from_kuberay_and_back_across_ticks(kube, rayledger, supervise, tmp_path):
    install_crds("kuberay")
    observer = rayledger(mode="observe")
    kuberay = supervise(KubeRay(tmp_path, kube.namespace, "--feature-gates=RayCronJob=true"))
    kube.apply(queued(timeZone="Europe/Berlin"))
    await_recorded(kube, tick := first_tick(kube))
    eventually(lambda: f"is rayjob/{name_of(kube.list('rayjob')[0])}" in observer.cli("why", "raycronjob/cron"))
    assert observer.json("incidents") == []

    kuberay.stop()
    observer.stop()
    sleep_until(tick + MINUTE)
    assert "create rayjob/cron-" in plan(kube)
    operator = rayledger()
    await_recorded(kube, tick + MINUTE)

    operator.stop()
    kuberay.start()
    await_recorded(kube, tick + 2 * MINUTE)
    assert started(kube) == [tick + n * MINUTE for n in range(3)]
    theirs, ours, _ = sorted(kube.list("rayjob"), key=name_of)
    for field in ("labels", "ownerReferences", "finalizers"):
        assert ours["metadata"][field] == theirs["metadata"][field]
    assert ours["spec"]["entrypoint"] == theirs["spec"]["entrypoint"]


@pytest.mark.exclusive
def test_our_own_crd_keeps_the_next_run_and_why_there_is_none(kube, crds, rayledger):
    crds.use("own")
    rayledger()
    kube.apply(queued(schedule="@yearly"))
    eventually(lambda: "-01-01T00:00:00Z" in kube.kubectl("get", "raycronjob", "-o", "wide"))
    kube.patch("raycronjob", "cron", {"spec": {"timeZone": "Mars/Olympus"}})
    eventually(lambda: "spec.timeZone" in condition(kube.get("raycronjob", "cron"), "Stalled").get("message", ""))
    assert "nextScheduleTime" not in kube.get("raycronjob", "cron")["status"]
