"""Whose fault a job's failure is, and what else can be wrong with a job."""

import pytest

from rayledger_core.causes.blame import attribute_failure
from rayledger_core.causes.failed_attempt import FailedAttempt
from rayledger_core.state.history.records import JobFailure
from rayledger_proto.base import Position
from rayledger_proto.jobs import JobProbed, JobState
from rayledger_proto.probes import ContainerCaptured
from tests.support.manifests import ray_cluster
from tests.support.scenes import World

EXITED = "Job entrypoint command failed with exit code {}, last available logs (truncated to 20,000 chars):\n{}"


def running(known_as="RUNNING", **spec):
    world = World()
    status = {"jobDeploymentStatus": "Running", "jobId": "id", "rayClusterName": "job-a", "startTime": world.stamp}
    cluster = ray_cluster()["spec"]
    world.add("RayJob", "job", spec={"entrypoint": "python a.py", "rayClusterSpec": cluster} | spec, status=status)
    world.add(
        "RayCluster", "job-a", "job", {"ray.io/originated-from-crd": "RayJob"}, spec=cluster, status={"state": "ready"}
    )
    world.pod("job-a", "head")
    world.pod("job-a", "worker")
    if known_as:
        ray_says(world, known_as)
    world.wait(60)
    return world


def ray_says(world, status, message=""):
    state = JobState(status=status, message=message, entrypoint="python a.py")
    refs = {"job": world.ref("job"), "cluster": world.ref("job-a"), "head": world.ref("job-a-head")}
    world.publish(JobProbed(job_id="id", restarts=0, state=state, **refs))


def end(world, state="Failed", **status):
    status = {"jobDeploymentStatus": state, "failed": 1, "endTime": world.stamp} | status
    world.change("job", lambda job: job["status"].update(status))


@pytest.mark.parametrize(
    ("message", "worker_died", "blame"),
    [
        (EXITED.format(1, "KeyError: 'x'"), False, "user"),
        (EXITED.format(1, "KeyError: 'x'"), True, "user"),
        (EXITED.format(1, "ray.exceptions.NodeDiedError: lost"), True, "platform"),
        (EXITED.format(-9, ""), False, "unknown"),
        ("runtime_env setup failed: no such package", False, "user"),
        ("Job supervisor actor died", False, "unknown"),
    ],
)
def test_a_failure_is_classed_with_rays_message_and_is_never_critical(message, worker_died, blame):
    world = running()
    if worker_died:
        world.restart("job-a-worker", 137, "OOMKilled")
    ray_says(world, "FAILED", message)
    end(world, jobStatus="FAILED", reason="AppFailed")
    [incident] = world.open
    assert (incident.kind, incident.blame, incident.severity) == ("JobFailed", blame, "warning")
    assert message[:25] in " ".join(claim.text for claim in incident.cause)


def test_a_retried_attempt_is_only_of_note_and_recovers():
    world = running()
    end(world, "Retrying", jobStatus="FAILED", reason="AppFailed", message=EXITED.format(1, "KeyError: 1"))
    assert [(each.severity, each.blame) for each in world.open] == [("info", "user")]
    end(world, "Complete", jobStatus="SUCCEEDED")
    assert [each.ending for each in world.incidents] == ["recovered"]


def test_a_cluster_that_no_rule_matches_is_reported_until_it_goes():
    rules = [{"policy": "DeleteCluster", "condition": {"jobStatus": "FAILED"}}]
    world = running(deletionStrategy={"deletionRules": rules})
    end(world, jobStatus="RUNNING", reason="DeadlineExceeded")
    world.wait(60)
    assert [each.kind for each in world.open] == ["JobFailed", "CleanupStuck"]
    world.delete("job-a")
    assert [each.kind for each in world.open] == ["JobFailed"]


@pytest.mark.parametrize(
    ("refused", "message", "blame"),
    [
        (True, "In any words at all.", "user"),
        (False, "In any words at all.", "unknown"),
        pytest.param(False, "Ray refused the job: bad runtime_env", "user", id="stored before the field existed"),
    ],
)
def test_a_job_that_ray_refused_is_the_users_fault_however_that_is_worded(refused, message, blame):
    attempt = {"attempt": 1, "final": True, "job_id": "id", "cluster": "job-a", "job_status": ""}
    failure = JobFailure(
        at=World().now, position=Position(1, 1), reason="SubmissionFailed", message=message, refused=refused, **attempt
    )
    assert attribute_failure(FailedAttempt(failure)).blame == blame


def submitter(world, **states):
    world.add("Job", "submitter", "job")
    statuses = [{"name": name, "state": state} for name, state in states.items()]
    spec = {"containers": [{"name": name} for name in states]}
    world.add("Pod", "submitter-1", "submitter", spec=spec, status={"phase": "Running", "containerStatuses": statuses})


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("RuntimeError: Request failed with status code 500: No available agent to submit job", "AgentUnavailable"),
        ("ConnectionError: Failed to connect to Ray at address", "JobNotStarting"),
    ],
)
def test_a_failing_submitter_is_quoted_and_its_job_never_started(error, kind):
    world = running(known_as=None)
    submitter(world, submit={"terminated": {"exitCode": 1, "finishedAt": world.stamp}})
    run = {"container": "submit", "run": 0, "state": "terminated", "finished_at": world.now}
    world.publish(ContainerCaptured(pod=world.ref("submitter-1"), owner_uid="submitter", log=error, **run))
    world.wait(15)
    assert [each.kind for each in world.open] == [kind]
    world.delete("submitter-1")
    end(world, reason="SubmissionFailed", message="the submitter ended without submitting the job")
    [failed] = world.open
    assert error in " ".join(f"{each.text} {each.output}" for each in failed.cause)
    assert "never started" in failed.remedy and "part of its work" not in failed.remedy


def test_a_quota_that_refuses_the_submitters_pod():
    world = running(known_as=None)
    world.add("Job", "submitter", "job")
    world.add("Event", "e", "submitter", reason="FailedCreate", message="Error creating: exceeded quota: team")
    world.wait(70)
    assert [(each.kind, "exceeded quota" in each.summary) for each in world.open] == [("CreateRejected", True)]


def test_a_job_that_stays_pending_is_a_note_and_then_a_warning():
    world = running(known_as="PENDING", runtimeEnvYAML="pip: [torch]")
    assert [(each.kind, each.severity) for each in world.open] == [("JobNotStarting", "info")]
    world.wait(120)
    assert (world.open[0].severity, "runtime environment" in world.open[0].summary) == ("warning", True)
    ray_says(world, "RUNNING")
    assert not world.open


def test_a_container_that_keeps_the_submitters_pod_running():
    world = running()
    submitter(world, submit={"terminated": {"exitCode": 0}}, mesh={"running": {"startedAt": world.stamp}})
    end(world, "Complete", jobStatus="SUCCEEDED")
    world.wait(50)
    assert not world.open
    world.wait(20)
    assert [(each.kind, "container mesh" in each.summary) for each in world.open] == [("SubmitterStillRunning", True)]
    world.delete("submitter")
    assert not world.open
