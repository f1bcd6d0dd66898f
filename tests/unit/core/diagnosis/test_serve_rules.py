"""Replicas that keep failing, and a proxy that listens in the wrong place."""

import pytest

from rayledger_proto.inspections import ServeOptions
from tests.support.manifests import ray_service
from tests.support.scenes import World, app
from tests.support.serve_scenes import call, controller_logs, edit_config, health, inspect_serve

CHECK_FAILED = """Health check for Replica(id='{}', deployment='reply', app='hello') failed: ray::check_health()
  File "/apps/main.py", line 11, in check_health
    raise RuntimeError("the database session has expired")
RuntimeError: the database session has expired"""


def loop(world, times, *, spell=4, inspected=True, traffic=False):
    """The only replica fails half a minute after each start."""
    for number in range(times):
        if inspected:
            inspect_serve(world, f"r{number}")
        call(world, 30) if traffic else world.wait(30)
        world.probe(hello=app("UNHEALTHY", running=0, deployment="UNHEALTHY"))
        if inspected:
            inspect_serve(world, status="UNHEALTHY", trigger="HEALTH_CHECK_FAILED")
            controller_logs(world, CHECK_FAILED.format(number))
        world.wait(spell)
        world.probe(hello=app())


def test_short_outages_add_up_to_one_incident_that_stays_open():
    world = World().serve()
    loop(world, 7)
    world.wait(20)

    (incident,) = world.incidents
    assert (incident.kind, incident.state, incident.severity) == ("ReplicasRestarting", "open", "critical")
    assert 'reply in app "hello"' in incident.summary and "failed their health check 7 times" in incident.summary
    assert "the database session has expired" in incident.cause[0].output and health(world).state == "DOWN"
    severities = [each.incident.severity for each in world.changes]
    assert severities == sorted(severities, reverse=True)

    world.wait(240)
    assert [each.severity for each in world.open] == ["warning"]
    world.wait(60)
    assert [each.ending for each in world.incidents] == ["recovered"]


def test_a_loop_that_goes_on_stops_updating_its_incident():
    world = World().serve()
    loop(world, 40)
    assert len(world.incidents) == 1 and len(world.changes) < 25


def test_a_loop_whose_requests_all_wait_and_succeed_does_not_page():
    world = World().serve()
    loop(world, 7, traffic=True)
    assert [(each.kind, each.peak) for each in world.incidents] == [("ReplicasRestarting", "warning")]


def test_the_outages_alone_show_a_loop():
    world = World().serve()
    loop(world, 3, inspected=False)
    (incident,) = world.incidents
    assert "died or failed their health check 3 times" in incident.summary and incident.unknown


def test_a_loop_ends_sooner_after_an_edit():
    world = World().serve()
    loop(world, 3)
    edit_config(world)
    world.wait(80)
    assert [each.ending for each in world.incidents] == ["recovered"]


@pytest.mark.parametrize(
    ("status", "trigger", "kinds"),
    [
        ("HEALTHY", "UNSPECIFIED", ["ReplicasRestarting"]),
        ("DOWNSCALING", "AUTOSCALING", []),
        ("UPDATING", "CONFIG_UPDATE_STARTED", []),
    ],
)
def test_only_replicas_that_failed_count(status, trigger, kinds):
    world = World().serve()
    for number in range(5):
        inspect_serve(world, "steady", f"r{number}", status=status, trigger=trigger)
        world.wait(30)
    assert [each.kind for each in world.incidents if each.peak == "warning"] == kinds


def test_one_failure_is_no_loop():
    world = World().serve()
    loop(world, 1)
    world.wait(3600)
    loop(world, 1)
    assert not world.incidents


def new_service(declared):
    world, spec = World(mode="manage"), ray_service("chat", workers=1)["spec"]
    head = spec["rayClusterConfig"]["headGroupSpec"]["template"]["spec"]["containers"][0]
    head["ports"] = [{"name": "serve", "containerPort": declared}]
    world.add("RayService", "chat", spec=spec, status={"pendingServiceStatus": {"rayClusterName": "chat-a"}})
    world.cluster("chat", "chat-a")
    world.change("chat-a-head", lambda obj: obj["metadata"]["labels"].update({"ray.io/serve": "false"}))
    world.probe(hello=app(), extra={"proxy_healthy": False})
    return world


@pytest.mark.parametrize(
    ("declared", "options", "summary"),
    [
        (9000, ServeOptions(port=8000), "Serve listens on port 8000, but the head declares 9000."),
        (9000, None, "Serve listens on port 8000, but the head declares 9000."),
        (8000, ServeOptions(port=8000, host="127.0.0.1"), "Serve listens on 127.0.0.1 only"),
    ],
)
def test_serve_listens_where_nobody_looks(declared, options, summary):
    world = new_service(declared)
    if options:
        inspect_serve(world, "r", options=options)
    world.wait(20)
    (incident,) = world.incidents
    assert (incident.kind, incident.severity) == ("ServePortMismatch", "warning") and summary in incident.summary
    assert incident.cause[0].seen == bool(options) and health(world).state == "DEGRADED"


def test_a_proxy_on_the_declared_port_is_no_mismatch():
    world = new_service(9000)
    inspect_serve(world, "r", options=ServeOptions(port=9000, host="0.0.0.0"))
    world.wait(60)
    assert "ServePortMismatch" not in [each.kind for each in world.incidents]
