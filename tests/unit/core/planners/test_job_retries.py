"""Which failures of a job are retried, how often, and on which cluster."""

import json
import random
from datetime import timedelta

import pytest

from rayledger_core.masking import mask
from rayledger_core.masking.outlines import outline
from rayledger_core.masking.output import rewrite_output
from rayledger_core.ray.model.retries import CAUSES, RetryPolicy
from rayledger_core.ray.validation import validate
from rayledger_proto.jobs import JobState
from rayledger_proto.probes import RayNode
from tests.simulation.manifests import ray_cluster
from tests.support.planning import (
    DELETED,
    NOW,
    OUTPUT,
    Row,
    ago,
    check,
    check_output_is_masked,
    head_probe,
    plan_row,
    pod,
    table,
)
from tests.unit.core.diagnosis.test_job_causes import cause_of, exited, group, raised, worker_end
from tests.unit.core.planners.test_job import (
    ANNOUNCES_FAILURE,
    HEAD,
    OWNER,
    PHASE,
    RAN,
    RECORDS_ATTEMPT,
    SIDECAR,
    SUSPEND,
    UNKNOWN_TO_RAY,
    attempt,
    cluster,
    job,
    ray_says,
    running,
    submitter,
)
from tests.unit.core.ray import test_job_spec

LIMITS, STRATEGY = "rayledger.io/backoff-limits", "rayledger.io/retry-cluster-strategy"
RESTARTS = "rayledger.io/submitter-restarts"
SYNTAX_ERROR, LOST_PEER = raised("SyntaxError: invalid syntax"), raised("RuntimeError: Connection closed by peer")
WORKER = pod("ray-worker")


def failed_attempts(*causes, seconds_ago=10, job_uid=OWNER, **fields):
    entry = {"at": ago(seconds_ago), "job_id": "id", "cluster": "ray", "reason": "AppFailed", "why": "it failed"}
    entry |= {"retried": True, "retries_left": 0} | fields
    latest = [entry | {"attempt": number, "cause": cause} for number, cause in enumerate(causes, 1)]
    record = {"job_uid": job_uid, "counts": {cause: causes.count(cause) for cause in causes}, "latest": latest}
    return {"rayledger.io/failed-attempts": json.dumps(record)}


def failing(limits, message=SYNTAX_ERROR, *, ended_ago=100, record=None, failed=0, backoff_limit=0):
    changes = {"spec/backoffLimit": backoff_limit, "status/failed": failed}
    owner = job("Running", changes, annotations=attempt() | {LIMITS: limits} | (record or {}))
    state = JobState(status="FAILED", message=message, ended_at=NOW - timedelta(seconds=ended_ago))
    return [owner, cluster(), HEAD, WORKER, ray_says(state=state)]


def ends(title, given, phase):
    return Row(title, given, [ANNOUNCES_FAILURE], {PHASE: phase})


