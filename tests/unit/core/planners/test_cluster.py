"""What the RayCluster planner does in each state."""

from dataclasses import replace

from rayledger_core.ray.spec_hashes import fingerprints
from tests.simulation.manifests import PASSWORD, cluster_spec, group
from tests.support.building import GROUP, HEAD, HEAD_RAY, WORKER_RAY
from tests.support.planning import (
    DELETED,
    HOUR,
    OUTPUT,
    PAUSED,
    Row,
    Tried,
    ago,
    built,
    check,
    check_output_is_masked,
    conditions,
    manifest,
    plan_row,
    pod,
    table,
)

OWNER = "RayCluster/ray"
AUTOSCALING = {"spec/enableInTreeAutoscaling": True, "spec/autoscalerOptions/version": "v2"} | {
    f"{each}/resources/limits/cpu": "1" for each in (HEAD_RAY, WORKER_RAY)
}
RECREATE = {"spec/upgradeStrategy/type": "Recreate"}
SUSPEND = {"spec/suspend": True}
INVALID = {f"{GROUP}/minReplicas": 9, "metadata/generation": 2}
REDIS = {"spec/gcsFaultToleranceOptions/redisAddress": "redis:6379"}
FAULT_TOLERANT = REDIS | {"metadata/finalizers": ["ray.io/gcs-ft-redis-cleanup-finalizer"]}
NEW_HEAD_IMAGE, NEW_WORKER_IMAGE = {f"{HEAD_RAY}/image": "ray:new"}, {f"{WORKER_RAY}/image": "ray:new"}
ROLLING = {"rayledger.io/rolling-update": "1"}
PROVISIONED = {"status/state": "ready"}


def ray(changes=None, workers=0, name="ray", **metadata):
    return manifest("RayCluster", name, None, changes, spec=cluster_spec(group(replicas=workers)), **metadata)


def cluster(changes=None, workers=0, **metadata):
    """With its head Service."""
    owner = ray(changes, workers, **metadata)
    return [owner, built("companion", owner, kind="Service", name="ray-head-svc")]


def ours(name, state="ready", **more):
    """A pod that rayledger made from the unchanged spec."""
    template = fingerprints(ray())["template/headgroup" if "head" in name else "template/small"]
    annotations = {"rayledger.io/template": template, "ray.io/kuberay-version": "rayledger"}
    return pod(name, state=state, annotations=annotations, **more)


def worker(index, state="ready", **more):
    return ours(f"w{index}", state, labels={"ray.io/worker-group-replica-index": str(index)}, **more)


def host(replica, index, state="ready"):
    labels = {"ray.io/worker-group-replica-index": str(replica), "ray.io/worker-group-replica-name": f"r{replica}"}
    return ours(f"r{replica}-{index}", state, labels=labels)


def multi_host(replicas):
    given = cluster({f"{GROUP}/numOfHosts": 2}, replicas)
    return [*given, built("companion", given[0], kind="Service", name="ray-headless"), HEAD_POD]


def terminating(name, seconds, state="ready"):
    return ours(name, state, changes={"metadata/deletionTimestamp": ago(seconds)})


HEAD_POD = ours("head")
TOKEN = "create Secret from prerequisite"
NEW_HEAD = [TOKEN, "create pods of headgroup"]


