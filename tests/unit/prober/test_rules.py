"""The prober's judgements that need no server."""

import pytest

from rayledger_core.state import Pod
from rayledger_prober import cluster_state
from rayledger_prober.collectors import ProxyHealth
from rayledger_prober.logs import targets
from rayledger_prober.logs.tails import LONGEST_TAIL, tail_of
from rayledger_prober.masker import Masker
from rayledger_prober.preconditions import reason_not_to_send
from rayledger_prober.serve_state import read_serve
from rayledger_prober.transport import ProxyTransport, Request
from rayledger_proto.actions import SubmitServeConfig
from rayledger_proto.base import Position
from rayledger_proto.probes import HeadProbed, RayNode
from rayledger_runtime.clock import now
from rayledger_runtime.secret_reader import SecretReader
from rayledger_runtime.settings import Settings
from tests.support.probing import CONFIG, ago, observed, ray_pod
from tests.support.stand_ins import serve_app

CHAT, RANK = serve_app("chat"), serve_app("rank")
BUILDING, FAILED = serve_app("chat", building=True), serve_app("rank", "DEPLOY_FAILED")


@pytest.fixture
def scrubber():
    return Masker(Settings(capture_logs=True), SecretReader(Settings()))


def verdict(cause, apps, config=CONFIG, **details):
    action = SubmitServeConfig.model_construct(cause=cause, config_id="c1")
    result = reason_not_to_send(action, config, {"applications": apps, **details})
    return result.outcome if result else "send"


@pytest.mark.parametrize(
    ("cause", "apps", "expected"),
    [
        ("new-config", {"chat": BUILDING}, "send"),
        ("new-head", {}, "send"),
        ("new-head", {"chat": CHAT, "rank": FAILED}, "stale"),
        ("apps-missing", {"chat": CHAT}, "send"),
        ("apps-missing", {"chat": CHAT, "rank": serve_app("rank", "NOT_STARTED")}, "send"),
        ("apps-missing", {"chat": BUILDING}, "stale"),
        ("apps-failed", {"chat": CHAT, "rank": FAILED}, "send"),
        ("apps-failed", {"chat": BUILDING, "rank": FAILED}, "stale"),
        ("apps-failed", {"chat": CHAT, "rank": RANK}, "stale"),
        ("unconfirmed", {"chat": BUILDING, "rank": RANK}, "done"),
        ("unconfirmed", {"chat": BUILDING}, "stale"),
        ("other-config", {"chat": CHAT, "rank": RANK, "extra": serve_app("extra")}, "send"),
    ],
)
def test_whether_a_cause_still_holds(cause, apps, expected):
    assert verdict(cause, apps) == expected


@pytest.mark.parametrize(
    ("wanted", "deployed", "expected"),
    [
        ({"ray_actor_options": {"num_cpus": 1}}, {"ray_actor_options": {"num_cpus": 1.0}}, "done"),
        ({"max_replicas_per_node": None}, {}, "done"),
        ({"user_config": {"limit": None}}, {"user_config": {}}, "send"),
        ({"user_config": {"limit": 1}}, {"user_config": {"limit": True}}, "send"),
        ({"num_replicas": 2}, {"num_replicas": 3}, "send"),
    ],
)
def test_configs_are_compared_by_meaning(wanted, deployed, expected):
    logging = {"logging_config": {"log_level": "INFO"}}
    config = {"applications": [{"import_path": "a:app", "deployments": [wanted]}], "target_capacity": 50, **logging}
    apps = {"default": serve_app("default", config={"import_path": "a:app", "deployments": [deployed], **logging})}
    assert verdict("other-config", apps, config, target_capacity=50.0) == expected
    assert verdict("other-config", apps, config, target_capacity=None) == "send"


async def test_a_read_only_route_refuses_a_put():
    with pytest.raises(PermissionError):
        await ProxyTransport(None, read_only=True).send(None, Request("/", {}, 1, "PUT"))


