"""What the RayJob planner does in each state. The job is `train`, and its cluster `ray`."""

import json
from datetime import timedelta

from rayledger_proto.jobs import JobProbed, JobState
from tests.simulation.manifests import cluster_spec, group
from tests.support.planning import (
    DELETED,
    HOUR,
    NOW,
    OUTPUT,
    PAUSED,
    Row,
    Tried,
    ago,
    built,
    check,
    check_output_is_masked,
    conditions,
    head_probe,
    manifest,
    plan_row,
    pod,
    ref,
    table,
)

OWNER = "RayJob/train"
PHASE = "jobDeploymentStatus"
HTTP, INTERACTIVE = {"spec/submissionMode": "HTTPMode"}, {"spec/submissionMode": "InteractiveMode"}
SIDECAR = {"spec/submissionMode": "SidecarMode"}
SELECTED = {"spec/clusterSelector": {"ray.io/cluster": "ray"}, "spec/rayClusterSpec": None}
SHUTDOWN = {"spec/shutdownAfterJobFinishes": True}
SUSPEND = SHUTDOWN | {"spec/suspend": True}
INVALID = {"spec/backoffLimit": -1, "metadata/generation": 2}
RAN = {"status/jobStatus": "RUNNING"}
ANNOUNCES_FAILURE = "event AttemptFailed"
RECORDS_ATTEMPT = "annotate rayjob/train attempt"


def job(phase="", changes=None, **metadata):
    status = {PHASE: phase, "jobId": "id", "rayClusterName": "ray", "startTime": ago(100)} if phase else {}
    spec = {"entrypoint": "python train.py", "rayClusterSpec": cluster_spec(group())}
    changes = {"metadata/finalizers": ["ray.io/rayjob-finalizer"]} | (changes or {})
    return manifest("RayJob", "train", None, changes, spec=spec, status=status, **metadata)


def attempt(seconds_ago=60, **fields):
    """The annotation that gives the job to the first head of `ray`."""
    record = {"job_uid": OWNER, "cluster": "ray", "cluster_uid": "RayCluster/ray", "head_uid": "Pod/ray-head"}
    record |= {"restarts": 0, "incarnation": "first", "at": ago(seconds_ago)} | fields
    return {"rayledger.io/attempt": json.dumps(record)}


def cluster(changes=None, name="ray", owner=OWNER, **metadata):
    labels = {"ray.io/originated-from-crd": "RayJob"}
    body = {"spec": cluster_spec(group()), "status": {"state": "ready"}}
    return manifest("RayCluster", name, owner, changes, labels=labels, **body, **metadata)


def submitter(age=HOUR, cluster="ray", **holding):
    annotations = {"rayledger.io/submits-to": f"RayCluster/{cluster}"}
    return manifest("Job", "train", OWNER, annotations=annotations, status={"conditions": conditions(age, **holding)})


def ray_says(status=None, ended_ago=None, **answer):
    """Without a status, Ray does not know the job."""
    ended_at = None if ended_ago is None else NOW - timedelta(seconds=ended_ago)
    about = {"job": ref("RayJob", "train"), "cluster": ref("RayCluster", "ray"), "head": ref("Pod", "ray-head")}
    answer = {
        "incarnation": "first",
        "restarts": 0,
        "state": status and JobState(status=status, ended_at=ended_at),
    } | answer
    return JobProbed(job_id="id", **about, **answer)


def running(changes=None, **record):
    owner = job("Running", changes, annotations=attempt(**record))
    return [owner, cluster(), HEAD, built("head-service", owner, cluster())]


def failed(reason):
    return {PHASE: "Failed", "reason": reason, "failed": 1}


HEAD_LOST = failed("AppFailed") | {"jobStatus": "FAILED"}
HEAD = pod("ray-head")
READY = [cluster(), HEAD, head_probe("ray")]
UNKNOWN_TO_RAY = ray_says()
FAULT_TOLERANT = cluster({"spec/gcsFaultToleranceOptions/redisAddress": "redis:6379"})


