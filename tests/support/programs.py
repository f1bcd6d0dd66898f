"""Finds the programs that tests run, installing them on first use."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
RAYLEDGER = Path(sys.executable).with_name("rayledger")


def unavailable(reason):
    """Skip the test, except in CI, where nothing may go untested."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@functools.cache
def installed(component):
    """The folder that holds the programs of `dev/install COMPONENT`."""
    done = subprocess.run([CHECKOUT / "dev/install", component], capture_output=True, text=True)
    if done.returncode:
        pytest.fail(f"'dev/install {component}' failed: {done.stderr.strip()}", pytrace=False)
    return Path(done.stdout.strip())
