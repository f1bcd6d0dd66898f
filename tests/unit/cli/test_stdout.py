"""A standard output that is full, closed, or no longer read."""

import os
import subprocess

import pytest

from tests.support.programs import CHECKOUT, RAYLEDGER

LEDGER = ("--ledger", CHECKOUT / "examples/incidents/head-state-lost.rayledger")
COMMANDS = [
    ("--help",),
    ("why", "--help"),
    ("crds",),
    ("check", "-f", CHECKOUT / "examples/rayservice.yaml"),
    ("why", "rayservice/chat", *LEDGER),
    ("export", "-f", "-", *LEDGER),
]


def redirected(redirection, *arguments):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", RAYLEDGER, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("arguments", COMMANDS, ids=lambda each: each[0])
@pytest.mark.parametrize(("redirection", "cause"), [(">/dev/full", "No space left on device"), (">&-", "it is closed")])
def test_one_line_and_a_failure(arguments, redirection, cause):
    done = redirected(redirection, *arguments)
    assert (done.returncode, done.stderr) == (2, f"rayledger: cannot write to standard output: {cause}\n")


def test_a_reader_that_has_left_is_no_news():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([RAYLEDGER, "crds"], stdout=writing, stderr=subprocess.PIPE, timeout=120)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_a_remark_that_cannot_be_made_spoils_neither_output_nor_exit_code(redirection):
    done = redirected(redirection, "nonsense")
    assert (done.returncode, done.stdout) == (2, "")