@table(
    Row(
        "a new cluster gets its Service, head and workers at once",
        [ray(workers=2)],
        ["create Service from companion", *NEW_HEAD, "create pods of small 0 1"],
    ),
    Row("a running head is left alone", [*cluster(), HEAD_POD], []),
    Row("so is one that has restarted", [*cluster(), ours("head", restarts=3)], []),
    Row(
        "what the autoscaler needs comes before the head",
        cluster(AUTOSCALING),
        [
            TOKEN,
            *(f"create {kind} from prerequisite" for kind in ("ServiceAccount", "Role", "RoleBinding")),
            "create pods of headgroup",
        ],
    ),
    Row("a dead head is deleted before it is replaced", [*cluster(), ours("head", "dead")], ["delete pod/head"]),
    Row(
        "the prober gets a moment to save its log",
        [*cluster(), ours("head", "dead")],
        [],
        wakes_in=2,
        policy={"capture_logs": True},
    ),
    Row(
        "a head that keeps dying is replaced after a backoff",
        [*cluster(), ours("head", "dead"), Tried("done", 5), Tried("done", 4)],
        [],
        {"Reconciling": "True ReplacementBackOff"},
        wakes_in=6,
    ),
    Row(
        "a terminating head is waited for",
        [*cluster(), terminating("head", 10)],
        [],
        {"Reconciling": "True HeadPodTerminating"},
        wakes_in=20,
    ),
    Row("but not for long, since its node may be lost", [*cluster(), terminating("head", 31)], NEW_HEAD),
    Row("unless the next head would share its Redis", [*cluster(FAULT_TOLERANT), terminating("head", HOUR)], []),
    Row("one that has stopped is no danger", [*cluster(FAULT_TOLERANT), terminating("head", 0, "dead")], NEW_HEAD),
    Row(
        "a fixed name must be free first",
        [*cluster(), terminating("head", HOUR, "dead")],
        [],
        policy={"deterministic_head_pod_name": True},
    ),
    Row(
        "a second head from a late create is deleted",
        [*cluster(), HEAD_POD, ours("head-2", age=HOUR - 5)],
        ["delete pod/head-2"],
    ),
    Row(
        "any other second head is left to a person",
        [*cluster(), HEAD_POD, pod("head-2")],
        ["event MultipleHeadPods"],
        {"Stalled": "True MultipleHeadPods"},
    ),
    Row(
        "a provisioned cluster may forbid a second head",
        cluster(PROVISIONED, annotations={"ray.io/disable-provisioned-head-restart": "true"}),
        ["event HeadPodLost"],
    ),
    Row(
        "a sidecar job's first head is recorded as its last",
        [
            *cluster(
                annotations={"ray.io/disable-provisioned-head-restart": "true"},
                labels={"ray.io/job-submission-mode": "SidecarMode"},
            ),
            HEAD_POD,
        ],
        ["annotate raycluster/ray had-head"],
    ),
    Row(
        "a new template only marks the pods as outdated",
        [*cluster(NEW_HEAD_IMAGE), HEAD_POD],
        [],
        {"PodsOutdated": "True TemplateChanged"},
    ),
    Row(
        "with Recreate, a new head template replaces every pod",
        [*cluster(NEW_HEAD_IMAGE | RECREATE, 2), HEAD_POD, worker(0)],
        ["delete pod/head pod/w0"],
    ),
    Row(
        "another operator's head is adopted, not replaced",
        [*cluster(RECREATE), pod("head")],
        ["annotate pod/head template", "annotate pod/head kuberay-version"],
    ),
    Row(
        "a lost label is put back",
        [*cluster(), ours("head", changes={"metadata/labels": {"ray.io/node-type": "head"}})],
        ["label pod/head cluster name created-by identifier group is-ray-node"],
    ),
)
def test_head(row):
    check(row)


