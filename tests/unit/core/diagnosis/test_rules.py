"""Kinds and variants that the recordings do not hold."""

import pytest

from rayledger_proto.base import Basis
from rayledger_proto.decisions import Decided
from rayledger_proto.probes import Demand, MemoryKill, ServeApp
from tests.support.manifests import serve_config
from tests.support.scenes import WORKER_IP, World, app

GONE = app("UNHEALTHY", running=0, deployment="UNHEALTHY")
REDIS = {"gcsFaultToleranceOptions": {"redisAddress": "redis:6379"}}


def only(world):
    (incident,) = world.open
    return incident


def new_image(service):
    service["spec"]["rayClusterConfig"]["headGroupSpec"]["template"]["spec"]["containers"][0]["image"] = "new:1"


def test_a_silent_node_is_one_incident_for_all_that_it_takes_down():
    world = World()
    world.add("Node", "node-1", status={"conditions": [{"type": "Ready", "status": "True"}]})
    world.serve("chat").serve("search").serve("spared", node="node-2")
    silent = {"type": "Ready", "status": "Unknown", "lastTransitionTime": world.stamp}
    world.change("node-1", lambda node: node["status"].update(conditions=[silent]))
    for name in ("chat", "search"):
        world.endpoints(0, name)
        world.fail_probe(f"{name}-a")
    world.wait(300)
    for name in ("chat", "search"):
        world.delete(f"{name}-a-head")
        world.delete(f"{name}-a-worker")
        world.pod(f"{name}-a", "head", "node-2", f"{name}-new-head")
    world.wait(10)

    (incident,) = world.incidents
    assert (incident.kind, incident.severity, incident.state) == ("NodeLost", "critical", "open")
    assert {each.name for each in incident.affected if each.kind == "RayService"} == {"chat", "search"}

    for name in ("chat", "search"):
        world.pod(f"{name}-a", "worker", "node-2", f"{name}-new-worker")
        world.endpoints(1, name)
        world.probe(f"{name}-a", hello=app())
    world.wait(60)
    assert [each.ending for each in world.incidents] == ["recovered"]


def test_heads_that_we_may_not_reach_are_one_finding():
    world = World().serve("chat").serve("search")
    for cluster in ("chat-a", "search-a"):
        world.fail_probe(cluster, "proxy-forbidden", "pods/proxy is forbidden")
    world.wait(600)
    assert [(each.kind, each.severity, len(each.affected)) for each in world.incidents] == [
        ("DashboardUnreachable", "warning", 2)
    ]


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        ({"message": "In other words.", "http_status": 404}, "VersionSkew"),
        ({"message": "Ray answered 404 to GET /api/serve/applications/"}, "VersionSkew"),
        ({"message": "port 4040 sent no reply"}, "DashboardUnreachable"),
    ],
)
def test_only_a_404_means_that_ray_lacks_the_serve_api(answer, kind):
    world = World().serve()
    world.probe(extra={"failure": "error", "serve": None} | answer)
    world.wait(600)
    assert only(world).kind == kind


def test_a_head_that_loses_redis():
    world = World(capture_logs=True).serve(**REDIS)
    world.restart("chat-a-head", log="redis_context.cc:411: Failed to connect to Redis due to: Connection refused")
    assert (only(world).kind, only(world).severity) == ("GcsStoreFault", "warning")


def test_rays_memory_monitor():
    world = World().serve()
    kill = MemoryKill(victim="SERVE_REPLICA::hello", ip=WORKER_IP, message="the node is running low on memory")
    world.probe(hello=GONE, extra={"memory_kills": [kill]})
    world.wait(60)
    assert (only(world).kind, only(world).severity) == ("OutOfMemory", "critical")
    assert "not the kernel" in only(world).cause[0].text


def test_exit_code_137_alone_is_not_out_of_memory():
    world = World().serve()
    world.restart("chat-a-head", 137)
    assert "OOM" not in only(world).summary


def test_a_worker_that_cost_nothing():
    world = World().serve()
    world.probe(hello=app(running=0, target=0))
    world.delete("chat-a-worker")
    world.wait(600)
    assert not world.incidents


def test_a_failing_health_check():
    world = World().serve()
    world.probe(hello=app("UNHEALTHY", running=0, deployment="UNHEALTHY", message="RuntimeError: database is away"))
    world.wait(30)
    assert [(each.kind, each.severity) for each in world.incidents] == [("ServeAppFailed", "critical")]
    assert only(world).summary == 'App "hello" became unhealthy in deployment reply: RuntimeError: [...].'
    assert "database is away" in only(world).cause[0].output


def test_a_config_that_ray_refuses_under_kuberay():
    world = World().serve()
    world.change("chat", lambda obj: obj["spec"].update(serveConfigV2=serve_config("hello", "new")), spec=True)
    refusal = {"message": "UpdateDeployments fail: 400 Bad Request 1 validation error", "lastTimestamp": world.stamp}
    world.add("Event", "refusal", "chat", reason="FailedToUpdateServeApplications", **refusal)
    world.wait(600)
    assert (only(world).kind, only(world).severity) == ("ServeAppFailed", "warning")


def test_an_autoscaler_that_does_not_move():
    world = World().serve(enableInTreeAutoscaling=True)
    world.probe(hello=app(), extra={"demands": [Demand(resources={"CPU": 1}, count=3)]})
    world.wait(100)
    assert not world.open
    world.wait(30)
    assert only(world).kind == "AutoscalerStalled"


