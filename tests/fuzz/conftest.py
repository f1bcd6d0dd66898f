"""Each fuzz test runs briefly, and again at length under the `full` marker. `FUZZ_SEED=7` tries other inputs."""

import os

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st


@pytest.fixture(params=[pytest.param(1, id="brief"), pytest.param(4, id="long", marks=pytest.mark.full)])
def fuzz(request):
    """`fuzz(check, *strategies, examples=N)` calls `check` with one value of each, N times or more."""

    def run(check, *strategies, examples):
        @seed(int(os.environ.get("FUZZ_SEED", "0")) * 100 + request.param)
        @settings(
            max_examples=examples * request.param, deadline=None, database=None, suppress_health_check=list(HealthCheck)
        )
        @given(st.tuples(*strategies))
        def attempt(values):
            check(*values)

        attempt()

    return run