@table(
    Row(
        "missing workers take the free indexes",
        [*cluster(workers=3), HEAD_POD, worker(1)],
        ["create pods of small 0 2"],
    ),
    Row("replicas is capped by maxReplicas", [*cluster(workers=9), HEAD_POD], ["create pods of small 0 1 2 3"]),
    Row("and raised to minReplicas", [*cluster({f"{GROUP}/minReplicas": 1}), HEAD_POD], ["create pods of small 0"]),
    Row("workers wait for a replaced head", [*cluster(workers=2), worker(0)], NEW_HEAD),
    Row(
        "a terminating worker does not count",
        [*cluster(workers=1), HEAD_POD, terminating("w0", 0)],
        ["create pods of small 0"],
    ),
    Row(
        "a dead worker holds its place until it goes",
        [*cluster(workers=1), HEAD_POD, worker(0, "dead")],
        ["delete pod/w0", "event OOMKilled"],
    ),
    Row(
        "surplus workers go pending first, then unready, then newest",
        [*cluster(workers=1), HEAD_POD, worker(0, age=5), worker(1), worker(2, "unready"), worker(3, "pending")],
        ["delete pod/w3 pod/w2 pod/w0"],
    ),
    Row("only the autoscaler chooses its surplus", [*cluster(AUTOSCALING), HEAD_POD, worker(0)], []),
    Row(
        "unless the policy says otherwise",
        [*cluster(AUTOSCALING), HEAD_POD, worker(0)],
        ["delete pod/w0"],
        policy={"random_pod_delete": True},
    ),
    Row(
        "workersToDelete names who goes",
        [*cluster(AUTOSCALING | {f"{GROUP}/scaleStrategy/workersToDelete": ["w0"]}, 1), HEAD_POD, worker(0), worker(1)],
        ["delete pod/w0"],
    ),
    Row(
        "a suspended group is emptied",
        [*cluster({f"{GROUP}/suspend": True}, 1), HEAD_POD, worker(0)],
        ["delete pod/w0"],
    ),
    Row("so is one that left the spec", [*cluster(), HEAD_POD, worker(0, group="old")], ["delete pod/w0"]),
    Row("the hosts of a replica are created together", multi_host(2), ["create pods of small 0 0 1 1"]),
    Row(
        "and die together",
        [*multi_host(1), host(0, 0), host(0, 1, "dead")],
        ["delete pod/r0-1 pod/r0-0", "event OOMKilled"],
    ),
    Row(
        "a replica that lacks a host is made anew",
        [*multi_host(1), host(0, 0)],
        ["delete pod/r0-0", "create pods of small 1 1"],
    ),
    Row("a new template replaces nothing by default", [*cluster(NEW_WORKER_IMAGE, 1), HEAD_POD, worker(0)], []),
    Row(
        "Recreate replaces the whole group",
        [*cluster(NEW_WORKER_IMAGE | RECREATE, 2), HEAD_POD, worker(0), worker(1)],
        ["delete pod/w1 pod/w0"],
    ),
    Row(
        "a rolling update keeps to its budget",
        [*cluster(NEW_WORKER_IMAGE, 2, annotations=ROLLING), HEAD_POD, worker(0), worker(1)],
        ["delete pod/w1"],
    ),
    Row(
        "an unavailable worker uses the budget up",
        [*cluster(NEW_WORKER_IMAGE, 2, annotations=ROLLING), HEAD_POD, worker(0, "unready"), worker(1)],
        ["delete pod/w0"],
    ),
    Row(
        "another operator's worker is adopted",
        [*cluster(workers=1, annotations=ROLLING), HEAD_POD, pod("w0")],
        ["annotate pod/w0 template"],
    ),
    Row(
        "an edit that may or may not concern it is left to a person",
        [
            *cluster({"metadata/generation": 2, "status/desiredWorkerReplicas": 1}, 1, annotations=ROLLING),
            HEAD_POD,
            pod("w0"),
        ],
        ["annotate pod/w0 template unconfirmed-spec"],
    ),
)
def test_workers(row):
    check(row)


SERVICE = cluster()[1]


@table(
    Row("a missing Service is created", [ray(), HEAD_POD], ["create Service from companion"]),
    Row(
        "a changed one is restored",
        [ray(), SERVICE | {"spec": SERVICE["spec"] | {"selector": {"app": "other"}}}, HEAD_POD],
        ["update Service from companion"],
    ),
    Row(
        "a headless one is deleted to change its type",
        [ray({f"{HEAD}/serviceType": "NodePort"}), SERVICE, HEAD_POD],
        ["delete service/ray-head-svc"],
    ),
    Row(
        "an Ingress is made if asked for",
        [*cluster({f"{HEAD}/enableIngress": True}), HEAD_POD],
        ["create Ingress from companion"],
    ),
    Row(
        "children that the spec no longer asks for go, except Services",
        [
            *cluster(),
            HEAD_POD,
            *(manifest(kind, "old", OWNER) for kind in ("Ingress", "PodDisruptionBudget", "Service")),
        ],
        ["delete ingress/old", "delete poddisruptionbudget/old"],
    ),
    Row(
        "a kind that cannot be watched is not written blindly",
        [*cluster({f"{HEAD}/enableIngress": True}), HEAD_POD],
        ["event MissingRight"],
        unwatched=("Ingress",),
    ),
    Row(
        "a spec with a secret is copied, to rebuild pods from",
        [*cluster({f"{HEAD_RAY}/env": [PASSWORD | {"value": "masked:0123456789ab"}]}), HEAD_POD],
        ["update Secret from kept-spec"],
    ),
)
def test_children(row):
    check(row)


