"""The submitter's program, run against a stand-in for Ray's dashboard and client."""

import io
import json
import sys
import time
import urllib.error
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from rayledger_core.builders.submitter_script import LOST, RESTARTABLE_SCRIPT, SCRIPT, STATE_FOLDER

REFUSAL = RuntimeError("Request failed with status code 400: the agent's reply was cut short")


class Ray:
    def __init__(self):
        self.session, self.known, self.tries = "first", False, 0
        self.answer = lambda: None

    def open(self, request, timeout):
        if request.full_url.endswith("/api/version"):
            return io.StringIO(json.dumps({"session_name": self.session}))
        if not self.known:
            raise urllib.error.HTTPError(request.full_url, 404, "no such job", None, None)
        return io.StringIO(json.dumps({"status": "SUCCEEDED"}))

    def submit_job(self, entrypoint):
        self.tries += 1
        self.answer()
        self.known = True

    async def tail_job_logs(self, _job):
        yield "done"

    def get_job_logs(self, _job):
        return "done"


@pytest.fixture
def ray(monkeypatch):
    ray = Ray()
    monkeypatch.setitem(sys.modules, "ray.job_submission", SimpleNamespace(JobSubmissionClient=lambda *_, **__: ray))
    monkeypatch.setattr(urllib.request, "build_opener", lambda *_: ray)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    monkeypatch.setenv("RAY_DASHBOARD_ADDRESS", "head.invalid:8265")
    monkeypatch.setenv("RAY_JOB_SUBMISSION_ID", "job")
    monkeypatch.setenv("RAYLEDGER_INCARNATION", "first")
    monkeypatch.setenv("RAYLEDGER_SECRET_REQUEST", '{"entrypoint": "true"}')
    return ray


def run(ray, *, refusals, **meanwhile):
    def answer():
        if ray.tries <= refusals:
            vars(ray).update(meanwhile)
            raise REFUSAL

    ray.answer = answer
    exec(SCRIPT, {"open": lambda *_: io.StringIO()})


def test_a_transient_error_does_not_end_the_attempt(ray):
    run(ray, refusals=2)
    assert (ray.known, ray.tries) == (True, 3)


def test_a_job_that_ray_took_in_spite_of_its_error_is_not_sent_again(ray):
    run(ray, refusals=1, known=True)
    assert ray.tries == 1


def test_a_head_that_restarted_between_two_tries_is_not_given_the_job(ray):
    with pytest.raises(SystemExit) as stopped:
        run(ray, refusals=1, session="second")
    assert (stopped.value.code, ray.tries) == (LOST, 1)


def test_a_persistent_error_fails_the_submitter(ray):
    with pytest.raises(RuntimeError, match="cut short"):
        run(ray, refusals=100)
    assert ray.tries == 5


@pytest.fixture
def start_sidecar(ray, monkeypatch, tmp_path):
    """Runs a sidecar that may be restarted twice, and returns its exit code."""
    monkeypatch.setenv("RAYLEDGER_RESTARTS", "2")
    monkeypatch.delenv("RAYLEDGER_INCARNATION")
    script = RESTARTABLE_SCRIPT.replace(STATE_FOLDER, str(tmp_path)).replace("/dev/", f"{tmp_path}/")

    def start():
        return exit_code(script)

    return start


def exit_code(script):
    with ExitStack() as files:
        try:
            exec(script, {"open": lambda path, mode: files.enter_context(Path(path).open(mode))})
        except SystemExit as stopped:
            return stopped.code
    return 0


def test_a_restarted_sidecar_follows_the_job_that_it_submitted_until_its_restarts_are_used_up(ray, start_sidecar):
    assert [start_sidecar() for _ in range(4)] == [0, 0, 0, LOST]
    assert ray.tries == 1


def test_a_restarted_sidecar_does_not_submit_a_job_that_ray_has_forgotten(ray, start_sidecar):
    start_sidecar()
    ray.known = False
    assert (start_sidecar(), ray.tries) == (LOST, 1)


def test_a_sidecar_that_died_before_ray_was_up_submits_in_its_next_run(ray, start_sidecar):
    ray.open = lambda *_, **__: sys.exit(137)
    assert start_sidecar() == 137
    del ray.open
    assert (start_sidecar(), ray.tries) == (0, 1)
