"""An operator that vanishes, and errors in rayledger's own rules and history."""

import pytest

from rayledger_core.diagnosis.findings import Finding
from rayledger_core.diagnosis.kinds import GLOBAL_RULES, INCIDENT_KINDS
from rayledger_core.state.evidence import EVIDENCE_SOURCES
from rayledger_core.state.history import object_changes
from rayledger_proto.probes import ContainerCaptured, HeadProbed
from tests.support.scenes import World, app

OPERATOR = {"app.kubernetes.io/component": "kuberay-operator"}


def start_operator(world, name="operator"):
    running = {"name": "main", "ready": True, "restartCount": 0, "state": {"running": {"startedAt": world.stamp}}}
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": world.stamp}
    status = {"phase": "Running", "conditions": [ready], "containerStatuses": [running]}
    world.add("Pod", name, labels=OPERATOR, spec={"nodeName": "n", "containers": [{"name": "main"}]}, status=status)


@pytest.fixture
def world():
    world = World().serve()
    start_operator(world)
    return world


def kinds(world):
    return [(each.kind, each.severity) for each in world.open]


def restart_rayledger(world):
    world.snapshot()
    world.view.restore(world.view.save())
    world.probe(hello=app())


def delete(world):
    world.delete("operator")


def terminate(world):
    world.change("operator", lambda pod: pod["metadata"].update(deletionTimestamp=world.stamp))


def delete_unseen(world):
    del world.objects["operator"]
    restart_rayledger(world)


def uninstall(world):
    world.add("Deployment", "kuberay", labels=OPERATOR, spec={"replicas": 1}, status={"availableReplicas": 1})
    world.delete("kuberay")
    delete(world)


@pytest.mark.parametrize("vanish", [delete, terminate, delete_unseen, uninstall])
def test_an_operator_that_vanishes_with_no_deployment_in_view_is_missed_until_it_returns(world, vanish):
    vanish(world)
    world.wait(30)
    assert not world.open
    world.wait(40)
    assert kinds(world) == [("OperatorDegraded", "critical")]
    assert [each.name for each in world.open[0].affected] == ["chat"]
    for _ in range(2):
        restart_rayledger(world)
        world.wait(3600)
    assert len(world.incidents) == len(world.open) == 1
    start_operator(world, "next")
    assert not world.open


def test_an_operator_that_was_replaced_is_not_missed_when_it_goes_out_of_sight(world):
    start_operator(world, "next")
    delete(world)
    del world.objects["next"]
    world.snapshot(unseen={"KubeRayOperator": "forbidden"})
    world.wait(600)
    assert not world.incidents


def test_an_operator_is_not_missed_once_something_else_makes_ray_pods(world):
    delete(world)
    world.wait(100)
    assert world.open
    world.pod("chat-a", "worker", name="another")
    assert not world.open


def test_an_operator_with_nothing_to_operate_is_not_missed():
    start_operator(world := World())
    delete(world)
    world.wait(600)
    assert not world.incidents


def test_the_operators_log_is_quoted_only_as_output(world):
    for _ in range(3):
        world.wait(10)
        world.restart("operator", 2)
    log = 'ERROR {"RayCluster": {"name":"hunter2","namespace":"ml"}}\npanic: cannot use the password hunter2'
    run = {"container": "main", "run": 2, "state": "terminated", "finished_at": world.now}
    world.publish(ContainerCaptured(pod=world.ref("operator"), log=log, **run))
    [incident] = world.open
    assert "hunter2" in incident.cause[1].output
    assert "hunter2" not in incident.model_dump_json(exclude={"cause": {"__all__": {"output"}}})


def raising(*_arguments, **_named):
    raise KeyError("hunter2")


def unfit(_context, _detail):
    yield Finding(kind=INCIDENT_KINDS["VersionSkew"], since=None, summary="It names no owner.", cause=(), remedy="")


@pytest.mark.parametrize("rule", [raising, unfit])
@pytest.mark.parametrize(
    "broken", [each for each in GLOBAL_RULES if not each.rechecks_open], ids=lambda each: each.kind.name
)
def test_a_shared_rule_that_fails_is_reported_on_every_object_until_it_works(world, monkeypatch, broken, rule):
    with monkeypatch.context() as patched:
        patched.setattr(broken, "check", rule)
        world.probe(hello=app())
        assert kinds(world) == [("DiagnosisFailed", "warning")]
        [incident] = world.open
        assert [each.name for each in incident.affected] == ["chat"]
        assert "hunter2" not in incident.model_dump_json(exclude={"cause": {"__all__": {"output"}}})
        world.wait(60)
        world.probe(hello=app())
        assert len(world.changes) == 1
    world.probe(hello=app())
    assert not world.open


def test_a_shared_incident_stays_open_while_its_rule_fails(world, monkeypatch):
    delete(world)
    world.wait(100)
    monkeypatch.setattr(INCIDENT_KINDS["OperatorDegraded"].global_rules[0], "check", raising)
    world.probe(hello=app())
    assert [kind for kind, _ in kinds(world)] == ["OperatorDegraded", "DiagnosisFailed"]


def test_a_failing_rule_about_a_node_is_reported(world, monkeypatch):
    monkeypatch.setattr(INCIDENT_KINDS["NodeLost"].global_rules[0], "check", raising)
    down = {"type": "Ready", "status": "Unknown", "lastTransitionTime": world.stamp}
    world.add("Node", "node-1", status={"conditions": [down]})
    start_operator(world, "untouching")
    assert ("DiagnosisFailed", "warning") in kinds(world)


@pytest.mark.parametrize(
    ("recorder", "step", "event"),
    [
        (EVIDENCE_SOURCES[HeadProbed], "record", lambda world: world.probe(hello=app())),
        (object_changes, "observed", lambda world: world.change("chat", lambda _: None)),
        (object_changes, "gone", lambda world: (world.objects.pop("chat-a-head-svc"), world.snapshot())),
    ],
)
def test_a_history_error_is_reported_for_an_hour_also_across_a_restart(world, monkeypatch, recorder, step, event):
    real = getattr(recorder, step)

    def once(*_):
        patched.setattr(recorder, step, real)
        raising()

    with monkeypatch.context() as patched:
        patched.setattr(recorder, step, once)
        event(world)
    restart_rayledger(world)
    world.wait(3000)
    [incident] = world.open
    assert (incident.kind, [each.name for each in incident.affected]) == ("DiagnosisFailed", ["chat"])
    assert "KeyError" in incident.cause[0].text
    assert incident.evidence
    assert "hunter2" not in str([incident, world.view.save()])
    world.wait(700)
    assert not world.open
