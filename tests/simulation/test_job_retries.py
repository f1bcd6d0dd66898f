"""Retries by cause, cluster reuse and the sidecar's restart, through the real services on the stand-ins."""

import json

import pytest

from rayledger_proto.incidents import IncidentChanged
from rayledger_runtime.kube import ApiError
from tests.simulation.manifests import cluster_spec, group, ray_job
from tests.simulation.model.api_server import label, name_of, uid_of
from tests.simulation.model.ray import Job
from tests.simulation.processes import NAMES
from tests.simulation.scenarios.job import RetriedJobScenario
from tests.simulation.test_awkward_cases import job_status, names, pods
from tests.simulation.trial import open_incidents, replay, try_seed

REUSE = {"retry-cluster-strategy": "ReuseRayCluster"}
LOST_PEER = "RuntimeError: Connection closed by peer"


def start(world, limits, annotations=None, *, seconds=1000, **spec):
    job = ray_job(seconds=seconds, **{"rayClusterSpec": cluster_spec(group())} | spec)
    given = {"backoff-limits": limits} | (annotations or {})
    job["metadata"]["annotations"] = {f"rayledger.io/{name}": value for name, value in given.items()}
    world.api.create(job)
    return world.run(20)


def causes(world):
    record = json.loads(world.api.get("RayJob", "job")["metadata"]["annotations"]["rayledger.io/failed-attempts"])
    return [each["cause"] for each in record["latest"]]


def outcome(world):
    return job_status(world)["jobDeploymentStatus"], job_status(world)["failed"]


def driver_raises(world, error):
    ray = world.kubelet.ray_in(pods(world, "head")[0])
    ray.jobs[job_status(world)["jobId"]].cut_short(ray.now, "FAILED", error)


def incidents(world):
    said = (each.event.data for each in world.nats.ledger)
    return [each.incident for each in said if isinstance(each, IncidentChanged)]


def events(world, reason):
    return [each["message"] for each in world.api.all("Event") if each["reason"] == reason]


@pytest.mark.parametrize("mode", ["K8sJobMode", "HTTPMode", "SidecarMode"])
def test_an_evicted_head_is_retried_and_a_syntax_error_is_not(world, mode):
    start(world, "platform=2,user=0", backoffLimit=5, submissionMode=mode)
    world.kubelet.evict(pods(world, "head")[0])
    assert outcome(world.run(40)) == ("Running", 1)
    assert {each.severity for each in incidents(world)} == {"info"}
    driver_raises(world, "SyntaxError: invalid syntax")
    assert (outcome(world.run(30)), causes(world)) == (("Failed", 2), ["platform", "user"])
    first, second = events(world, "AttemptFailed")
    assert first.startswith("Attempt 1 failed (cause: platform; retried, with 1 more left for this cause): it lost")
    assert second.startswith("Attempt 2 failed (cause: user; no retry left for this cause)")
    assert job_status(world)["message"].startswith(f"{second} Ray's error: Job entrypoint")
    [final] = [each for each in open_incidents(world) if each.kind == "JobFailed"]
    assert (final.severity, final.blame) == ("warning", "user")
    assert "counted under the cause `user`: no retry left" in str(final.cause)
    assert final.impact[0].text == first
    replay(world)


def test_only_the_loss_that_no_retry_covers_is_a_warning(world):
    start(world, "platform=1", REUSE)
    world.kubelet.evict(pods(world, "worker")[0])
    driver_raises(world, LOST_PEER)
    assert outcome(world.run(60)) == ("Running", 1)
    assert {each.severity for each in incidents(world)} == {"info"}
    world.api.remove(pods(world, "head")[0])
    assert outcome(world.run(20)) == ("Failed", 2)
    assert ("JobFailed", "warning") in {(each.kind, each.severity) for each in open_incidents(world)}


def test_a_job_that_was_given_up_for_lost_is_still_stopped_if_it_turns_up(world):
    world.api.create(ray_job(seconds=1000, submissionMode="HTTPMode"))
    world.api.remove(pods(world.run(20), "head")[0])
    assert job_status(world.run(30))["reason"] == "AppFailed"
    ray, job_id = world.kubelet.ray_in(pods(world, "head")[0]), job_status(world)["jobId"]
    ray.jobs[job_id] = Job("sleep 1000; exit 0", ray.now, ray.now + 1000, "SUCCEEDED")
    world.run(20)
    assert ray.jobs[job_id].result == "STOPPED"


def test_the_counts_outlast_the_ledger(world):
    start(world, "platform=2")
    for expected in (("Running", 1), ("Running", 2), ("Failed", 3)):
        world.api.remove(pods(world, "head")[0])
        world.run(0.5).crash(*NAMES, seconds=2)
        world.nats.wipe()
        assert outcome(world.run(60)) == expected
    assert causes(world) == ["platform"] * 3