def test_the_proxy_is_unhealthy_at_first_or_after_three_failures():
    health, verdicts = ProxyHealth(), []
    for answer in (False, True, False, False, True, False, False, False):
        health.record(answer)
        verdicts.append(health.healthy)
    assert verdicts == [False, True, True, True, True, True, True, False]


def test_an_old_ray_names_no_source_and_no_target(scrubber):
    deployments = {"reply": {"status": "UPDATING", "replicas": [{"state": "STARTING"}, {"state": "STOPPING"}]}}
    apps = {"": {"status": "DEPLOYING", "deployed_app_config": {}, "deployments": deployments}, "adhoc": {}}
    state = read_serve({"applications": apps, "proxies": None}, scrubber)
    assert list(state.apps) == ["default"]
    assert state.apps["default"].deployments["reply"].target_replicas == 1


def test_a_thousand_failed_apps_fit_in_one_message(scrubber):
    apps = {f"app{n}": serve_app(f"app{n}", "DEPLOY_FAILED", message="Traceback " * 500) for n in range(1000)}
    assert len(read_serve({"applications": apps}, scrubber).model_dump_json()) < 500_000


@pytest.mark.parametrize("heading", ["Demands:", "Pending Demands:"])
def test_demands(heading):
    text = (
        f"From request_resources:\n {{'CPU': 1}}: 9 from request_resources()\n{heading}\n"
        " {'CPU': 64.0}: 1234+ pending tasks/actors\n"
        " {'GPU': 1.0} * 2, {'CPU': 1.0, 'node:x': 0.1} * 1 (PACK): 3+ pending placement groups"
    )
    demands = cluster_state.read_demands({"data": {"clusterStatus": text}})
    assert [(each.resources, each.count) for each in demands] == [
        ({"CPU": 1, "node:x": 0.1}, 3),
        ({"CPU": 64}, 1000),
        ({"GPU": 1}, 6),
    ]
    assert cluster_state.read_demands({"data": {"clusterStatus": f"{heading}\n (no resource demands)"}}) == ()
    assert cluster_state.read_demands({"data": {"clusterStatus": "No cluster status."}}) is None


def test_a_part_of_the_nodes_is_unknown(scrubber):
    reply = {"data": {"result": {"total": 2, "result": [{"node_ip": "127.0.0.1", "state": "ALIVE"}]}}}
    assert cluster_state.read_nodes(reply, scrubber) is None


def test_each_memory_kill_names_its_own_victim(scrubber):
    detail = (
        "2 worker(s) were killed due to the node running low on memory.\nOOM kill reason: over the threshold\n"
        "Selected to kill: (task name=Small.__init__, required resources={a: 1, b: 2}, pid=42, used=1GB)\n"
        "Selected to kill: (task name=Hog.__init__, required resources={}, pid=4, actual memory used=9GB)"
    )
    rows = [{"exit_type": "NODE_OUT_OF_MEMORY", "pid": pid, "exit_detail": detail} for pid in (42, 4)]
    kills = cluster_state.read_memory_kills({"data": {"result": {"result": rows}}}, scrubber)
    assert [kill.victim for kill in kills] == ["Small.__init__ (pid 42)", "Hog.__init__ (pid 4)"]


def test_a_panic_keeps_its_start_and_what_came_before(scrubber):
    lines = ["routine"] * 500 + ["reconciling ml/chat", "panic: nil map", "goroutine 7:"] + ["\tframe " * 50] * 2000
    tail = tail_of(lines, scrubber)
    assert "reconciling ml/chat\npanic: nil map\ngoroutine 7:" in tail
    assert len(tail) <= LONGEST_TAIL + 10


def test_a_tail_is_bounded_and_ends_where_the_log_does(scrubber):
    tail = tail_of(["word " * 1000] * 200 + ["\x1b[31mthe end\x1b[0m"], scrubber)
    assert tail.endswith("\nthe end") and len(tail) <= LONGEST_TAIL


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
