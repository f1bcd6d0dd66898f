"""Incremental upgrades in a made-up cluster, whose objects are as KubeRay makes them: no labels, no serve Service."""

import pytest

from rayledger_core.state.rollout import Rollout
from tests.support.building import edited
from tests.support.gateways import gateway_status, incremental, route_status
from tests.support.manifests import ray_service
from tests.support.scenes import World, app
from tests.support.serve_scenes import health

PARENT = {"name": "chat-gateway", "namespace": "ml"}
READY = [{"conditions": {"ready": True}}]


def rules(**weights):
    return [{"backendRefs": [{"name": f"chat-{name}-serve-svc", "weight": each} for name, each in weights.items()]}]


def add_front(world, cluster, endpoints):
    world.add("Service", f"{cluster}-serve-svc", cluster, spec={"selector": {"ray.io/cluster": cluster}})
    world.add("EndpointSlice", f"{cluster}-slice", f"{cluster}-serve-svc", endpoints=endpoints)


def serving(status=None, **policy):
    world = World(**policy)
    spec = edited(ray_service("chat", workers=1), incremental())["spec"]
    world.add("RayService", "chat", spec=spec, status={"activeServiceStatus": {"rayClusterName": "chat-a"}})
    world.cluster("chat", "chat-a")
    add_front(world, "chat-a", READY)
    world.add("Gateway", "chat-gateway", "chat", spec={"gatewayClassName": "traefik"}, status=gateway_status())
    route = {"spec": {"parentRefs": [PARENT], "rules": rules(a=100)}, "status": status or route_status(PARENT)}
    world.add("HTTPRoute", "chat-httproute", "chat", **route)
    world.snapshot()
    world.probe(hello=app())
    world.wait(3600)
    return world


def controller_answers(world, **refusals):
    world.change(
        "chat-httproute", lambda obj: obj.update(status=route_status(PARENT, obj["metadata"]["generation"], **refusals))
    )


def step(world, share, *, answered=True):
    world.change("chat-httproute", lambda obj: obj["spec"].update(rules=rules(a=100 - share, b=share)), spec=True)
    moved = {"trafficRoutedPercent": share, "lastTrafficMigratedTime": world.stamp}
    world.change("chat", lambda obj: obj["status"]["pendingServiceStatus"].update(moved))
    world.change("chat", lambda obj: obj["status"]["activeServiceStatus"].update(trafficRoutedPercent=100 - share))
    world.wait(3)
    if answered:
        controller_answers(world)


def upgrading(**policy):
    world = serving(**policy)
    image = "spec/rayClusterConfig/headGroupSpec/template/spec/containers/0/image"
    world.change("chat", lambda obj: edited(obj, {image: "ray:new"}), spec=True)
    world.roll_out()
    add_front(world, "chat-b", READY)
    world.probe("chat-b", hello=app())
    return world


def rollout(world):
    return Rollout.of(world.view.objects, world.view.objects.get("chat"))


@pytest.mark.parametrize("mode", ["observe", "manage"])
def test_a_slow_upgrade_that_goes_well_is_no_incident(mode):
    world = upgrading(mode=mode)
    for share in (0, 25, 50, 75, 100):
        step(world, share)
        assert rollout(world).shares == {"chat-a": 100 - share, "chat-b": share}
        world.wait(600)
    world.probe(hello=app(running=0, target=0))
    world.endpoints(0, "chat-a")
    world.wait(60)
    assert (world.incidents, health(world).state, rollout(world).ready_endpoints) == ([], "UPDATING", 1)


def test_an_upgrade_that_stops_between_steps_says_where_the_traffic_is():
    step(world := upgrading(), 25)
    world.wait(1900)
    [incident] = world.open
    assert incident.kind == "UpgradeStalled" and "chat-b has 25% of the traffic" in incident.impact[0].text


def test_an_upgrade_that_someone_paused_is_not_stalled():
    step(world := upgrading(mode="manage"), 25)
    world.change("chat", lambda obj: obj["metadata"].update(annotations={"rayledger.io/rollout-paused": "true"}))
    world.wait(3600)
    assert world.incidents == []


def test_losing_every_endpoint_behind_the_route_is_an_outage_from_that_moment():
    step(world := upgrading(), 0)
    world.wait(60)
    world.endpoints(0, "chat-a")
    lost = world.now
    world.wait(30)
    assert [(each.severity, each.since) for each in world.open] == [("critical", lost)]


def test_admitting_a_refused_route():
    world = serving(route_status(PARENT, Accepted="NotAllowedByListeners"))
    [incident] = world.open
    assert (incident.kind, incident.severity) == ("RouteNotAccepted", "warning") and "allowedRoutes" in incident.remedy
    assert incident.summary == "The Gateway ml/chat-gateway refuses httproute/chat-httproute (NotAllowedByListeners)."
    controller_answers(world)
    world.wait(120)
    assert [each.ending for each in world.incidents] == ["recovered"]


def test_a_route_that_served_and_is_now_refused_pages():
    controller_answers(world := serving(), Accepted="NotAllowedByListeners")
    world.wait(15)
    assert not world.open
    world.wait(10)
    assert [(each.kind, each.severity) for each in world.open] == [("RouteNotAccepted", "critical")]


def test_a_controller_that_stops_answering_is_named_in_place_of_the_stalled_upgrade():
    step(world := upgrading(), 25, answered=False)
    world.wait(100)
    assert not world.open
    world.wait(3600)
    [incident] = world.incidents
    assert "has not answered" in incident.summary and incident.severity == "warning"


def test_a_gateway_that_is_refused_is_named_before_its_route():
    controller_answers(world := serving(), ResolvedRefs="BackendNotFound")
    world.change("chat-gateway", lambda obj: obj.update(status=gateway_status(Accepted="ListenersNotValid")))
    world.wait(30)
    [incident] = world.open
    assert "GatewayClass traefik refuses gateway/chat-gateway" in incident.summary


@pytest.mark.parametrize(("mode", "kinds"), [("observe", []), ("manage", ["RouteNotAccepted"])])
def test_without_the_right_to_routes_the_status_gives_the_shares(mode, kinds):
    step(world := upgrading(mode=mode), 25)
    del world.objects["chat-gateway"], world.objects["chat-httproute"]
    world.snapshot(unseen=dict.fromkeys(("Gateway", "HTTPRoute"), "this account may not list them"))
    for cluster in ("chat-a", "chat-b"):
        world.probe(cluster, hello=app())
    world.wait(300)
    assert rollout(world).shares == {"chat-a": 75, "chat-b": 25}
    assert [each.kind for each in world.incidents] == kinds
