"""The innermost error of what a workload printed, and the field of the spec behind it."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from rayledger_core.causes.error_families import FAMILIES, family_of
from rayledger_core.diagnosis.claims import quoted
from rayledger_core.diagnosis.spec_fields import HEAD, read_error
from rayledger_core.diagnosis.text import error_line, outline_line
from rayledger_core.masking.outlines import outline
from rayledger_core.ray.errors import bearing_on_failure, innermost_error
from rayledger_core.state.objects import read
from rayledger_proto.base import Position, Ref
from rayledger_proto.observations import ObjectObserved

RAY = '  File "/usr/lib/python3.11/site-packages/ray/_private/worker.py", line 9, in get\n    raise value'
OWN = '  File "/tmp/ray/working_dir_files/x/shop.py", line 12, in load\n    go()'
START = "Traceback (most recent call last):"
CONSTRUCTOR = f"""The deployment failed to start 3 times in a row. See controller logs for details. Error:
\x1b[36mray::ServeReplica:a:B.initialize_and_get_metadata()\x1b[39m (pid=1, ip=10.0.0.1)
{RAY}
RuntimeError: {START}
{RAY}
{OWN}
{RAY}
KeyError: 'MODEL_PATH'"""
CHAINED = f"""{START}
{OWN}
socket.gaierror: [Errno -2] Name or service not known

The above exception was the direct cause of the following exception:

{START}
{RAY}
shop.NoDatabase: db is away
Exception ignored in: <function A.__del__>
{START}
{RAY}
AttributeError: 'NoneType' object has no attribute 'close'"""
TASK = f"{START}\n{RAY}\nray.exceptions.RayTaskError(AssertionError): ray::f() (pid=3)\n{OWN}\nAssertionError"
PIP = f"""runtime_env setup failed: Failed to set up runtime environment.
{START}
{RAY}
ray._private.runtime_env.utils.SubprocessCalledProcessError: Run cmd[9] failed with the following details.
Last 50 lines of stdout:
    ERROR: Could not find a version that satisfies the requirement torhc==2.1
    ERROR: No matching distribution found for torhc==2.1"""
DIED = f"""{START}
{OWN}
ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.
\tclass_name: Loader
\tactor_id: 0123
The actor is dead because its worker process has died. Worker exit type: SYSTEM_ERROR"""
PYDANTIC = "pydantic.ValidationError: 1 validation error for Args\nsize\n  Field required [type=missing]"
CLICK = "Usage: ray start [OPTIONS]\nTry 'ray start --help' for help.\n\nError: No such option: --num-cpu"
CHECK = "[2026-01-01 10:00:00,1 C 1 1] a.cc:1: Please report it. Check failed: reply Redis is away\n*** StackTrace"
ERRORS = [
    (CONSTRUCTOR, "KeyError: 'MODEL_PATH'", "shop.py, line 12"),
    (CHAINED, "Name or service not known -> shop.NoDatabase: db is away", "shop.py, line 12"),
    (TASK, "AssertionError", "shop.py, line 12"),
    (PIP, "ERROR: No matching distribution found for torhc==2.1", ""),
    (
        DIED,
        "Loader The actor is dead because its worker process has died. Worker exit type: SYSTEM_ERROR",
        "shop.py, line 12",
    ),
    (PYDANTIC, "for Args size Field required [type=missing]", ""),
    (CLICK, "Error: No such option: --num-cpu", ""),
    (CHECK, "reply Redis is away", ""),
    (
        f"{START}\n{OWN}\nValueError: Bad config.\nsize must be even",
        "Bad config. size must be even",
        "shop.py, line 12",
    ),
    (f"{START}\n{OWN}\nValueError: Bad config.\n(f pid=3) step 4", "Bad config.", "shop.py, line 12"),
]


@pytest.mark.parametrize(("text", "ending", "place"), ERRORS)
def test_the_innermost_error_and_its_place_in_the_users_code(text, ending, place):
    assert error_line(text).endswith(ending)
    assert innermost_error(text).place == place
    assert outline_line(outline(text)).endswith(f"({place})" if place else outline_line(text))


def test_only_a_recent_complaint_bears_on_a_failure():
    at = datetime(2026, 1, 1, 18, 5, tzinfo=UTC)
    routine = "2026-01-01 10:04:50,1\tINFO scripts.py:1 -- If connection fails, check your firewall settings"
    old, recent = (f"2026-01-01 10:{time},1\tERROR a.py:1 -- cannot write" for time in ("01:00", "04:58"))
    assert bearing_on_failure(f"{old}\n{routine}", at) == ""
    assert bearing_on_failure(f"{old}\n{routine}\n{recent}", at) == recent
    assert "AssertionError" in bearing_on_failure(f"{old}\n{TASK}", at)


@seed(1)
@settings(max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from([line for text, *_ in ERRORS for line in text.splitlines()]), max_size=10), st.data())
def test_a_secret_on_any_line_is_only_ever_in_the_output(lines, data):
    lines.insert(at := data.draw(st.integers(0, len(lines))), "ValueError: x")
    lines[data.draw(st.integers(0, at))] += " hunter2-made-up"
    text = "\n".join(lines)
    assert "hunter2" not in quoted("It says", text).text + str(read_error(SERVICE, text).claims())
    assert outline(outline(text)) == outline(text)


def test_every_phrase_of_a_family_outlasts_outlining():
    spelled = {"permissionerror": "PermissionError", "403 client error": "403 Client Error"}
    for family in FAMILIES:
        for phrase in family.phrases.split("|"):
            if phrase in spelled or not (phrase.endswith("error") and " " not in phrase):
                written = spelled.get(phrase, phrase.upper() if phrase.startswith(("sig", "ray_")) else phrase)
                assert family_of(f"it said {written} today") is family, phrase


def test_rays_guesses_at_why_a_worker_died_are_not_taken_for_the_cause():
    said = "Worker exits with a connection error code 2. Some common causes include: (3) a crash due to SIGSEGV"
    assert "without raising" in family_of(said).meaning


def group(**pod):
    container = {"name": "ray", "env": [{"name": "DB_HOST", "value": "masked:0123456789ab"}]}
    return {"rayStartParams": {"num-cpu": "1"}, "template": {"spec": {"containers": [container], **pod}}}


SPEC = {
    "serveConfigV2": "applications:\n- {name: a, import_path: 'shopp:app', runtime_env: {pip: [numpy, torhc==2.1]}}",
    "rayClusterConfig": {
        "headGroupSpec": group(securityContext={"runAsUser": 1000680000}),
        "workerGroupSpecs": [{"groupName": "small", **group()}],
    },
}
SERVICE = read(
    ObjectObserved(
        ref=Ref(kind="RayService", name="a"), change="added", version="1", body={"kind": "RayService", "spec": SPEC}
    ),
    Position(1, 1),
)


@pytest.mark.parametrize(
    ("text", "pod", "field"),
    [
        ("ModuleNotFoundError: No module named 'shopp'", "", "applications[0].import_path (shopp:app)"),
        ("ValueError: import_path is wrong", "", "applications[0].import_path (shopp:app)"),
        (PIP, "", "runtime_env.pip[1] (torhc==2.1)"),
        (CLICK, "small", "workerGroupSpecs[0].rayStartParams.num-cpu (1)"),
        ("PermissionError: [Errno 13] Permission denied: '/home/ray'", HEAD, "runAsUser (1000680000)"),
        ("ValueError: DB_HOST is no host", HEAD, "containers[0].env[DB_HOST]"),
    ],
)
def test_the_field_behind_an_error(text, pod, field):
    (found,) = read_error(SERVICE, text, pod=pod).fields
    assert str(found).endswith(field)


def test_an_error_that_names_nothing_in_the_spec_blames_no_field():
    assert read_error(SERVICE, "ValueError: the name of the ray app is bad").claims() == ()


def test_a_warning_about_something_else_is_not_taken_for_an_installers_or_an_imports():
    assert read_error(SERVICE, "WARNING Failed to fetch queue length for Replica(app='app')").claims() == ()


def test_a_place_in_a_library_is_not_given():
    assert outline_line(f"{START}\n{RAY}\nValueError: x") == "ValueError: [...]"