def test_an_eviction_that_is_reported_after_the_jobs_failure_is_still_its_cause(world):
    start(world, "platform=1,user=0")
    driver_raises(world, LOST_PEER)
    assert job_status(world.run(12))["jobStatus"] == "FAILED"
    world.kubelet.evict(pods(world, "worker")[0])
    assert (outcome(world.run(40)), causes(world)) == (("Running", 1), ["platform"])


@pytest.mark.parametrize(("ready", "cause"), [("Unknown", "platform"), ("True", "user")])
def test_a_node_has_time_to_be_found_missing(world, ready, cause):
    world.api.create({"kind": "Node", "metadata": {"name": "spot"}, "status": {}})
    start(world, "platform=1,user=0")
    world.api.edit(pods(world, "worker")[0], spec={"nodeName": "spot"})
    driver_raises(world, LOST_PEER)
    assert outcome(world.run(45)) == ("Running", 0)
    world.api.edit(world.api.get("Node", "spot"), status={"conditions": [{"type": "Ready", "status": ready}]})
    assert causes(world.run(25)) == [cause]


@pytest.mark.parametrize("mode", ["K8sJobMode", "HTTPMode"])
def test_retries_run_on_the_same_pods_each_with_an_id_of_its_own(world, mode):
    start(world, "user=2", REUSE, submissionMode=mode, jobId="etl")
    before = [uid_of(each) for each in (*pods(world, "head"), *pods(world, "worker"))]
    for _ in range(3):
        driver_raises(world, "KeyError: 1")
        world.run(30)
    assert outcome(world) == ("Failed", 3)
    assert [uid_of(each) for each in (*pods(world, "head"), *pods(world, "worker"))] == before
    assert list(world.kubelet.ray_in(pods(world, "head")[0]).jobs) == ["etl", "etl-attempt-2", "etl-attempt-3"]
    assert len(events(world, "ClusterReused")) == 2
    replay(world)


def test_a_cluster_that_does_not_get_its_worker_back_is_given_up(world):
    first = names(start(world, "platform=1", REUSE), "RayCluster")
    world.kubelet.holds_back = lambda pod: "Pending" if label(pod, "cluster") in first else None
    world.kubelet.evict(pods(world, "worker")[0])
    driver_raises(world, LOST_PEER)
    assert job_status(world.run(200))["message"].endswith("0 of 1 workers are ready.")
    assert outcome(world.run(150)) == ("Running", 1)
    assert not names(world, "RayCluster") & first
    assert "has not recovered in 5 minutes" in events(world, "ClusterNotReused")[0]


def test_an_edit_of_the_cluster_reaches_the_retry(world):
    start(world, "user=1", REUSE)
    world.api.patch("RayJob", "job", {"spec": {"rayClusterSpec": cluster_spec(group(replicas=2))}})
    driver_raises(world, "KeyError: 1")
    assert (outcome(world.run(50)), len(pods(world, "worker"))) == (("Running", 1), 2)


def test_a_late_submitter_of_the_last_attempt_does_not_fail_the_next(world):
    start(world, "user=1", REUSE)
    old = world.api.get("Job", "job")
    driver_raises(world, "KeyError: 1")
    while job_status(world)["jobDeploymentStatus"] != "Initializing":
        world.run(0.01)
    world.inject("stale Job", 5)
    world.api.create({key: old[key] for key in ("kind", "metadata", "spec")})
    assert outcome(world.run(60)) == ("Running", 1)
    assert job_status(world)["jobStatus"] == "RUNNING"


@pytest.mark.parametrize("lacking", ["refuses", "drops", None])
def test_a_sidecar_job_runs_once_whatever_the_api_server_makes_of_restart_rules(world, lacking, monkeypatch):
    create = world.api.create

    def create_without_rules(obj):
        for container in obj["spec"]["containers"] if obj["kind"] == "Pod" and lacking else ():
            if container.pop("restartPolicy", None) and lacking == "refuses":
                field = "spec.containers[1].restartPolicy: Forbidden: may not be set for non-init containers"
                raise ApiError(422, f'Pod "{name_of(obj)}" is invalid: {field}', "Invalid")
            container.pop("restartPolicyRules", None)
        return create(obj)

    monkeypatch.setattr(world.api, "create", create_without_rules)
    start(world, "user=0", {"submitter-restarts": "2"}, seconds=5, submissionMode="SidecarMode")
    assert outcome(world.run(20)) == ("Complete", 0)
    assert len(events(world, "SubmitterRestartUnsupported")) == bool(lacking)


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 80), marks=pytest.mark.full)], ids=str)
def test_under_seeded_faults_no_attempts_overlap_and_no_limit_is_passed(seeds):
    for seed in seeds:
        try:
            try_seed(seed, scenario_class=RetriedJobScenario)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
