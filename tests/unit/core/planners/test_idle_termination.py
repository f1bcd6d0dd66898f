"""When an idle cluster is taken, kept and resumed."""

import shlex
from datetime import timedelta

import pytest

from rayledger_core.builders.autoscaler import add_sidecar
from rayledger_core.lint import check as lint
from rayledger_core.ray.spec_hashes import fingerprints
from rayledger_core.ray.validation import validate
from rayledger_proto.activity import ActivityProbed
from rayledger_proto.policy import Policy
from tests.support.building import ANNOTATIONS, HEAD, plain_cluster, plain_service
from tests.support.planning import DELETED, NOW, PAUSED, Row, Tried, ago, check, manifest, plan_row, ref, table
from tests.unit.core.planners.test_cluster import INVALID, PROVISIONED, cluster, ours, worker

TIMEOUT = {"rayledger.io/idle-timeout": "10m"}
DELETE = TIMEOUT | {"rayledger.io/idle-policy": "Delete"}
MISTYPED = {"rayledger.io/idle-timeout": "soon"}
MARKED = TIMEOUT | {"rayledger.io/idle-suspended": f"{ago(700)}/{ago(100)}"}
FIELD = {"spec/idleTerminationOptions/timeoutSeconds": 600}
FLAGGED = FIELD | {"spec/idleSuspend": True}
SUSPENDED = {"status/state": "suspended"}
FINALIZER = {"metadata/finalizers": ["ray.io/idle-termination-cleanup-finalizer"]}
SUSPENDS = ["annotate raycluster/ray idle-suspended", "delete pod/ray-head", "event IdleSuspended"]
RESUMES = ["annotate raycluster/ray -idle-suspended"]
SELECTS = {"entrypoint": "train", "clusterSelector": {"ray.io/cluster": "ray"}}
NIGHTLY = manifest("RayCronJob", "nightly", spec={"schedule": "@daily", "jobTemplate": SELECTS})


def probe(idle=None, age=1, **found):
    asked_at = NOW - timedelta(seconds=age)
    since = None if idle is None else asked_at - timedelta(seconds=idle)
    about = {"cluster": ref("RayCluster", "ray"), "head": ref("Pod", "ray-head")}
    return ActivityProbed(**about, restarts=0, asked_at=asked_at, idle_since=since, **found)


def running(annotations=TIMEOUT, changes=None, **head):
    return [*cluster(PROVISIONED | (changes or {}), annotations=annotations), ours("ray-head", **head)]


def stopped(annotations=MARKED, changes=None):
    return cluster(SUSPENDED | (changes or {}), annotations=annotations)


def job(state="", namespace="ml"):
    changes = {"metadata/namespace": namespace}
    return manifest("RayJob", "train", None, changes, spec=SELECTS, status={"jobDeploymentStatus": state})


@table(
    Row("without options nothing is said", [*running({}), probe(9999)], [], {"Idle": None}),
    Row("the idle time is announced", [*running(), probe(0)], ["event Idle"], {"Idle": "True NoWork"}),
    Row("once", [*running(), probe(0, 9), Tried("done", 5)], []),
    Row("the clock alone takes nothing", [*running(), probe(0, age=9999), Tried("done", 9000)], []),
    Row("a fresh probe past the timeout suspends it", [*running(), probe(600)], SUSPENDS),
    Row("or deletes it", [*running(DELETE), probe(600)], ["delete raycluster/ray"]),
    Row("the field wins", [*running(DELETE, FIELD), probe(600)], ["event QuestionableSpec", *SUSPENDS]),
    Row("an old probe does not", [*running(), probe(600, age=15)], []),
    Row("nor one of the head's last run", [*running(restarts=1), probe(600)], [], {"Idle": "Unknown NotProbed"}),
    Row("nor none", running(), [], {"Idle": "Unknown NotProbed"}),
    Row("work keeps it", [*running(), probe(work=("serve",))], [], {"Idle": "False InUse"}),
    Row("so does silence", [*running(), probe(unknown="Ray refused the token")], [], {"Idle": "Unknown NoAnswer"}),
    Row("and a RayJob that has just come", [*running(), probe(600), job()], [], {"Idle": "False Held"}),
    Row("but not one that is over", [*running(), probe(600), job("Complete")], SUSPENDS),
    Row("or in another namespace", [*running(), probe(600), job(namespace="other")], SUSPENDS),
    Row("a RayCronJob keeps it from deletion", [*running(DELETE), probe(600), NIGHTLY], [], {"Idle": "False Held"}),
    Row("but not from suspension", [*running(), probe(600), NIGHTLY], SUSPENDS),
    Row("pausing keeps it", [*running(TIMEOUT | PAUSED), probe(600)], [], {"Idle": "False Held"}),
    Row("so does starting", [*running(changes={"status/state": ""}), probe(600)], [], {"Idle": "False Held"}),
    Row("and an invalid spec", [*running(changes=INVALID), probe(600)], ["event InvalidRayClusterSpec"]),
    Row(
        "idleSuspend alone takes nothing", [*running({}, FLAGGED), probe(work=("serve",))], ["event IdleSuspendIgnored"]
    ),
    Row("the autoscaler's finalizer stays", [*running(changes=FINALIZER), probe(work=("serve",))], []),
    Row("until the cluster is deleted", running(changes=FINALIZER | DELETED), ["remove finalizer"]),
)
def test_a_running_cluster(row):
    check(row)


