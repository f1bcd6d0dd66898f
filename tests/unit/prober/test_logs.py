"""Which containers are captured, and which part of a log is kept."""

import pytest

from rayledger_core.state import Pod
from rayledger_prober.logs import targets
from rayledger_prober.logs.tails import MAX_TAIL_LENGTH, tail_of
from rayledger_proto.base import Position
from rayledger_proto.probes import HeadProbed, RayNode
from rayledger_runtime.clock import now
from tests.support.probing import ago, observed, ray_pod


def test_a_panic_keeps_its_start_and_what_came_before(masker):
    lines = ["routine"] * 500 + ["reconciling ml/chat", "panic: nil map", "goroutine 7:"] + ["\tframe " * 50] * 2000
    tail = tail_of(lines, masker)
    assert "reconciling ml/chat\npanic: nil map\ngoroutine 7:" in tail
    assert len(tail) <= MAX_TAIL_LENGTH + 10


def test_a_tail_is_bounded_and_ends_where_the_log_does(masker):
    tail = tail_of(["word " * 1000] * 200 + ["\x1b[31mthe end\x1b[0m"], masker)
    assert tail.endswith("\nthe end") and len(tail) <= MAX_TAIL_LENGTH


def seen(pod):
    return Pod(observed(pod, "modified"), Position(0, 0))


@pytest.mark.parametrize(
    ("container", "code", "deleted_ago", "captured"),
    [
        ("ray", 0, None, True),
        ("ray", 137, 20, False),
        ("ray", 1, 5, True),
        ("side", 0, None, False),
        ("side", 2, None, True),
    ],
)
def test_which_ends_are_abnormal(container, code, deleted_ago, captured):
    pod = ray_pod("worker", None, "worker")
    pod["spec"]["containers"].append({"name": "side"})
    pod["status"]["containerStatuses"] = [
        {"name": container, "state": {"terminated": {"exitCode": code, "finishedAt": ago(10)}}}
    ]
    if deleted_ago:
        pod["metadata"] |= {"deletionTimestamp": ago(deleted_ago - 30), "deletionGracePeriodSeconds": 30}
    assert bool(list(targets.ended(seen(pod)))) == captured


@pytest.mark.parametrize(
    ("seconds", "head_ready", "stuck"), [(10, True, False), (25, True, True), (25, False, False), (65, False, True)]
)
def test_how_long_an_init_container_may_wait(seconds, head_ready, stuck):
    pod = ray_pod("worker", None, "worker")
    pod["spec"]["initContainers"] = [{"name": "mesh"}, {"name": "wait"}]
    sidecar = {"name": "mesh", "ready": True, "state": {"running": {"startedAt": ago(900)}}}
    waiting = {"name": "wait", "state": {"running": {"startedAt": ago(seconds)}}}
    pod["status"] = {"phase": "Pending", "initContainerStatuses": [sidecar, waiting]}
    head = seen(ray_pod("head", None)) if head_ready else None
    found = targets.stuck(seen(pod), head, None, now(), starved=False)
    assert [each.container for each in found] == ["wait"] * stuck


@pytest.mark.parametrize("joined", [True, False])
def test_an_unready_worker_that_has_joined_is_only_idle(joined):
    pod = ray_pod("worker", None, "worker")
    pod["status"]["containerStatuses"][0]["ready"] = False
    probe = HeadProbed.model_construct(nodes=(RayNode(ip="127.0.0.1", alive=joined),))
    assert bool(list(targets.stuck(seen(pod), None, probe, now(), starved=False))) != joined


@pytest.mark.parametrize("starved", [True, False])
def test_an_autoscaler_is_suspected_only_of_unmet_demand(starved):
    pod = ray_pod("head", None)
    pod["spec"]["containers"].append({"name": "autoscaler"})
    pod["status"]["containerStatuses"].append({"name": "autoscaler", "state": {"running": {"startedAt": ago(600)}}})
    assert bool(list(targets.stuck(seen(pod), None, None, now(), starved=starved))) == starved
