"""The incidents that quote a workload and that no recording has, each with a canary in what was printed."""

import lzma

from rayledger_proto.incidents import Incident
from rayledger_proto.jobs import JobProbed, JobState
from rayledger_proto.probes import MemoryKill
from tests.support.canaries import CANARY
from tests.support.manifests import ray_cluster, serve_config
from tests.support.programs import CHECKOUT
from tests.support.scenes import WORKER_IP, World, app

TRACEBACK = f"""Traceback (most recent call last):
  File "/home/ray/etl.py", line 7, in <module>
    run(["mysql", "-p{CANARY}"], check=True)
subprocess.CalledProcessError: Command '['mysql', '-p{CANARY}']' returned non-zero exit status 1.
"""
EXITED = (
    f"Job entrypoint command failed with exit code 1, last available logs (truncated to 20,000 chars):\n{TRACEBACK}"
)


def of_the_release():
    """What 520c827's rules made of these scenes and of the recordings with canaries. Each quotes one in its texts."""
    lines = lzma.decompress((CHECKOUT / "tests/support/quoting-incidents.jsonl.xz").read_bytes()).splitlines()
    return [Incident.model_validate_json(line) for line in lines]


def _job(from_ray, entrypoint="python a.py", **ending):
    world, cluster = World(), ray_cluster()["spec"]
    status = {"jobDeploymentStatus": "Running", "jobId": "id", "rayClusterName": "job-a", "startTime": world.stamp}
    world.add("RayJob", "job", spec={"entrypoint": "python a.py", "rayClusterSpec": cluster}, status=status)
    world.add("RayCluster", "job-a", "job", {"ray.io/originated-from-crd": "RayJob"}, spec=cluster)
    world.pod("job-a", "head")
    if from_ray:
        refs = {"job": world.ref("job"), "cluster": world.ref("job-a"), "head": world.ref("job-a-head")}
        state = JobState(status=from_ray, message=EXITED, entrypoint=entrypoint)
        world.publish(JobProbed(job_id="id", restarts=0, state=state, **refs))
    if ending:
        ending |= {"jobDeploymentStatus": "Failed", "failed": 1, "endTime": world.stamp}
        world.change("job", lambda job: job["status"].update(ending))
    return world


def an_entrypoint_that_a_shell_expanded():
    return _job("RUNNING", entrypoint=f"python a.py {CANARY}")


def a_job_that_ray_reports():
    return _job("FAILED", jobStatus="FAILED", reason="AppFailed", message=EXITED)


def a_job_that_only_its_status_reports():
    return _job("", jobStatus="FAILED", reason="AppFailed", message=EXITED)


def a_job_that_ray_refused():
    return _job("", reason="SubmissionFailed", message=f"Ray refused the job: ValueError: {CANARY}")


def a_long_refusal():
    return _job("", reason="SubmissionFailed", message=f"Ray refused the job: {f'{CANARY} ' * 300}")


def a_submitter_that_ended():
    return _job("RUNNING", reason="SubmissionFailed", message=f"Ray container terminated status: {CANARY}")


def an_unhealthy_app():
    world = World().serve()
    world.probe(hello=app("UNHEALTHY", running=0, deployment="UNHEALTHY", message=TRACEBACK))
    return world


def an_app_that_fails_after_its_head_was_lost():
    world = World().serve()
    world.restart("chat-a-head", log=TRACEBACK)
    world.probe()
    world.wait(5)
    world.probe(hello=app("DEPLOY_FAILED", running=0, deployment="DEPLOY_FAILED", message=TRACEBACK))
    return world


def a_kill_for_memory_that_an_app_does_not_survive():
    world = World().serve()
    kills = [MemoryKill(victim="pid 7", ip=WORKER_IP, message=f"Task {CANARY} was killed")]
    failed = app("DEPLOY_FAILED", running=0, deployment="DEPLOY_FAILED", message=TRACEBACK)
    world.probe(hello=failed, extra={"memory_kills": kills})
    return world


def an_app_that_stops_for_no_known_reason():
    world = World().serve()
    world.probe(hello=app("STRANGE", running=0).model_copy(update={"message": TRACEBACK}))
    return world


def submission_failed(message):
    world = World().serve()
    world.change("chat", lambda obj: obj["spec"].update(serveConfigV2=serve_config("hello", "new")), spec=True)
    failure = {"message": f"UpdateDeployments fail: {message} {CANARY}", "lastTimestamp": world.stamp}
    world.add("Event", "failure", "chat", reason="FailedToUpdateServeApplications", **failure)
    return world


def a_refused_config():
    return submission_failed("400 Bad Request 1 validation error")


def a_config_that_did_not_arrive():
    return submission_failed("500 Internal Server Error")


SCENES = (
    *(a_job_that_ray_reports, a_job_that_only_its_status_reports, a_job_that_ray_refused, a_long_refusal),
    *(a_submitter_that_ended, an_unhealthy_app, an_app_that_fails_after_its_head_was_lost),
    *(a_kill_for_memory_that_an_app_does_not_survive, an_app_that_stops_for_no_known_reason),
    *(a_refused_config, a_config_that_did_not_arrive, an_entrypoint_that_a_shell_expanded),
)
