"""Probes, agents, crashes, versions and memory: a rule names only what its evidence shows."""

import pytest

from rayledger_proto.probes import Demand, MemoryKill, RayNode
from tests.support.manifests import ray_cluster
from tests.support.scenes import HEAD_IP, WORKER_IP, World, app

NODES = {"nodes": [RayNode(ip=HEAD_IP, alive=True, head=True), RayNode(ip=WORKER_IP, alive=True)], "serve": None}
REFUSED = 'probe failed: Get "http://192.0.2.1:{0}/api/healthz": dial tcp 192.0.2.1:{0}: connect: connection refused'
GONE = app("UNHEALTHY", running=0, deployment="UNHEALTHY")


def cluster(params=None, **container):
    """A RayCluster whose head has those start parameters and those fields in its container."""
    world, spec = World(capture_logs=True), ray_cluster(workers=1)["spec"]
    spec["headGroupSpec"]["rayStartParams"] = params or {}
    spec["headGroupSpec"]["template"]["spec"]["containers"][0] |= {"name": "ray", **container}
    world.add("RayCluster", "a", spec=spec, status={"state": "ready"})
    world.add("Service", "a-head-svc", "a", spec={"selector": {"ray.io/cluster": "a"}})
    world.pod("a", "head")
    return world


def unready(world, pod, message):
    def edit(obj):
        obj["status"]["containerStatuses"][0]["ready"] = False
        obj["status"]["conditions"] = [{"type": "Ready", "status": "False", "lastTransitionTime": world.stamp}]

    world.change(pod, edit)
    world.add("Event", f"{pod}-event", pod, reason="Unhealthy", message=message, lastTimestamp=world.stamp)


def told(incident):
    return " ".join([incident.summary, *(f"{each.text} {each.output}" for each in incident.cause), incident.remedy])


@pytest.mark.parametrize(
    ("probe", "port", "kind", "said"),
    [
        (None, 52365, "AgentUnavailable", "dashboard-agent-listen-port"),
        ({"httpGet": {"path": "/api/healthz", "port": 52365}}, 52365, "AgentUnavailable", "right to fail"),
        ({"httpGet": {"path": "/api/healthz", "port": 9999}}, 9999, "ProbeFault", "port 9999, which Ray does not"),
    ],
)
def test_a_probe_that_asks_the_agent_is_not_blamed(probe, port, kind, said):
    world = cluster(**({"readinessProbe": probe} if probe else {}))
    unready(world, "a-head", f"Readiness {REFUSED.format(port)}")
    world.probe("a", extra=NODES)
    world.wait(85)
    (incident,) = world.open
    assert (incident.kind, said in told(incident), "remove" in incident.remedy) == (kind, True, False)


def test_the_operators_probe_of_a_worker_with_a_replica_is_not_blamed():
    world = World().serve()
    unready(world, "chat-a-worker", "Readiness probe failed: ")
    world.probe(hello=app(), extra={"nodes": NODES["nodes"]})
    world.wait(120)
    assert not {each.kind for each in world.open} & {"ProbeFault", "AgentUnavailable"}


@pytest.mark.parametrize(
    ("probe", "kind", "said"),
    [
        (None, "AgentUnavailable", "only reacted"),
        ({"tcpSocket": {"port": 6379}, "periodSeconds": 1}, "ProbeFault", "gives it only 3s to start"),
    ],
)
def test_a_liveness_kill(probe, kind, said):
    world = cluster(**({"livenessProbe": probe} if probe else {}))
    unready(world, "a-head", "Liveness probe failed: timed out")
    world.add("Event", "kill", "a-head", reason="Killing", message="failed liveness probe", lastTimestamp=world.stamp)
    world.restart("a-head", 137)
    (incident,) = world.open
    assert (incident.kind, said in incident.summary) == (kind, True)


@pytest.mark.parametrize(
    ("params", "code", "log", "said"),
    [
        ({"num-cpu": "1"}, 2, "Error: No such option: --num-cpu", "rayStartParams has num-cpu: 1"),
        ({"object-store-memory": "5"}, 1, "ValueError: Attempting to cap object store memory usage", "memory: 5"),
        ({"port": "10005"}, 1, "ValueError: Ray component x is trying to use a port number 10005", "port: 10005"),
        (
            {},
            1,
            "OSError: [Errno 30] Read-only file system: '/tmp/ray'",
            "writable volume, such as an emptyDir, at /tmp",
        ),
        ({"resources": '{"a": 1}'}, 2, "Error: Got unexpected extra argument (1})", "option resources, whose value"),
        ({}, 127, "bash: ray: command not found", "not in the image"),
        ({}, 0, "Ray runtime started.", "ray start --block"),
        (
            {},
            1,
            "RuntimeError: Version mismatch: The cluster was started with:\n    Ray: 2.9.3\n    Python: 3.9.1\n"
            "This process on node x was started with:\n    Ray: 2.9.3\n    Python: 3.11.2",
            "has Python 3.11.2 and the head has 3.9.1",
        ),
    ],
)
def test_a_container_that_crashes_at_start(params, code, log, said):
    world = cluster(params)
    unready(world, "a-head", "")
    for _ in range(2):
        world.wait(5)
        world.restart("a-head", code, log=log)
    (incident,) = world.open
    assert said in told(incident)
    assert "delete the pod" in incident.remedy