@table(
    ends("a limit of 0 overrules backoffLimit", failing("user=0", backoff_limit=3), "Failed"),
    ends("a cause's limit needs no backoffLimit", failing("user=1"), "Retrying"),
    ends("a cause that is not named has backoffLimit", failing("platform=0", backoff_limit=1), "Retrying"),
    ends("and no more", failing("platform=5"), "Failed"),
    ends(
        "which the named causes do not use up",
        failing("platform=5", backoff_limit=1, failed=2, record=failed_attempts("platform", "platform")),
        "Retrying",
    ),
    ends("but failures from before the record do", failing("platform=5", backoff_limit=1, failed=1), "Failed"),
    ends("a lost record gives no more than all limits together", failing("user=2", failed=2), "Failed"),
    ends(
        "an entry that was written ahead is not counted twice",
        failing("user=1", record=failed_attempts("user")),
        "Retrying",
    ),
    ends(
        "and its cause stands, whatever evidence a restart has lost",
        failing("platform=1,user=0", record=failed_attempts("platform")),
        "Retrying",
    ),
    ends(
        "another job's record counts for nothing",
        failing("platform=1,user=0", record=failed_attempts("platform", job_uid="other")),
        "Failed",
    ),
    Row(
        "the cause is stored before the status",
        failing("user=1"),
        ["annotate rayjob/train failed-attempts"],
        {PHASE: "Running"},
        records_revisions=True,
    ),
    Row(
        "an entry for a run that was suspended is replaced, even without limits",
        [
            *running(),
            job("Running", annotations=attempt() | failed_attempts("platform", cluster="earlier")),
            ray_says("FAILED"),
        ],
        ["annotate rayjob/train failed-attempts"],
        records_revisions=True,
    ),
    Row(
        "activeDeadlineSeconds is final whatever the limits",
        [
            *running(),
            job("Running", {"spec/activeDeadlineSeconds": 5}, annotations={LIMITS: "unknown=3"}),
            ray_says("RUNNING"),
        ],
        [ANNOUNCES_FAILURE],
        {PHASE: "Failed", "reason": "DeadlineExceeded"},
    ),
    Row(
        "a start that is too late does not go on while its failure is recorded",
        [job("Initializing", {"spec/preRunningDeadlineSeconds": 5}, annotations={LIMITS: "unknown=1"})],
        ["annotate rayjob/train failed-attempts"],
        records_revisions=True,
    ),
)
def test_limits(row):
    check(row)


def test_no_order_of_failures_passes_a_limit_or_ends_a_job_that_has_retries_left():
    rng = random.Random(18)
    for _ in range(500):
        limits = {cause: rng.randrange(4) for cause in rng.sample(CAUSES, rng.randrange(5))}
        policy, counts = RetryPolicy(rng.randrange(4), limits), {}
        left = limits | {None: policy.backoff_limit}
        while True:
            cause = rng.choice(CAUSES)
            budget = cause if cause in limits else None
            assert policy.retries_left(cause, sum(counts.values()), counts) == left[budget]
            if not left[budget]:
                break
            left[budget] -= 1
            counts[cause] = counts.get(cause, 0) + 1


PREEMPTED = {"terminations": (worker_end(5, reason="PreemptionByScheduler"),)}
NOT_STARTED = {"reason": "PreRunningDeadlineExceeded", "job_status": "", "obstacle": "It waits."}
READ_ONLY = group({"securityContext": {"readOnlyRootFilesystem": True}})


@pytest.mark.parametrize(
    ("message", "more", "cause"),
    [
        (SYNTAX_ERROR, {}, "user"),
        (SYNTAX_ERROR, PREEMPTED, "user"),
        (raised("ModuleNotFoundError: No module named 'torch'"), PREEMPTED, "user"),
        ("runtime_env setup failed: no such package", {}, "user"),
        (raised("OSError: [Errno 30] Read-only file system: '/out'"), {"head": READ_ONLY}, "user"),
        (LOST_PEER, {}, "user"),
        (LOST_PEER, {"terminations": (worker_end(5),)}, "user"),
        (LOST_PEER, PREEMPTED, "platform"),
        (LOST_PEER, {"node_fault": "stopped answering"}, "platform"),
        (raised("torch.distributed.DistBackendError: NCCL error"), PREEMPTED, "platform"),
        (exited(1), PREEMPTED, "platform"),
        (
            raised("ray.exceptions.ActorDiedError: The actor died unexpectedly"),
            {"terminations": (worker_end(5),)},
            "platform",
        ),
        (raised("ray.exceptions.NodeDiedError: lost"), {}, "platform"),
        ("", NOT_STARTED | {"obstacle_kind": "PodUnschedulable"}, "platform"),
        ("", NOT_STARTED | {"obstacle_kind": "PodCannotStart"}, "unknown"),
        ("runtime_env setup failed: Temporary failure in name resolution", {}, "unknown"),
        (exited(1), {}, "unknown"),
        (exited(-11), {}, "unknown"),
        (exited(137), {}, "memory"),
        (raised("MemoryError"), PREEMPTED, "memory"),
        (raised("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate"), {}, "memory"),
        (
            raised("ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory"),
            {},
            "memory",
        ),
        ("", {"terminations": (worker_end(0, head=True, how="exited", reason="OOMKilled"),)}, "memory"),
    ],
)
@pytest.mark.parametrize("cut", [str, outline])
def test_what_a_failure_counts_as(message, more, cause, cut):
    assert cause_of(cut(message), **more).counts_as == cause


