"""What each way in which a job fails comes down to, from Ray's whole message and from its outline."""

from datetime import timedelta

import pytest

from rayledger_core.causes.blame import attribute_failure, why_not_submitted
from rayledger_core.causes.error_families import family_of
from rayledger_core.causes.failed_attempt import FailedAttempt
from rayledger_core.causes.pod_settings import groups_of
from rayledger_core.masking.outlines import outline
from rayledger_core.ray.model import ClusterSpec
from rayledger_core.state.history.records import Inspection, JobFailure, Reported, TerminationRecord
from rayledger_proto.base import Position, Ref
from rayledger_proto.inspections import FailedTasks
from rayledger_proto.jobs import JobState
from tests.support.ledger import START

WHEN = {"at": START, "position": Position(1, 1)}
STOCK_DEATH = (
    "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.\n"
    "The actor is dead because its worker process has died. Worker exit type: SYSTEM_ERROR Worker exit detail: Worker "
    "unexpectedly exits with a connection error code 2. End of file. There are some potential root causes. (1) The "
    "process is killed by SIGKILL by OOM killer due to high memory usage. (2) ray stop --force is called. (3) The "
    "worker is crashed unexpectedly due to SIGSEGV or other unexpected errors."
)


def exited(code, log=""):
    return (
        f"Job entrypoint command failed with exit code {code}, last available logs (truncated to 20,000 chars):\n{log}"
    )


def raised(error):
    return exited(1, f'Traceback (most recent call last):\n  File "/apps/main.py", line 3, in <module>\n{error}')


def group(container=None, **pod):
    ray = {"name": "ray", "resources": {"limits": {"memory": "3Gi"}}} | (container or {})
    return {"groupName": "small", "template": {"spec": {"containers": [ray], **pod}}}


def cause_of(message, head=None, inspection=None, **failure):
    spec = ClusterSpec({"headGroupSpec": head or group(), "workerGroupSpecs": [group()]})
    fields = {
        "attempt": 1,
        "final": True,
        "job_id": "id",
        "cluster": "a",
        "job_status": "FAILED",
        "reason": "AppFailed",
    }
    record = JobFailure(**WHEN, message=message, **fields | failure)
    state = JobState(status=record.job_status, message=message) if record.job_status else None
    return attribute_failure(FailedAttempt(record, state, groups_of(spec, "RayJob"), True, inspection or Inspection()))


def worker_end(seconds_before, **fields):
    at = START - timedelta(seconds=seconds_before)
    fields = {"how": "deleted", "was_ready": True, "group": "small"} | fields
    return TerminationRecord(at=at, position=Position(1, 1), pod=Ref(kind="Pod", name="w"), **fields)


@pytest.mark.parametrize("cut", [str, outline])
@pytest.mark.parametrize(
    ("message", "blame", "said"),
    [
        (raised("KeyError: 'x'"), "user", "its code raised KeyError"),
        (exited(3, "step 1"), "unknown", "exited with code 3"),
        (exited(127, "/bin/sh: 1: trian: not found"), "user", "a command that its entrypoint names was not found"),
        (exited(2, "python: can't open file '/a.py': [Errno 2] No such file or directory"), "user", "the script"),
        (exited(2, "a.py: error: unrecognized arguments: --x"), "user", "option"),
        (raised("ModuleNotFoundError: No module named 'torch'"), "user", "not installed"),
        (exited(137, "Killed"), "unknown", "most likely by the kernel because the pod ran out of memory (limit 3Gi)"),
        (exited(-9), "unknown", "out of memory (limit 3Gi)"),
        (exited(-11), "unknown", "segmentation fault"),
        (exited(135), "unknown", "/dev/shm"),
        (exited(143), "unknown", "SIGTERM"),
        (raised("subprocess.CalledProcessError: Command 'a' died with <Signals.SIGKILL: 9>."), "unknown", "memory"),
        (raised("MemoryError"), "unknown", "an allocation failed"),
        (
            raised("ray.exceptions.OutOfMemoryError: killed due to the node running low on memory"),
            "platform",
            "monitor",
        ),
        (exited(1, "To disable worker killing, set `RAY_memory_monitor_refresh_ms` to zero."), "platform", "monitor"),
        (raised("torch.OutOfMemoryError: CUDA out of memory."), "unknown", "GPU"),
        (raised(STOCK_DEATH), "unknown", "died without raising an error"),
        (raised("ray.exceptions.NodeDiedError: Task failed"), "platform", "lost a node"),
        (raised("ray.exceptions.OwnerDiedError: Failed to retrieve object"), "unknown", "owned"),
        (raised("ray.exceptions.ObjectLostError: Failed to retrieve object"), "unknown", "objects was lost"),
        (raised("ray.exceptions.ObjectStoreFullError: Failed to put object"), "unknown", "object store"),
        (raised("ray.exceptions.OutOfDiskError: Local disk is full"), "unknown", "spills"),
        (raised("OSError: [Errno 28] No space left on device"), "unknown", "a disk is full"),
        (raised("ConnectionRefusedError: [Errno 111] Connection refused"), "unknown", "nothing answers"),
        (raised("ray.exceptions.GetTimeoutError: Get timed out"), "unknown", "gave up waiting"),
        (raised("ray.exceptions.RayActorError: x\nit was killed by `ray.kill`."), "user", "killed or let go"),
        ("runtime_env setup failed: x\nERROR: No matching distribution found for nope", "user", "runtime environment"),
        ("runtime_env setup failed: x\nURLError: [Errno -3] Temporary failure in name resolution", "unknown", "reach"),
        ("runtime_env setup failed: x\nincrease setup_timeout_seconds", "unknown", "time limit"),
        ("Job supervisor actor failed to start within 900.0 seconds.", "unknown", "could not start its driver"),
        (f"Job supervisor actor died: {STOCK_DEATH}", "unknown", "its supervisor actor died"),
        (raised("KeyError: 'x'\n(raylet) 1 Workers killed due to memory pressure"), "user", "KeyError"),
    ],
)
def test_each_class_of_failure(message, blame, said, cut):
    # An outline has lost the prefix that marks a line as another process's.
    cause = cause_of(message if "(raylet)" in message else cut(message))
    assert said in cause.why
    assert cause.blame == blame