@table(
    Row("the finalizer comes first", [job("", {"metadata/finalizers": []})], ["add finalizer"]),
    Row(
        "names are stored before anything is made",
        [job()],
        [],
        {PHASE: "Initializing", "startTime": ago(0), "failed": 0},
    ),
    Row(
        "the spec may choose them",
        [job("", SELECTED | {"spec/jobId": "mine"})],
        [],
        {"jobId": "mine", "rayClusterName": "ray"},
    ),
    Row("an invalid job does not begin", [job("", INVALID)], ["event InvalidRayJobSpec"], {PHASE: "ValidationFailed"}),
    Row("until it is corrected", [job("ValidationFailed")], [], {PHASE: "Initializing"}),
    Row("nor does a paused one", [job(annotations=PAUSED)], [], {PHASE: None}),
    Row("an unknown phase is left to a person", [job("Dreaming")], ["event InvalidRayJobStatus"]),
    Row("the cluster is created", [job("Initializing")], ["create RayCluster from job-cluster"]),
    Row("a selected one is waited for", [job("Initializing", SELECTED)], ["event RayClusterNotFound"]),
    Row(
        "it must be ready",
        [job("Initializing"), *READY, cluster({"status/state": None})],
        [],
        {PHASE: "Initializing"},
    ),
    Row("and Ray must answer", [job("Initializing"), cluster(), HEAD], [], {PHASE: "Initializing"}),
    Row("then the head is recorded", [job("Initializing"), *READY], [RECORDS_ATTEMPT], {PHASE: "Initializing"}),
    Row(
        "and only then does the job run",
        [job("Initializing", annotations=attempt()), *READY],
        [],
        {PHASE: "Running", "dashboardURL": "ray-head-svc.ml.svc.cluster.local:8265"},
    ),
    Row(
        "a sidecar does not wait for the cluster",
        [job("Initializing", SIDECAR), cluster({"status/state": None}), HEAD],
        [RECORDS_ATTEMPT],
    ),
    Row(
        "so a head that came and went may have run the job",
        [job("Initializing", SIDECAR), cluster(annotations={"rayledger.io/had-head": "true"})],
        [ANNOUNCES_FAILURE],
        HEAD_LOST,
    ),
    Row(
        "a start has its own deadline",
        [job("Initializing", {"spec/preRunningDeadlineSeconds": 100}), cluster()],
        [],
        failed("PreRunningDeadlineExceeded"),
    ),
    Row(
        "which is looked at on time",
        [job("Initializing", {"spec/preRunningDeadlineSeconds": 130}), cluster()],
        [],
        wakes_in=30,
    ),
    Row("an interactive job waits for its user", [job("Initializing", INTERACTIVE), *READY], [], {PHASE: "Waiting"}),
    Row(
        "who writes its id",
        [job("Waiting", INTERACTIVE | {"spec/jobId": "mine"}), *READY],
        [],
        {PHASE: "Running", "jobId": "mine"},
    ),
    Row("unless the cluster goes first", [job("Waiting", INTERACTIVE)], [ANNOUNCES_FAILURE], HEAD_LOST),
    Row(
        "what a late create made for an earlier attempt is deleted",
        [job("Initializing"), cluster(), cluster(name="earlier"), submitter(cluster="earlier")],
        ["delete raycluster/earlier", "delete job/train"],
    ),
)
def test_initializing(row):
    check(row)


@table(
    Row("nothing is submitted before Ray has been asked", running(), []),
    Row("a job that Ray lacks gets a submitter", [*running(), UNKNOWN_TO_RAY], ["create Job from submitter"]),
    Row("which is recorded", [*running(), submitter(), UNKNOWN_TO_RAY], [RECORDS_ATTEMPT]),
    Row("and never made again", [*running(has_submitter=True), UNKNOWN_TO_RAY], [], failed("SubmissionFailed")),
    Row("Jobs must be watched for that", [*running(), UNKNOWN_TO_RAY], ["event MissingRight"], unwatched=("Job",)),
    Row(
        "after the submitter ends, Ray gets time to show the job",
        [*running(has_submitter=True), submitter(10, Failed=""), UNKNOWN_TO_RAY],
        [],
        {PHASE: "Running"},
        wakes_in=20,
    ),
    Row(
        "and then the submission has failed",
        [*running(has_submitter=True), submitter(30, Failed=""), UNKNOWN_TO_RAY],
        [],
        failed("SubmissionFailed"),
    ),
    Row("in HTTPMode the prober submits", [*running(HTTP), UNKNOWN_TO_RAY], ["submit job"]),
    Row("once at a time", [*running(HTTP), UNKNOWN_TO_RAY, Tried("unanswered", 5)], [], wakes_in=10),
    Row("again after a failure", [*running(HTTP), UNKNOWN_TO_RAY, Tried("failed", 2, "timeout")], ["submit job"]),
    Row("but not after a refusal", [*running(HTTP), UNKNOWN_TO_RAY, Tried("rejected")], [], failed("SubmissionFailed")),
    Row("a job that Ray knows is not submitted", [*running(HTTP), ray_says("PENDING")], [], {"jobStatus": "PENDING"}),
    Row("an interactive job gets five minutes to appear", [*running(INTERACTIVE), UNKNOWN_TO_RAY], [], wakes_in=240),
    Row("and no more", [*running(INTERACTIVE, seconds_ago=300), UNKNOWN_TO_RAY], [], failed("SubmissionFailed")),
)
def test_submitting(row):
    check(row)