def test_rays_error_is_masked_and_the_summary_is_not():
    given = failing("user=0", raised(f"KeyError: {OUTPUT}"))
    check_output_is_masked(given)
    _, status = plan_row(Row("", given, []))
    masked = rewrite_output("RayJob", {"status": status}, outline)["status"]["message"]
    assert masked.startswith("Attempt 1 failed (cause: user; no retry left for this cause): the entrypoint exited")


def test_the_record_is_read_back_whole():
    owner = job(
        annotations=failed_attempts("user", job_id="sk-learn-train-2026-12-25-abcde", why="token: abcdefgh12345")
    )
    assert mask(owner, b"key")["metadata"]["annotations"] == owner["metadata"]["annotations"]


def retrying(changes=None, *, record=None, **bound):
    changes = {"spec/backoffLimit": 1, "status/failed": 1, "status/reason": "AppFailed"} | (changes or {})
    annotations = {STRATEGY: "ReuseRayCluster"} | attempt(**bound) | (record or failed_attempts("user"))
    return [job("Retrying", changes, annotations=annotations), cluster(), HEAD, WORKER, head_probe("ray")]


GIVES_UP = ["event ClusterNotReused", "delete raycluster/ray"]


@table(
    Row("the last submitter goes first", [*retrying(), submitter()], ["delete job/train"]),
    Row("then the head is recorded for the next attempt", retrying(has_submitter=True), [RECORDS_ATTEMPT]),
    Row(
        "which keeps the cluster, and gets another id",
        retrying({"spec/jobId": "etl", "status/jobStatus": "FAILED"}, reused_for=2),
        ["event ClusterReused"],
        {PHASE: "Initializing", "rayClusterName": "ray", "jobId": "etl-attempt-2", "jobStatus": None, "failed": 1},
    ),
    Row("a missing worker is waited for", [*retrying(), pod("ray-worker", state="pending")], [], wakes_in=290),
    Row("so is a pod that has yet to stop", [*retrying(), pod("old-worker", changes=DELETED)], [], {PHASE: "Retrying"}),
    Row(
        "and one that only Ray knows to be dead",
        [*retrying(), head_probe("ray", nodes=(RayNode(ip="192.0.2.1", alive=False),))],
        [],
    ),
    Row(
        "but not for ever",
        [*retrying(record=failed_attempts("user", seconds_ago=300)), pod("ray-worker", state="pending")],
        GIVES_UP,
    ),
    Row("a head that restarted is not used", [*retrying(), pod("ray-head", restarts=1)], GIVES_UP),
    Row("nor a cluster of an earlier spec", retrying(cluster_spec="earlier"), GIVES_UP),
    Row(
        "nor one that may yet get the last attempt",
        retrying({"status/reason": "SubmissionFailed"}, record=failed_attempts("unknown", reason="SubmissionFailed")),
        GIVES_UP,
    ),
    Row("a sidecar's cluster is never kept", retrying(SIDECAR), ["event QuestionableSpec", "delete raycluster/ray"]),
    Row("nor a suspended job's", retrying(SUSPEND), ["delete raycluster/ray"]),
    Row(
        "a submitter of the last attempt on the same cluster is a stray",
        [*running(reused_for=2), submitter(), UNKNOWN_TO_RAY],
        ["delete job/train"],
    ),
)
def test_reuse(row):
    check(row)


