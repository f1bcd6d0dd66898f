"""What is added to a Serve config during an incremental upgrade."""

import pytest

from rayledger_prober.resizing import MARKER, resized
from rayledger_proto.actions import SubmitServeConfig

APP = {"name": "chat", "import_path": "chat:app"}
MARKED = {"env_vars": MARKER}


def send(app, live=None, ray="2.41.0", **fields):
    details = {"applications": {"chat": live} if live else {}}
    return resized({"applications": [app]}, SubmitServeConfig.model_construct(**fields), details, ray)


def running(app, runtime_env=None, timeout=20.0):
    options = {"graceful_shutdown_timeout_s": timeout, "ray_actor_options": {"runtime_env": runtime_env or {}}}
    return {"deployed_app_config": app, "deployments": {"Model": {"deployment_config": options}}}


def test_a_config_is_sent_as_written_unless_more_is_asked():
    assert send(APP) == send(APP, running(APP)) == {"applications": [APP]}
    assert send(APP, target_capacity=0) == {"applications": [APP], "target_capacity": 0}


def test_the_marker_is_never_added_to_a_running_app_nor_taken_from_one():
    marked = APP | {"runtime_env": MARKED}
    assert send(APP, resizable=True)["applications"] == [marked]
    assert send(APP, running(APP), resizable=True)["applications"] == [APP]
    assert send(APP, running(marked))["applications"] == [marked]


@pytest.mark.parametrize("runtime_env", [{"env_vars": {"A": "b"}}, {"container": {"image": "x"}}, "nonsense"])
def test_an_app_that_needs_no_marker_or_can_take_none_is_left_alone(runtime_env):
    app = APP | {"runtime_env": runtime_env}
    assert send(app, resizable=True)["applications"] == [app]


@pytest.mark.parametrize(("own", "expected"), [(20.0, 300), (900.0, 900)])
def test_a_listed_deployment_keeps_its_options_and_any_longer_timeout(own, expected):
    app = APP | {"deployments": [{"name": "Model", "num_replicas": 4}]}
    [sent] = send(app, running(app, timeout=own), shutdown_seconds=300)["applications"]
    assert sent["deployments"] == [{"name": "Model", "num_replicas": 4, "graceful_shutdown_timeout_s": expected}]


@pytest.mark.parametrize(
    ("of_app", "own", "ray", "listed"),
    [
        (MARKED, MARKED, "2.9.3", True),
        ({}, {}, "2.61.0", True),
        ({}, {}, "2.41.0", False),
        ({"pip": ["a"]}, {"pip": {"packages": ["a"]}}, "2.61.0", False),
        (MARKED, {"env_vars": {"OWN": "1"}}, "2.61.0", False),
        (MARKED | {"pip": ["a"]}, MARKED, "2.61.0", False),
    ],
)
def test_a_deployment_is_listed_only_if_ray_would_not_restart_it(of_app, own, ray, listed):
    app = APP | {"runtime_env": of_app}
    [sent] = send(app, running(app, own), ray, shutdown_seconds=300)["applications"]
    assert sent.get("deployments") == ([{"name": "Model", "graceful_shutdown_timeout_s": 300}] if listed else None)
