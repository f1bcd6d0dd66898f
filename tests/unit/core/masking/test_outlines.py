"""What is left of a workload's output when it may hold a secret that we do not know."""

import json

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from rayledger_core.masking.outlines import outline
from rayledger_core.masking.output import output_in, rewrite_output
from rayledger_core.state.log_data import without_output
from rayledger_proto.base import Ref
from rayledger_proto.decisions import Acted
from rayledger_proto.jobs import JobProbed, JobState
from rayledger_proto.probes import (
    ContainerCaptured,
    HeadProbed,
    MemoryKill,
    RayNode,
    ServeApp,
    ServeDeployment,
    ServeState,
)
from tests.support.recordings import FOLDER, Rounds

PASSWORD = "Tr0ub4dor-made-up"
SAID = f"ValueError: cannot log in with {PASSWORD}"
FAILED_JOB = f"""\
Job entrypoint command failed with exit code 1, last available logs (truncated to 20,000 chars):
connecting as etl/{PASSWORD}
Traceback (most recent call last):
  File "/tmp/ray/working_dir_files/https_etl_{PASSWORD}_example_com/etl.py", line 3, in <module>
    run(["mysql", "-p{PASSWORD}"])
subprocess.CalledProcessError: Command '['mysql', '-uetl', '-p{PASSWORD}', 'shop']' returned non-zero exit status 1.
"""


def test_a_failed_job_keeps_its_exit_code_and_the_type_and_place_of_its_exception():
    assert outline(FAILED_JOB).splitlines() == [
        "Job entrypoint command failed with exit code 1, last available logs [...]",
        "Traceback (most recent call last):",
        '  File "etl.py", line 3, in <module>',
        "subprocess.CalledProcessError: [...] returned non-zero exit status 1.",
    ]


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("", ""),
        ("hunter2", "[...]"),
        ("ModuleNotFoundError: No module named 'torch.cuda'", "ModuleNotFoundError: No module named 'torch.cuda'"),
        ("\x1b[31mray.exceptions.RayTaskError(KeyError): 'x'", "ray.exceptions.RayTaskError(KeyError): [...]"),
        ("the password is TopSecretError", "[...]"),
        ("Liveness probe failed: sh: check: not found", "Liveness probe failed: [...]: not found"),
        (
            "Readiness probe failed: bash: wget: command not found",
            "Readiness probe failed: bash: wget: command not found",
        ),
        ("ray job SUCCEEDED", "ray job SUCCEEDED"),
        ("  gcs_server [exit code=-9]", "gcs_server [exit code=-9]"),
        ("spec.serveConfigV2.applications[0].args: got 'x'", "spec.serveConfigV2.applications[0].args: [...]"),
    ],
)
def test_what_is_kept(text, kept):
    assert outline(text) == kept


PIECES = st.sampled_from(
    [
        *FAILED_JOB.replace(PASSWORD, "x").splitlines(),
        *("ValueError", "ValueError: ", "app.LoginError: ", "No module named 'torch'", "exit code 1", "exit code "),
        *("Connection refused", "not found", "Liveness probe failed: ", "raylet [exit code=1]", "[...]", "[masked]"),
        *("No module named ", "File ", "Traceback", "1 validation error", "Redis", "SIGKILL", "\x1b[31m"),
        *(" ", ": ", ":", "\n", "\r", "\t", "(", ")", ", ", "=", "-p", "/", '"', "é"),
    ]
)
TEXTS = st.lists(PIECES, max_size=12).map("".join)
CANARIES = st.sampled_from([PASSWORD, "summer2024", "correcthorse", "Zebra", "83750912", "QUJDREVGRw==", "пароль"])


@seed(1)
@settings(max_examples=400, deadline=None, database=None)
@given(TEXTS, CANARIES, TEXTS)
def test_a_canary_outside_the_recognised_fields_never_survives(before, canary, after):
    # Written against a name with nothing between, it would be a part of that name.
    for text in (f"{before} {canary} {after}", f"{before}\n{canary}\n{after}", f"{before}={canary}&{after}"):
        kept = outline(text)
        assert canary not in kept
        assert outline(kept) == kept


def test_an_outline_is_short_however_long_the_text():
    kept = outline("".join(f'  File "a.py", line {n}, in f\n' for n in range(5000)) + "KeyError " * 5000)
    assert len(kept) < 6000
    assert outline(kept) == kept


def ended(message):
    return {"name": "ray", "state": {"terminated": {"exitCode": 1, "message": message}}}


def condition(reason, message):
    return {"conditions": [{"type": "Ready", "reason": reason, "message": message}]}


HEAD_ENDED = condition("Error", f"containers with unready status: [ray]; ray: {SAID}")
APPS = {"applicationStatuses": {"a": {"message": SAID, "serveDeploymentStatuses": {"d": {"message": SAID}}}}}