SUSPENDING = {"status/conditions": conditions(RayClusterSuspending="RayClusterSuspending")}
SUSPENDED = {"status/conditions": conditions(RayClusterSuspended="RayClusterSuspended"), "status/state": "suspended"}


@table(
    Row(
        "the condition is stored before any pod goes",
        [*cluster(SUSPEND), HEAD_POD],
        [],
        {"RayClusterSuspending": "True RayClusterSuspending"},
    ),
    Row("then every pod goes", [*cluster(SUSPEND | SUSPENDING, 1), HEAD_POD, worker(0)], ["delete pod/head pod/w0"]),
    Row("even if the flag is flipped back", [*cluster(SUSPENDING), HEAD_POD], ["delete pod/head"]),
    Row(
        "it is suspended once they are gone",
        cluster(SUSPEND | SUSPENDING | PROVISIONED),
        [],
        {"state": "suspended", "RayClusterSuspended": "True RayClusterSuspended", "Ready": None},
    ),
    Row("a resumed cluster starts afresh", cluster(SUSPENDED, 1), [*NEW_HEAD, "create pods of small 0"]),
)
def test_suspension(row):
    check(row)


def deleted(changes=None, **metadata):
    return ray(FAULT_TOLERANT | DELETED | (changes or {}), **metadata)


def cleanup_job(**holding):
    return manifest("Job", "ray-redis-cleanup", OWNER, status={"conditions": conditions(**holding)})


SHARED = {"spec/gcsFaultToleranceOptions/externalStorageNamespace": "shared"}
GIVES_UP = ["event ForceDeletedStuckCluster", "remove finalizer"]


@table(
    Row("a fault-tolerant cluster gets its finalizer before anything else", [ray(REDIS)], ["add finalizer"]),
    Row("unless clean-up is off", cluster(REDIS), NEW_HEAD, policy={"redis_cleanup": False}),
    Row("any other is left to the garbage collector", [ray(DELETED), HEAD_POD], []),
    Row("the head stops first", [deleted(), HEAD_POD], ["delete pod/head"]),
    Row("and is waited for", [deleted(), terminating("head", 0)], [], {"Reconciling": "True CleaningUpRedis"}, 300),
    Row("then a Job clears Redis", [deleted()], ["create Job from redis-cleanup"]),
    Row("only one", [deleted(), cleanup_job()], []),
    Row("the finalizer goes when it completes", [deleted(), cleanup_job(Complete="")], ["remove finalizer"]),
    Row("or fails", [deleted(), cleanup_job(Failed="")], GIVES_UP),
    Row("or takes too long", [deleted({"metadata/deletionTimestamp": ago(300)}), cleanup_job()], GIVES_UP),
    Row(
        "an annotation sets how long",
        [deleted(annotations={"ray.io/gcs-ft-deletion-timeout": "10m"}), cleanup_job()],
        [],
        wakes_in=600,
    ),
    Row(
        "no Job can be made in a namespace that is being deleted",
        [deleted(), Tried("failed", message="namespace ml is being terminated")],
        GIVES_UP,
    ),
    Row(
        "data that another cluster uses stays",
        [deleted(SHARED), ray(REDIS | SHARED, name="other")],
        ["event RedisCleanupSkipped", "remove finalizer"],
    ),
    Row(
        "if both go, both heads stop first",
        [deleted(SHARED), deleted(SHARED, name="other"), pod("other-head", "other")],
        [],
        wakes_in=2,
    ),
)
def test_finalizing(row):
    check(row)