@pytest.mark.parametrize("code", [1, 2])
def test_a_worker_that_crashes_at_start_stays_an_incident_when_the_head_dies_too(code):
    world = cluster()
    world.pod("a", "worker")
    unready(world, "a-worker", "")
    for _ in range(2):
        world.wait(5)
        world.restart("a-worker", code)
    world.wait(5)
    world.restart("a-head")
    unready(world, "a-head", "")
    world.wait(5)
    assert {each.kind for each in world.open} == {"PodCannotStart", "HeadStateLost"}


def test_a_log_that_says_nothing_of_the_failure_is_not_quoted():
    world = cluster()
    world.wait(48)
    world.restart("a-head", log="2026-03-01 12:00:00,000\tINFO a.py:9 -- If connection fails, check your firewall")
    world.wait(5)
    assert "firewall" not in told(world.open[0])


def waiting_in_init(world, container, image="rayproject/ray:2.55.0"):
    world.change("a-head", lambda pod: pod["spec"]["containers"][0].update(image="rayproject/ray:2.61.0"))
    spec = {"nodeName": "n", "containers": [{"name": "ray", "image": image}], "initContainers": [{"name": container}]}
    status = {"initContainerStatuses": [{"name": container, "state": {"running": {"startedAt": world.stamp}}}]}
    world.add("Pod", "w", "a", {"ray.io/node-type": "worker", "ray.io/group": "small"}, spec=spec, status=status)
    world.wait(200)
    (incident,) = world.open
    return incident


def test_a_worker_with_another_ray_is_version_skew():
    incident = waiting_in_init(cluster(), "wait-gcs-ready")
    assert (incident.kind, "has Ray 2.55.0 and the head has 2.61.0" in incident.summary) == ("VersionSkew", True)


def test_an_init_container_that_never_ends():
    incident = waiting_in_init(cluster(), "proxy")
    assert (incident.kind, "restartPolicy: Always" in incident.remedy) == ("PodCannotStart", True)


@pytest.mark.parametrize(("nodes", "kinds"), [(1, ["WorkerCannotJoin"]), (2, [])])
def test_a_worker_that_runs_and_never_registers(nodes, kinds):
    world = cluster()
    world.pod("a", "worker")
    world.probe("a", extra=NODES | {"nodes": NODES["nodes"][:nodes]})
    world.wait(130)
    assert [each.kind for each in world.open] == kinds


def test_a_memory_kill_that_the_app_recovered_from_is_not_the_cause_of_its_next_failure():
    world = World().serve()
    kills = {"memory_kills": [MemoryKill(victim="ServeReplica:hello:reply", ip=WORKER_IP, killed_at=world.now)]}
    world.probe(hello=GONE, extra=kills)
    world.wait(10)
    world.probe(hello=app(), extra=kills)
    world.wait(30)
    world.probe(hello=app("DEPLOY_FAILED", running=0, deployment="DEPLOY_FAILED", message="KeyError: 1"), extra=kills)
    world.wait(20)
    assert [(each.kind, each.ending) for each in world.incidents] == [
        ("OutOfMemory", "recovered"),
        ("ServeAppFailed", None),
    ]


def test_a_passing_wait_of_a_replica_that_was_long_short_is_no_incident():
    world = World().serve()
    short = app(target=2, deployment="UPSCALING", resources={"CPU": 0.5})
    world.probe(hello=short, extra={"demands": []})
    world.wait(125)
    world.probe(hello=short, extra={"demands": [Demand(resources={"CPU": 0.5}, count=1)]})
    world.wait(10)
    assert "InfeasibleDemand" not in [each.kind for each in world.incidents]


@pytest.mark.parametrize("order", [1, -1], ids=["event first", "pod first"])
def test_an_evicted_head_that_exits_with_0_was_still_evicted(order):
    world = cluster()
    world.wait(60)

    def end(pod):
        status = pod["status"]["containerStatuses"][0]
        ended = {"exitCode": 0, "reason": "Completed", "finishedAt": world.stamp, **status["state"]["running"]}
        status["state"], pod["status"]["phase"] = {"terminated": ended}, "Succeeded"

    steps = [
        lambda: world.add("Event", "e", "a-head", reason="Evicted", message="Usage of scratch exceeds the limit"),
        lambda: world.change("a-head", end),
    ]
    for step in steps[::order]:
        step()
    world.wait(5)
    assert [(each.kind, "scratch" in each.summary) for each in world.incidents] == [("PodEvicted", True)]
