"""What is said when no named kind fits, and what the walk adds to a kind that names only a symptom."""

import yaml

from rayledger_core.diagnosis.kinds import INCIDENT_KINDS
from rayledger_core.diagnosis.log_data import without_output
from rayledger_core.diagnosis.reasoning.deepening import LOSS_KINDS, MAX_SUSPECTS, SYMPTOM_KINDS
from rayledger_core.diagnosis.reasoning.notable import notable_facts
from rayledger_proto.inspections import (
    ClusterInspected,
    DeadActor,
    DeadNode,
    FailedTasks,
    LogExcerpt,
    RayLogsInspected,
)
from tests.support.canaries import CANARY
from tests.support.manifests import ray_service
from tests.support.scenes import World, app

RAISED = f'Traceback (most recent call last):\n  File "/code/load.py", line 4, in f\nValueError: {CANARY}'


def plain_cluster():
    world = World()
    spec = ray_service("a", workers=1)["spec"]["rayClusterConfig"]
    world.add("RayCluster", "chat-a", spec=spec, status={"state": "ready"})
    world.add("Service", "chat-a-head-svc", "chat-a", spec={"selector": {"ray.io/cluster": "chat-a"}})
    world.pod("chat-a", "head")
    world.pod("chat-a", "worker")
    world.probe(extra={"serve": None})
    world.wait(3600)
    return world


def inspect(world, payload=ClusterInspected, **found):
    head, owner = world.view.objects.get("chat-a-head"), "chat" if "chat" in world.objects else ""
    world.publish(payload(cluster=world.ref("chat-a"), owner_uid=owner, head=head.ref, restarts=head.restarts, **found))


def test_a_pod_that_a_sidecar_keeps_unready_is_reported_with_that_sidecar_first():
    world = plain_cluster()

    def add_sidecar(pod):
        pod["spec"]["containers"].append({"name": "mesh"})
        pod["status"]["containerStatuses"].append({"name": "mesh", "ready": False, "state": world._running()})
        pod["status"]["conditions"] = [{"type": "Ready", "status": "False", "lastTransitionTime": world.stamp}]

    world.change("chat-a-worker", add_sidecar)
    world.add("Event", "e", "chat-a-worker", type="Warning", reason="Unhealthy", message="Readiness probe failed: x")
    world.wait(80)
    assert not world.open
    world.wait(20)
    (incident,) = world.open
    assert (incident.kind, incident.severity, incident.cause) == ("Unexplained", "warning", ())
    assert "Container mesh" in incident.suspects[0].text and "mesh" in incident.remedy
    assert "Unhealthy" in incident.suspects[1].text
    world.wait(3600)
    assert len(world.changes) == 1


def test_a_slow_deployment_is_left_alone_until_it_is_stuck():
    world = World().serve()
    world.probe(hello=app(running=1, target=2))
    world.wait(500)
    assert not world.open
    world.wait(120)
    assert [each.kind for each in world.open] == ["Unexplained"]
    world.probe(hello=app(running=2, target=2))
    assert not world.open


def test_a_dead_actor_is_reported_with_its_error_which_stays_log_data():
    world = plain_cluster()
    inspect(world, dead_actors=[DeadActor(id="1", class_name="Loader", reason="CREATION_FAILED", error=RAISED)])
    world.wait(30)
    (incident,) = world.open
    assert "Loader" in incident.summary and "load.py, line 4" in incident.suspects[0].text
    assert CANARY in incident.suspects[0].output and CANARY not in without_output(incident).model_dump_json()


def test_a_task_that_raises_is_only_mentioned():
    world = plain_cluster()
    inspect(world, failed_tasks=[FailedTasks(name="parse", error_type="TASK_EXECUTION_EXCEPTION", error=RAISED)])
    world.wait(900)
    assert not world.incidents

    def facts():
        return notable_facts(world.view, world.view.objects.get("chat-a"), world.now, world.policy)

    assert [each.text.startswith("Task parse failed") for each in facts()] == [True]
    world.wait(3600)
    assert not facts()