def test_a_rollout_that_never_finishes():
    world = World().serve()
    world.change("chat", new_image, spec=True)
    world.roll_out()
    world.probe("chat-b", hello=ServeApp(status="DEPLOYING"))
    world.wait(1801)
    assert (only(world).kind, only(world).severity) == ("UpgradeStalled", "warning")


def test_a_rollout_that_nobody_asked_for():
    world = World().serve()
    world.roll_out()
    assert only(world).kind == "VersionSkew"


def test_a_new_config_that_lands_on_the_old_cluster():
    world = World().serve()
    world.probe(hello=app(import_path="old:app"))
    world.change(
        "chat",
        lambda obj: (new_image(obj), obj["spec"].update(serveConfigV2=serve_config("hello", text="2"))),
        spec=True,
    )
    world.roll_out()
    world.probe(hello=app("DEPLOY_FAILED", running=0, deployment="DEPLOY_FAILED", import_path="new:app"))
    assert (only(world).kind, only(world).severity) == ("UpgradeCrossTalk", "critical")


@pytest.mark.parametrize("pinned", [True, False])
def test_two_clusters_on_one_redis(pinned):
    options = REDIS["gcsFaultToleranceOptions"] | ({"externalStorageNamespace": "prod"} if pinned else {})
    world = World().serve(gcsFaultToleranceOptions=options)
    world.change("chat", new_image, spec=True)
    world.roll_out()
    assert [each.kind for each in world.open] == ["UpgradeCrossTalk"] * pinned


def test_the_cluster_that_serves_is_deleted():
    world = World().serve()
    for name in ("chat-a", "chat-a-head", "chat-a-worker"):
        world.delete(name)
    world.wait(3)
    assert (only(world).kind, only(world).severity) == ("HeadStateLost", "critical")


def test_an_old_event_is_not_blamed_for_a_worker_that_waits():
    world = World(capture_logs=True).serve()
    waiting = {"name": "wait-gcs-ready", "state": {"running": {"startedAt": world.stamp}}}
    spec = {"nodeName": "node-1", "containers": [{"name": "ray"}], "initContainers": [{"name": "wait-gcs-ready"}]}
    labels = {"ray.io/node-type": "worker", "ray.io/group": "small"}
    world.add("Pod", "late", "chat-a", labels, spec=spec, status={"initContainerStatuses": [waiting]})
    world.add("Event", "old", "late", reason="FailedCreatePodSandBox", message="network plugin is not ready")
    world.wait(600)
    assert only(world).kind == "WorkerCannotJoin"
    assert "plugin" not in only(world).model_dump_json() and only(world).unknown


def test_a_planner_that_raises():
    world = World(mode="manage").serve()
    basis = Basis(term="t", position=world.view.position, now=world.now, version="0", count=1)
    decided = {"generation": 1, "version": "1", "basis": basis, "policy": world.policy, "inputs": "", "actions": []}
    world.publish(Decided(owner=world.ref("chat"), error="KeyError: 'x'", **decided))
    assert only(world).kind == "InvalidSpec" and "KeyError" in only(world).summary


def test_an_operator_that_is_scaled_to_zero():
    world = World().serve()
    labels = {"app.kubernetes.io/component": "kuberay-operator"}
    world.add("Deployment", "kuberay-operator", labels=labels, spec={"replicas": 0}, status={})
    world.wait(61)
    assert (only(world).kind, only(world).severity) == ("OperatorDegraded", "critical")


def test_an_outage_that_began_before_recording_did():
    earlier = World().serve()
    earlier.restart("chat-a-head", 137, "OOMKilled")
    earlier.wait(600)
    world = earlier.seen_afresh()
    world.probe()
    assert (only(world).kind, only(world).severity) == ("HeadStateLost", "critical")
    assert "OOMKilled" in only(world).summary


def test_a_missing_app_is_found_at_first_sight_if_the_head_has_had_a_config():
    world = World().serve()
    world.change("chat", lambda service: service["spec"].update(serveConfigV2=serve_config("hello", "other")))
    world.delete("chat-a-head")
    world.pod("chat-a", "head")
    world.wait(20)
    fresh = world.seen_afresh()
    fresh.probe(hello=app())
    assert only(fresh).kind == "ServeAppsMissing"


@pytest.mark.parametrize(("drained", "expected"), [(False, ["UngracefulDisruption"]), (True, [])])
def test_a_drained_worker_that_leaves_a_replica_is_no_disruption(drained, expected):
    world = World().serve()
    marks = {"rayledger.io/draining-since": "2026-01-01T00:00:00Z"} if drained else {}
    world.change("chat-a-worker", lambda pod: pod["metadata"].update(annotations=marks))
    world.delete("chat-a-worker")
    world.probe(hello=app(running=1, target=2))
    world.wait(10)
    assert [each.kind for each in world.incidents] == expected


def test_a_termination_that_the_apps_recovered_from_is_not_blamed_for_the_next_outage():
    world = World().serve()
    world.delete("chat-a-worker")
    world.probe(hello=app(running=0))
    world.wait(5)
    world.pod("chat-a", "worker", name="chat-a-next")
    world.wait(5)
    world.probe(hello=app())
    assert [(each.kind, each.ending) for each in world.incidents] == [("UngracefulDisruption", "recovered")]
    world.change("chat-serve-svc", lambda service: service["spec"]["selector"].update(tier="gold"), spec=True)
    world.endpoints(0)
    world.wait(10)
    assert only(world).kind == "ServiceMisrouted"
