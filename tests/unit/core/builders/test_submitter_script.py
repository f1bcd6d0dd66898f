"""The submitter's program, run against a stand-in for Ray's dashboard and client."""

import io
import json
import sys
import time
import urllib.error
import urllib.request
from types import SimpleNamespace

import pytest

from rayledger_core.builders.submitter_script import LOST, SCRIPT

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