def test_the_end_of_a_container_ranks_above_the_node_and_the_actor_that_went_with_it():
    world = World().serve()
    world.restart("chat-a-worker", log="OSError: [Errno 28] No space left on device")
    gone = {"pod": "chat-a-worker", "died_at": world.now}
    actor = DeadActor(id="1", class_name="ServeReplica:hello:reply", reason="NODE_DIED", **gone)
    inspect(world, dead_actors=[actor], dead_nodes=[DeadNode(id="2", **gone)])
    world.probe(hello=app("UNHEALTHY", running=0, deployment="UNHEALTHY"))
    world.wait(30)
    (incident,) = world.open
    said = [each.text for each in (*incident.cause, *incident.suspects)]
    order = [next(at for at, text in enumerate(said) if word in text) for word in ("No space", "node of", "Actor")]
    assert order == sorted(order)


def test_what_an_app_had_recovered_from_is_no_suspect():
    world = World().serve()
    old = LogExcerpt(process="replica", file="a", app="hello", deployment="reply", text="KeyError: 'old'")
    inspect(world, RayLogsInspected, excerpts=[old])
    world.wait(600)
    world.probe(hello=app("UNHEALTHY", running=0, deployment="UNHEALTHY", message="A replica's health check failed."))
    errors = [
        old.model_copy(update={"text": f"{name}Error: new"})
        for name in ["Aa", "Bb", "Cc", "Dd", "Ee", "Ff", "Gg", "Hh"]
    ]
    inspect(world, RayLogsInspected, excerpts=errors)
    world.wait(30)
    (incident,) = world.open
    assert "new" in incident.model_dump_json() and "KeyError" not in incident.model_dump_json()
    assert len(incident.suspects) <= MAX_SUSPECTS


def test_what_check_finds_leads_when_workers_cannot_start():
    world = plain_cluster()

    def skew(cluster):
        for group, tag in (
            (cluster["spec"]["headGroupSpec"], "2.55.0"),
            (cluster["spec"]["workerGroupSpecs"][0], "2.9.3"),
        ):
            group["template"]["spec"]["containers"][0]["image"] = f"rayproject/ray:{tag}"

    world.change("chat-a", skew)
    world.change("chat-a-worker", lambda pod: pod["status"].update(conditions=[], containerStatuses=[]))
    world.wait(90)
    assert "Ray 2.9.3" in world.open[0].model_dump_json()


def test_a_missing_secret_is_traced_to_the_field_that_names_it():
    world = plain_cluster()
    source = {"secretKeyRef": {"name": "model-keys", "key": "hub"}}
    waiting = {"reason": "CreateContainerConfigError", "message": 'secret "model-keys" not found'}

    def refer(cluster):
        group = cluster["spec"]["workerGroupSpecs"][0]
        group["template"]["spec"]["containers"][0]["env"] = [{"name": "HUB", "valueFrom": source}]

    world.change("chat-a", refer)
    world.change("chat-a-worker", lambda pod: pod["status"]["containerStatuses"][0].update(state={"waiting": waiting}))
    (incident,) = world.open
    assert "workerGroupSpecs[0].template.spec.containers[0].env[HUB].valueFrom" in incident.cause[-1].text


def test_a_warning_that_every_head_logs_is_no_suspect():
    world = World().serve()
    text = "Export metrics to agent failed: Connection refused. This won't affect Ray."
    inspect(world, RayLogsInspected, excerpts=[LogExcerpt(process="gcs_server", file="a", level="warning", text=text)])
    world.probe(hello=app("UNHEALTHY", running=0, deployment="UNHEALTHY"))
    world.wait(30)
    (incident,) = world.open
    assert "gcs_server" not in incident.model_dump_json()


def test_the_walk_is_asked_only_about_kinds_that_exist():
    assert {*SYMPTOM_KINDS, *LOSS_KINDS} <= INCIDENT_KINDS.keys()


def test_an_edit_before_a_failure_is_named_by_its_field_within_the_serve_config():
    world = World().serve()

    def edit(service):
        config = yaml.safe_load(service["spec"]["serveConfigV2"])
        config["applications"][0]["route_prefix"] = "/elsewhere"
        service["spec"]["serveConfigV2"] = yaml.safe_dump(config)

    world.change("chat", edit, spec=True)
    world.probe(hello=app("DEPLOY_FAILED", running=0, deployment="DEPLOY_FAILED", message=RAISED))
    world.wait(30)
    (incident,) = world.open
    assert "spec.serveConfigV2.applications[hello].route_prefix" in incident.suspects[0].text