@table(
    Row("Ray's state is copied", [*running(), ray_says("RUNNING")], [], {PHASE: "Running", "jobStatus": "RUNNING"}),
    Row("success", [*running(), ray_says("SUCCEEDED")], [], {PHASE: "Complete", "succeeded": 1, "endTime": ago(0)}),
    Row(
        "a stopped job is complete, but no success",
        [*running(), ray_says("STOPPED")],
        [],
        {PHASE: "Complete", "succeeded": 0},
    ),
    Row("failure", [*running(), ray_says("FAILED")], [], failed("AppFailed")),
    Row(
        "the submitter gets time to copy the log",
        [*running(), submitter(), ray_says("SUCCEEDED", ended_ago=10)],
        [],
        {PHASE: "Running", "jobStatus": "SUCCEEDED"},
        wakes_in=20,
    ),
    Row(
        "silence decides nothing",
        [*running(RAN), ray_says(failure="timeout")],
        [],
        {PHASE: "Running", "jobStatusCheckFailureStartTime": ago(HOUR)},
    ),
    Row("a deleted cluster takes the job with it", running(RAN)[:1], [ANNOUNCES_FAILURE], HEAD_LOST),
    Row("so does a head that restarts", [*running(RAN), pod("ray-head", restarts=1)], [ANNOUNCES_FAILURE], HEAD_LOST),
    Row(
        "with fault tolerance the next head is asked",
        [*running(RAN), FAULT_TOLERANT, pod("ray-head", restarts=1)],
        [],
        {PHASE: "Running"},
    ),
    Row(
        "also if GCS's state is on a volume",
        [*running(RAN), cluster({"spec/gcsFaultToleranceOptions/backend": "rocksdb"}), pod("ray-head", restarts=1)],
        [],
        {PHASE: "Running"},
    ),
    Row("a job that Ray has forgotten is lost", [*running(RAN), UNKNOWN_TO_RAY], [ANNOUNCES_FAILURE], HEAD_LOST),
    Row(
        "one that an earlier head may have run is not submitted again",
        [*running(HTTP), ray_says(incarnation="second")],
        [ANNOUNCES_FAILURE],
        HEAD_LOST,
    ),
    Row(
        "the deadline ends it",
        [*running({"spec/activeDeadlineSeconds": 100}), ray_says("RUNNING")],
        [],
        failed("DeadlineExceeded"),
    ),
    Row(
        "unless it has a true result",
        [*running({"spec/activeDeadlineSeconds": 100}), ray_says("SUCCEEDED")],
        [],
        {PHASE: "Complete"},
    ),
    Row("the job's head Service is kept", [*running()[:3], ray_says("RUNNING")], ["create Service from head-service"]),
    Row(
        "a job that another operator submitted is adopted",
        [*running(), job("Running"), ray_says("RUNNING")],
        [RECORDS_ATTEMPT],
    ),
    Row(
        "an invalid edit does not keep it from ending",
        [*running(), job("Running", INVALID, annotations=attempt()), ray_says("SUCCEEDED")],
        ["event InvalidRayJobSpec"],
        {PHASE: "Complete"},
    ),
)
def test_running(row):
    check(row)


ONE_RETRY = {"spec/backoffLimit": 1}