def sidecar_that_exited(code, restarts, *, backing_off=False):
    ended = {"terminated": {"exitCode": code, "reason": "Error", "finishedAt": ago(100)}}
    states = (
        {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": ended} if backing_off else {"state": ended}
    )
    head = pod("ray-head")
    head["spec"]["containers"].append({"name": "ray-job-submitter", "restartPolicy": "OnFailure"})
    head["status"]["containerStatuses"].append({"name": "ray-job-submitter", "restartCount": restarts, **states})
    return [*running(), job("Running", SIDECAR, annotations=attempt() | {RESTARTS: "3"}), head, UNKNOWN_TO_RAY]


@table(
    Row("a sidecar with restarts left has not ended", sidecar_that_exited(1, 2), [], {PHASE: "Running"}),
    Row("one without has", sidecar_that_exited(1, 3), [], {"reason": "SubmissionFailed"}),
    Row(
        "though the kubelet goes on", sidecar_that_exited(127, 3, backing_off=True), [], {"reason": "SubmissionFailed"}
    ),
    Row("and so has one that gave up", sidecar_that_exited(42, 0), [], {"reason": "SubmissionFailed"}),
)
def test_sidecar_restarts(row):
    check(row)


def test_a_lost_heads_message_is_not_taken_for_the_jobs_output():
    _, status = plan_row(Row("", running(RAN)[:1], []))
    assert rewrite_output("RayJob", {"status": status}, outline)["status"]["message"].startswith(
        "HeadLost: the cluster"
    )


@pytest.mark.parametrize(
    ("annotations", "spec", "level", "said"),
    [
        ({LIMITS: " platform = 5, user=0"}, {"retryRayClusterStrategy": "ReuseRayCluster"}, None, ""),
        ({LIMITS: ""}, {}, "invalid", "CAUSE=COUNT"),
        ({LIMITS: "3"}, {}, "invalid", "CAUSE=COUNT"),
        ({LIMITS: "spot=3"}, {}, "invalid", "platform, memory, user and unknown"),
        ({LIMITS: "user=1,user=2"}, {}, "invalid", "user twice"),
        ({LIMITS: "user=-1"}, {}, "invalid", "a count"),
        ({LIMITS: "user=" + "9" * 5000}, {}, "invalid", "a count"),
        ({LIMITS: "platform=1"}, test_job_spec.SELECTOR, "invalid", "clusterSelector"),
        ({LIMITS: "platform=1"}, {"submissionMode": "InteractiveMode"}, "invalid", "InteractiveMode"),
        ({LIMITS: "platform=1,memory=0,user=0,unknown=0"}, {"backoffLimit": 1}, "warning", "names every cause"),
        ({LIMITS[:-1]: "platform=1"}, {}, "warning", f"did you mean {LIMITS}"),
        ({STRATEGY: "Reuse"}, {}, "invalid", "RecreateRayCluster or ReuseRayCluster"),
        ({}, {"retryRayClusterStrategy": "Reuse"}, "invalid", "ReuseRayCluster"),
        ({STRATEGY: "ReuseRayCluster"}, {"retryRayClusterStrategy": "RecreateRayCluster"}, "invalid", "contradicts"),
        ({STRATEGY: "ReuseRayCluster"}, {}, "warning", "without spec.backoffLimit"),
        ({RESTARTS: "two"}, {"submissionMode": "SidecarMode"}, "invalid", "a count"),
        ({RESTARTS: "2"}, {}, "warning", "only for SidecarMode"),
    ],
)
def test_validation(annotations, spec, level, said):
    manifest = test_job_spec.job(**spec)
    manifest["metadata"]["annotations"] = annotations
    assert [(each.level, said in str(each)) for each in validate(manifest)] == [(level, True)] * bool(level)


def test_the_annotations_do_nothing_on_a_cluster():
    manifest = ray_cluster() | {"metadata": {"name": "ray", "annotations": {LIMITS: "user=1"}}}
    assert ["only on a RayJob" in str(each) for each in validate(manifest)] == [True]
