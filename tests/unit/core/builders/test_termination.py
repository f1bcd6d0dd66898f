"""SIGTERM reaches Ray, and the grace period covers Ray's drain."""

import pytest

from rayledger_core.builders.termination import DRAIN_TIMEOUT
from rayledger_proto.policy import Policy
from tests.support.building import ANNOTATIONS, GROUP, HEAD, WORKER_RAY, plain_cluster
from tests.unit.core.builders.test_builders import env, head, ray, worker

OVERWRITE = {(ANNOTATIONS, "ray.io/overwrite-container-cmd"): "true", f"{WORKER_RAY}/args": ["start.sh"]}


@pytest.mark.parametrize("login_shell", [False, True])
@pytest.mark.parametrize("changes", [{}, {f"{WORKER_RAY}/command": ["pip", "install", "x"]}])
def test_ray_takes_the_place_of_our_shell(changes, login_shell):
    container = ray(worker(plain_cluster(changes), Policy(login_shell=login_shell)))
    assert "; exec ray start " in container["args"][0]
    assert "lifecycle" not in container


@pytest.mark.parametrize(
    "changes", [OVERWRITE, {f"{WORKER_RAY}/args": ["ray start --block; true"]}, {f"{WORKER_RAY}/args": ["trap x EXIT"]}]
)
def test_a_shell_that_stays_gets_a_hook(changes):
    container = ray(worker(plain_cluster(changes)))
    assert "exec" not in container["args"][0]
    assert "kill -TERM" in container["lifecycle"]["preStop"]["exec"]["command"][-1]


def test_the_users_hooks_stay():
    hook = {"exec": {"command": ["ray", "stop"]}}
    for name in ("preStop", "postStart"):
        container = ray(worker(plain_cluster(OVERWRITE | {f"{WORKER_RAY}/lifecycle": {name: hook}})))
        assert container["lifecycle"][name] == hook


@pytest.mark.parametrize(
    ("role", "grace", "timeout", "expected"),
    [
        (worker, None, None, (40, None)),
        (head, None, None, (None, "25")),
        (worker, 600, None, (600, None)),
        (worker, 30, None, (30, "25")),
        (head, 0, None, (0, "0")),
        (worker, None, "120.5", (131, "120.5")),
        (head, None, "120", (130, "120")),
        (worker, None, "0", (None, "0")),
        (worker, 10, "120", (10, "120")),
        (worker, None, "inf", (40, "inf")),
        (worker, None, "$(OTHER)", (40, "$(OTHER)")),
    ],
)
def test_whichever_the_user_left_out_is_fitted_to_the_other(role, grace, timeout, expected):
    spec = f"{HEAD if role is head else GROUP}/template/spec"
    changes = {} if grace is None else {f"{spec}/terminationGracePeriodSeconds": grace}
    changes |= {f"{spec}/containers/0/env": [{"name": DRAIN_TIMEOUT, "value": timeout}]} if timeout else {}
    pod = role(plain_cluster(changes))
    assert (pod["spec"].get("terminationGracePeriodSeconds"), env(ray(pod)).get(DRAIN_TIMEOUT)) == expected


def test_a_timeout_that_may_come_from_a_config_map_is_not_hidden():
    changes = {f"{HEAD}/template/spec/containers/0/envFrom": [{"configMapRef": {"name": "ray"}}]}
    assert DRAIN_TIMEOUT not in env(ray(head(plain_cluster(changes))))