@pytest.mark.parametrize(
    ("head", "error", "said"),
    [
        (
            group(securityContext={"runAsUser": 1000680000}),
            "PermissionError: [Errno 13] Permission denied: '/home/ray/results'",
            "runs as UID 1000680000, which may not write to or use a path under /home/ray",
        ),
        (group({"securityContext": {"runAsUser": 7}}), "KeyError: 'getpwuid(): uid not found: 7'", "no account"),
        (
            group({"securityContext": {"readOnlyRootFilesystem": True}}),
            "OSError: [Errno 30] Read-only file system: '/out'",
            "readOnlyRootFilesystem: true",
        ),
        (
            group({"volumeMounts": [{"name": "a", "mountPath": "/apps"}]}, volumes=[{"name": "a", "configMap": {}}]),
            "OSError: [Errno 30] Read-only file system: '/apps/out'",
            "mounts /apps from a ConfigMap",
        ),
    ],
)
def test_the_pods_settings_are_blamed_where_they_explain_the_error(head, error, said):
    cause = cause_of(raised(error), head)
    assert said in f"{cause.why} {cause.setting}"
    assert (cause.blame, cause_of(raised(error)).blame) == ("platform", "unknown")


@pytest.mark.parametrize(("path", "named"), [("/data/rows.csv", True), ("/etc/rows.csv", False)])
def test_a_mount_that_workers_lack_is_named_only_for_a_file_under_it(path, named):
    head = group({"volumeMounts": [{"name": "data", "mountPath": "/data"}]})
    error = f"ray.exceptions.RayTaskError(FileNotFoundError): ray::f()\nFileNotFoundError: [Errno 2] No: '{path}'"
    assert ("group small, which does not mount /data" in cause_of(raised(error), head).why) == named


@pytest.mark.parametrize(("seconds_before", "blame"), [(20, "platform"), (3600, "unknown")])
def test_a_lost_worker_must_fit_in_time(seconds_before, blame):
    assert cause_of(raised(STOCK_DEATH), terminations=[worker_end(seconds_before)]).blame == blame


def test_an_exception_of_the_jobs_own_is_its_own_fault():
    assert cause_of(raised("__main__.BadInput: rows")).blame == "user"


def test_the_jobs_own_redis_is_not_taken_for_that_of_gcs():
    assert "GCS" not in cause_of(raised("redis.exceptions.ConnectionError: Connection refused.")).why


def test_a_deadline_is_not_put_down_to_a_worker_that_was_scaled_down():
    cause = cause_of("", reason="DeadlineExceeded", job_status="RUNNING", terminations=[worker_end(20)])
    assert (cause.why, cause.blame) == ("it ran past its deadline (activeDeadlineSeconds)", "unknown")


@pytest.mark.parametrize(
    ("error", "monitor"), [("ray.tune.error.TuneError: Trials failed", True), ("KeyError: 1", False)]
)
def test_a_failed_task_speaks_only_for_an_error_that_wraps_it(error, monitor):
    task = FailedTasks(name="train", error_type="OUT_OF_MEMORY", error="killed due to the node running low on memory")
    inspection = Inspection(failed_tasks=[Reported[FailedTasks](**WHEN, item=task)])
    assert ("memory monitor" in cause_of(raised(error), inspection=inspection).why) == monitor


@pytest.mark.parametrize("cut", [str, outline])
@pytest.mark.parametrize(
    ("log", "said"),
    [
        ("RuntimeError: Request failed with status code 500: No available agent to submit job", "dashboard agent"),
        ("/bin/sh: ray: command not found", "image lacks Ray"),
        ("ConnectionError: Failed to connect to Ray at address: http://a:8265.", "cannot reach"),
        ("submitter: Ray refused the token", "token"),
        ("ValueError: directory ./src must be an existing directory or a zip package", "runtime environment"),
    ],
)
def test_why_a_submitter_failed(log, said, cut):
    assert said in why_not_submitted(cut(log)).why


@pytest.mark.parametrize(("last_words", "said"), [("", "memory limit"), ("Segmentation fault", "native code")])
def test_rays_guesses_at_a_death_are_not_taken_for_a_crash(last_words, said):
    assert said in family_of(f"{last_words}\n{STOCK_DEATH}").meaning