@pytest.mark.parametrize(
    "obj",
    [
        {"kind": "RayJob", "status": {"message": SAID, "reason": "AppFailed"}},
        {"kind": "RayJob", "status": {"message": SAID, "jobDeploymentStatus": "Running"}},
        {"kind": "RayJob", "status": {"message": f"Ray refused the job: {SAID}", "reason": "SubmissionFailed"}},
        {"kind": "RayJob", "status": {"rayClusterStatus": HEAD_ENDED}},
        {"kind": "RayCluster", "status": HEAD_ENDED},
        {
            "kind": "RayCluster",
            "metadata": {"annotations": {"rayledger.io/serve": json.dumps({"rejected": {"message": SAID}})}},
        },
        {"kind": "RayService", "status": {"pendingServiceStatus": APPS}},
        {"kind": "RayService", "status": condition("Initializing", f"chat-x: app a is DEPLOY_FAILED: {SAID}")},
        {"kind": "Pod", "status": {"containerStatuses": [ended(SAID)]}},
        {"kind": "Pod", "status": {"initContainerStatuses": [{"lastState": ended(SAID)["state"]}]}},
        {
            "kind": "Pod",
            "status": {
                "containerStatuses": [{"state": {"waiting": {"reason": "PostStartHookError", "message": SAID}}}]
            },
        },
        {"kind": "Event", "reason": "Unhealthy", "message": f"Readiness probe failed: {SAID}"},
        {"kind": "Event", "reason": "FailedToUpdateServeApplications", "message": SAID},
        {"kind": "Event", "reason": "DeletedHeadPod", "message": f"Deleted; Ray container terminated status: {SAID}"},
        {"kind": "Event", "reason": "SomethingNew", "message": SAID},
    ],
)
def test_output_is_found_wherever_an_object_holds_it(obj):
    assert output_in(obj)
    kept = rewrite_output(obj["kind"], obj, outline)
    assert PASSWORD not in json.dumps(kept)
    assert "ValueError" in json.dumps(kept)
    assert not output_in(kept)


@pytest.mark.parametrize(
    "obj",
    [
        {
            "kind": "RayJob",
            "status": {"message": "it ran past activeDeadlineSeconds (5)", "reason": "DeadlineExceeded"},
        },
        {"kind": "RayCluster", "status": condition("FailedCreateHeadPod", 'pods "a" is forbidden: exceeded quota')},
        {
            "kind": "RayCluster",
            "status": condition("ErrImagePull", "containers with unready status: [a]; a: no image x"),
        },
        {"kind": "Pod", "status": {"reason": "Evicted", "message": "The node was low on resource: memory."}},
        {"kind": "Event", "reason": "FailedScheduling", "message": "0/1 nodes are available: 1 Insufficient cpu."},
        {"kind": "Event", "reason": "Failed", "message": 'Error: secret "absent" not found'},
    ],
)
def test_the_words_of_kubernetes_and_operators_stay(obj):
    assert not output_in(obj)


REF = Ref(kind="RayCluster", name="a")
APP = ServeApp(status="DEPLOY_FAILED", message=SAID, deployments={"d": ServeDeployment(status="", message=SAID)})


@pytest.mark.parametrize(
    "payload",
    [
        HeadProbed(
            cluster=REF,
            head=REF,
            restarts=0,
            route="direct",
            serve=ServeState(apps={"a": APP}),
            nodes=(RayNode(ip="", alive=False, death=SAID),),
            memory_kills=(MemoryKill(victim="pid 1", message=SAID),),
        ),
        JobProbed(job=REF, job_id="a", cluster=REF, head=REF, restarts=0, state=JobState(status="", message=SAID)),
        ContainerCaptured(pod=REF, container="a", run=0, state="terminated", message=SAID, log=SAID),
        Acted(decision="a", index=0, owner=REF, outcome="rejected", message=SAID),
        Acted(decision="a", index=0, owner=REF, outcome="unknown", message=f"Ray answered 500: {SAID}"),
    ],
)
def test_an_event_without_its_output(payload):
    kept = without_output(payload)
    assert PASSWORD not in kept.model_dump_json()
    assert "ValueError" in kept.model_dump_json()
    assert without_output(kept) is kept


@pytest.mark.full
@pytest.mark.parametrize("name", sorted(file.name.partition(".")[0] for file in FOLDER.glob("*.xz")))
def test_real_incidents_are_diagnosed_alike_from_outlines(name):
    def diagnosed(alter):
        return [(each.owner.name, each.kind, each.severity, each.blame) for each in Rounds.over(name, alter).incidents]

    outlined = diagnosed(lambda event: event.model_copy(update={"data": without_output(event.data)}))
    assert outlined == diagnosed(lambda event: event) != []