@table(
    Row(
        "a failure within backoffLimit is retried",
        [*running(ONE_RETRY), ray_says("FAILED")],
        [],
        {PHASE: "Retrying", "failed": 1},
    ),
    Row(
        "the next one is final",
        [*running(ONE_RETRY | {"status/failed": 1}), ray_says("FAILED")],
        [],
        {PHASE: "Failed", "failed": 2},
    ),
    Row(
        "so is activeDeadlineSeconds",
        [*running(ONE_RETRY | {"spec/activeDeadlineSeconds": 100}), ray_says("RUNNING")],
        [],
        failed("DeadlineExceeded"),
    ),
    Row(
        "a retry deletes the cluster and the submitter",
        [job("Retrying"), cluster(), submitter()],
        ["delete raycluster/ray", "delete job/train"],
    ),
    Row("waits for the pods, so that two attempts never overlap", [job("Retrying"), HEAD], [], {PHASE: "Retrying"}),
    Row(
        "and begins again with only its counts",
        [job("Retrying", RAN | {"status/failed": 1})],
        [],
        {PHASE: None, "jobId": None, "rayClusterName": None, "jobStatus": None, "failed": 1},
    ),
    Row("suspension is stored first", [*running(SUSPEND), ray_says("RUNNING")], [], {PHASE: "Suspending"}),
    Row("a head that goes meanwhile is no failure", running(SUSPEND | RAN)[:2], [], {PHASE: "Suspending"}),
    Row("also before the job has started", [job("Initializing", SUSPEND)], [], {PHASE: "Suspending"}),
    Row("and finishes even if the flag is flipped back", [job("Suspending"), cluster()], ["delete raycluster/ray"]),
    Row("it is suspended once all is gone", [job("Suspending", SUSPEND)], [], {PHASE: "Suspended", "jobId": None}),
    Row("stays so", [job("Suspended", SUSPEND)], [], {PHASE: "Suspended"}),
    Row("and begins again when resumed", [job("Suspended")], [], {PHASE: None}),
)
def test_retries_and_suspension(row):
    check(row)


def ended(changes=None, result="SUCCEEDED"):
    """Ten seconds ago."""
    status = {"status/jobStatus": result, "status/endTime": ago(10)}
    return [job("Complete" if result == "SUCCEEDED" else "Failed", status | (changes or {})), cluster(), HEAD]


def rules(*listed):
    each = [{"policy": policy, "condition": {"jobStatus": on, "ttlSeconds": ttl}} for policy, on, ttl in listed]
    return {"spec/deletionStrategy/deletionRules": each}


LEGACY = {"spec/deletionStrategy": {"onSuccess": {"policy": "DeleteNone"}, "onFailure": {"policy": "DeleteCluster"}}}


@table(
    Row("by default the cluster is kept", ended(), ["event ClusterKept"]),
    Row("shutdownAfterJobFinishes deletes it", ended(SHUTDOWN), ["delete raycluster/ray"]),
    Row("after ttlSecondsAfterFinished", ended(SHUTDOWN | {"spec/ttlSecondsAfterFinished": 60}), [], wakes_in=50),
    Row(
        "or the job, if the policy says so",
        ended(SHUTDOWN),
        ["delete rayjob/train"],
        policy={"delete_finished_jobs": True},
    ),
    Row("a selected cluster is never deleted", [*ended(SELECTED | SHUTDOWN), cluster(owner=None)], []),
    Row(
        "rules apply in turn",
        ended(rules(("DeleteWorkers", "SUCCEEDED", 0), ("DeleteCluster", "SUCCEEDED", 60))),
        ["update RayCluster from without-workers"],
        wakes_in=50,
    ),
    Row(
        "the strongest that is due wins",
        ended(rules(("DeleteCluster", "SUCCEEDED", 0), ("DeleteSelf", "SUCCEEDED", 10))),
        ["delete rayjob/train"],
    ),
    Row("a rule for another ending does nothing", ended(rules(("DeleteSelf", "FAILED", 0))), ["event ClusterKept"]),
    Row("onFailure covers failures that Ray did not report", ended(LEGACY, result=""), ["delete raycluster/ray"]),
    Row("DeleteNone keeps everything", ended(LEGACY), []),
    Row(
        "a Ray job that outlives its RayJob's deadline is stopped",
        [*ended(result="RUNNING"), ray_says("RUNNING")],
        ["stop job", "event ClusterKept"],
    ),
    Row(
        "a submitter that could still submit is deleted",
        [*ended(result=""), submitter()],
        ["delete job/train", "event ClusterKept"],
    ),
    Row("deleting a running RayJob stops its Ray job", running(DELETED), ["stop job"]),
    Row("Ray gets a moment to answer", [*running(DELETED), Tried("unanswered", 4)], [], wakes_in=6),
    Row("and the finalizer goes whatever it says", [*running(DELETED), Tried("failed")], ["remove finalizer"]),
    Row("a finished one goes at once", ended(DELETED), ["remove finalizer"]),
)
def test_deletion(row):
    check(row)


def test_each_attempt_gets_new_names():
    _, first = plan_row(Row("", [job()], []))
    _, second = plan_row(Row("", [job("Retrying"), job()], []))
    assert first["jobId"] != second["jobId"]
    assert first["rayClusterName"] != second["rayClusterName"]


def test_a_refusal_can_be_masked_where_it_is_quoted():
    check_output_is_masked([*running(HTTP), UNKNOWN_TO_RAY, Tried("rejected", message=OUTPUT)])