@table(
    Row(
        "it stays suspended",
        stopped(),
        [],
        {"Idle": "True IdleSuspended", "RayClusterSuspended": "True RayClusterSuspended"},
    ),
    Row(
        "its workers follow its head",
        [*stopped(), worker(0)],
        [],
        {"RayClusterSuspending": "True RayClusterSuspending"},
    ),
    Row("the annotation never takes a head", running(MARKED), RESUMES),
    Row("a RayJob resumes it", [*stopped(), job()], RESUMES),
    Row(
        "so does opting out",
        stopped(MARKED | {"rayledger.io/idle-timeout": ""}),
        ["event InvalidRayClusterSpec", *RESUMES],
    ),
    Row(
        "but not a mistyped timeout",
        stopped(MARKED | {"rayledger.io/idle-timeout": "soon"}),
        ["event InvalidRayClusterSpec"],
    ),
    Row("spec.suspend takes over", stopped(changes={"spec/suspend": True}), RESUMES),
    Row(
        "idleSuspend: false resumes it",
        stopped({"rayledger.io/idle-suspended": f"{ago(9)}/{ago(1)}"}, FIELD | {"spec/idleSuspend": False}),
        RESUMES,
    ),
    Row("idleSuspend is cleared on a resume", stopped({}, FLAGGED), RESUMES),
)
def test_a_suspended_cluster(row):
    check(row)


def test_the_writes_hold_only_for_what_was_seen():
    mark, head, _ = plan_row(Row("", [*running({}, FIELD), probe(600, age=4)], []))[0].actions
    [whole] = plan_row(Row("", [*running(DELETE), probe(600, age=4)], []))[0].actions
    assert (mark.spec, mark.version, whole.version) == ({"idleSuspend": True}, "1", "1")
    assert head.expires_at == whole.expires_at == NOW + timedelta(seconds=11)


@pytest.mark.parametrize(
    ("obj", "level", "field"),
    [
        (plain_cluster({"spec/idleTerminationOptions": {}}), "invalid", "Options.timeoutSeconds"),
        (plain_cluster({"spec/idleTerminationOptions/timeoutSeconds": 0}), "invalid", "Options.timeoutSeconds"),
        (plain_cluster(FIELD | {"spec/idleTerminationOptions/policy": "delete"}), "invalid", "Options.policy"),
        (plain_cluster({ANNOTATIONS: {"rayledger.io/idle-timeout": "0s"}}), "invalid", "idle-timeout]"),
        (plain_cluster({ANNOTATIONS: TIMEOUT | {"rayledger.io/idle-policy": "Stop"}}), "invalid", "idle-policy]"),
        (plain_cluster({ANNOTATIONS: {"rayledger.io/idle-policy": "Delete"}}), "warning", "idle-policy]"),
        (plain_cluster(FIELD | {f"{HEAD}/rayStartParams/include-dashboard": "false"}), "warning", "dashboard]"),
        (plain_service(FIELD), "invalid", "rayClusterConfig.idleTerminationOptions"),
        (plain_service() | {"metadata": {"name": "chat", "annotations": TIMEOUT}}, "warning", "idle-timeout]"),
        (plain_service() | {"metadata": {"name": "chat", "annotations": MISTYPED}}, "warning", "idle-timeout]"),
    ],
)
def test_options_that_cannot_work_are_named(obj, level, field):
    assert {(each.level, each.field.endswith(field)) for each in validate(obj)} == {(level, True)}


def test_only_an_autoscaler_that_would_read_the_field_is_started_differently():
    def start(changes):
        pod = {"containers": [{"name": "ray"}]}
        add_sidecar(plain_cluster({"spec/enableInTreeAutoscaling": True} | changes), pod, Policy())
        return shlex.split(pod["containers"][1]["args"][0])

    assert start({ANNOTATIONS: TIMEOUT}) == start({})
    python, _, program, *arguments = start(FIELD)
    assert (python, arguments) == ("python", start({})[1:])
    assert "IDLE_TERMINATION_OPTIONS_KEY" in program


def test_check_points_to_the_annotations():
    found = {each.code: each for each in lint(plain_cluster(FLAGGED | {"metadata/uid": ""}))}
    assert "rayledger.io/idle-timeout" in found["idle-options-pruned"].fix
    assert "idle-suspend-pinned" in found


def test_opting_in_replaces_no_pod():
    assert fingerprints(plain_cluster(FLAGGED)) == fingerprints(plain_cluster())
