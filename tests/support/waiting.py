"""Assertions about what becomes true, and what stays true."""

import inspect
import pprint
import time

import pytest

# What a check raises when the thing it looks at is not there yet. OSError includes API and connection errors,
# and ValueError the unpacking of a list that is still empty.
NOT_YET = (AssertionError, LookupError, OSError, ValueError)


def eventually(check, timeout=60, *, interval=0.25, what=None):
    """Poll until `check()` is truthy, and return that value.

    A check may also use `assert`, which explains a failure better; it must still return something truthy.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        value, outcome = _attempt(check)
        if value:
            return value
        if time.monotonic() >= deadline:
            pytest.fail(f"not true within {timeout} s: {what or _source(check)}\nit last {outcome}")
        time.sleep(interval)


def consistently(check, duration=5, *, interval=0.25, what=None):
    """Fail unless `check()` is truthy at every poll for `duration` seconds."""
    __tracebackhide__ = True
    started = time.monotonic()
    while True:
        value, outcome = _attempt(check)
        elapsed = time.monotonic() - started
        if not value:
            pytest.fail(f"not true after {elapsed:.1f} of {duration} s: {what or _source(check)}\nit {outcome}")
        if elapsed >= duration:
            return value
        time.sleep(interval)


def _attempt(check):
    try:
        value = check()
    except NOT_YET as error:
        return None, f"raised {type(error).__name__}: {error}"
    return value, None if value else f"returned {pprint.pformat(value)}"


def _source(check):
    try:
        return inspect.getsource(check).strip()
    except (OSError, TypeError):
        return repr(check)