@table(
    Row(
        "all pods ready",
        [*cluster(workers=1), HEAD_POD, worker(0)],
        [],
        {
            "state": "ready",
            "Ready": "True AllPodsReady",
            "Reconciling": None,
            "RayClusterProvisioned": "True AllPodRunningAndReadyFirstTime",
            "head/podName": "head",
            "head/serviceIP": "192.0.2.1",
            "readyWorkerReplicas": 1,
            "desiredWorkerReplicas": 1,
            "maxWorkerReplicas": 4,
            "observedGeneration": 1,
        },
    ),
    Row(
        "starting",
        [*cluster(), ours("head", "pending")],
        [],
        {"state": None, "Ready": "False HeadPodNotReady", "RayClusterProvisioned": "False RayClusterPodsProvisioning"},
    ),
    Row(
        "the state stays ready when a pod fails, or Kueue would evict the cluster",
        [*cluster(PROVISIONED, 1), HEAD_POD, worker(0, "unready")],
        [],
        {"state": "ready", "Ready": "False WorkersNotReady", "Reconciling": "True WorkersNotReady"},
    ),
    Row(
        "a stuck pod gives its reason",
        [*cluster(), ours("head", "unschedulable")],
        ["event Unschedulable"],
        {"Ready": "False Unschedulable", "HeadPodReady": "False Unschedulable"},
    ),
    Row("an Event is recorded once", [*cluster(), ours("head", "unschedulable"), Tried("done", 60)], []),
    Row(
        "a refused create is reported while it backs off",
        [*cluster(), Tried("failed", message="exceeded quota")],
        [],
        {"ReplicaFailure": "True FailedCreateHeadPod"},
        wakes_in=2,
    ),
    Row("and is then tried again", [*cluster(), Tried("failed", 2, "exceeded quota")], NEW_HEAD),
    Row("no status is written beside other writes", cluster(), NEW_HEAD, {"observedGeneration": None}),
)
def test_status(row):
    check(row)


@table(
    Row("a paused cluster is only reported on", [ray(annotations=PAUSED)], [], {"Reconciling": "True Paused"}),
    Row(
        "one with another manager is not touched",
        [ray({"spec/managedBy": "kueue.x-k8s.io/multikueue"})],
        [],
        {"Ready": None},
    ),
    Row(
        "an invalid spec starts nothing",
        [ray(INVALID)],
        ["event InvalidRayClusterSpec"],
        {"Stalled": "True InvalidRayClusterSpec"},
    ),
    Row(
        "after an invalid edit, pods are rebuilt from the last valid spec",
        [*cluster(workers=1), HEAD_POD, ray(INVALID, 3)],
        ["event InvalidRayClusterSpec", "create pods of small 0 (kept)"],
    ),
)
def test_when_the_spec_is_not_followed(row):
    check(row)


def test_a_status_that_is_up_to_date_is_not_written_again():
    row = Row("", [*cluster(), HEAD_POD], [])
    first, status = plan_row(row)
    second, _ = plan_row(replace(row, given=[*row.given, ray({"status": status})]))
    assert ([action.do for action in first.actions], second.actions) == (["patch-status"], ())


def test_only_a_healthy_start_may_put_off_its_status():
    def can_wait(state):
        return plan_row(Row("", [*cluster(), ours("head", state)], []))[0].can_wait

    assert [can_wait(state) for state in ("pending", "unschedulable", "ready")] == [True, False, False]


def test_a_containers_output_can_be_masked_where_it_is_quoted():
    state = {"waiting": {"reason": "PostStartHookError", "message": OUTPUT}}
    check_output_is_masked([*cluster(), ours("head", "unready", changes={"status/containerStatuses/0/state": state})])
