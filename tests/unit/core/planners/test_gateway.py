"""How the Gateway, the route and the clusters' Services are kept, for shares that the caller has chosen."""

import pytest

from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.planners.service import gateway
from rayledger_core.state import RayCluster
from rayledger_core.state.rollout import Rollout
from tests.simulation.manifests import cluster_spec, group, serve_config
from tests.support.gateways import backends, gateway_status, incremental, route_status
from tests.support.planning import NOW, Row, _Ledger, built, describe, manifest

OWN, EDGE = {"name": "ray-gateway"}, {"name": "edge", "namespace": "infra"}


def service(changes=None, **options):
    spec = {"serveConfigV2": serve_config("chat"), "rayClusterConfig": cluster_spec(group())}
    return manifest("RayService", "ray", None, incremental(**options) | (changes or {}), spec=spec)


def cluster(name):
    return manifest("RayCluster", name, "RayService/ray", spec=cluster_spec(group()))


def front(name):
    return built("cluster-serve-service", service(), cluster(name))


def own_gateway(status=None):
    return built("gateway", service()) | {"status": status or gateway_status()}


def route(status=None, owner=None, generation=1, **weights):
    made = built("http-route", owner or service(), backends=backends(**weights or {"old": 100}))
    made["metadata"]["generation"] = generation
    return made | {"status": route_status(OWN) if status is None else status}


def planned(owner, *given, unwatched=(), **shares):
    ledger = _Ledger(Row("", [owner, cluster("old"), cluster("new"), *given], [], unwatched=unwatched))
    plan = PlanBuilder(ledger.view, ledger.owner, NOW, ledger.policy)
    rollout = Rollout.of(plan.objects, plan.owner)
    gateway.reconcile(
        plan, rollout, {plan.objects.named(RayCluster, "ml", name): each for name, each in shares.items()}
    )
    return plan, rollout


def outcome(plan):
    return [describe(each) for each in plan.actions], [each.reason for each in (*plan.stalls, *plan.waits)]


def test_the_gateway_is_made_before_any_cluster_serves():
    assert outcome(planned(service())[0]) == (["create Gateway from gateway"], [])


def test_nothing_is_done_at_rest():
    plan, rollout = planned(service(), own_gateway(), front("old"), route(), old=100)
    assert outcome(plan) == ([], []) and gateway.is_live(plan, rollout) and rollout.shares == {"old": 100}


def test_a_new_cluster_enters_the_route_once_its_service_exists():
    given = [own_gateway(), front("old"), route()]
    assert outcome(planned(service(), *given, old=100, new=0)[0])[0] == ["create Service from cluster-serve-service"]
    [update] = planned(service(), *given, front("new"), old=100, new=0)[0].actions
    assert (update.lane, update.recipe.params) == ("httproute/ray-httproute", {"backends": backends(old=100, new=0)})


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ([own_gateway(), route(generation=2)], "WaitingForGateway"),
        ([own_gateway(), route(route_status(OWN, Accepted="NoMatchingParent"), generation=2)], "WaitingForGateway"),
        ([own_gateway(), route(route_status({"name": "mesh"}))], "WaitingForGateway"),
        ([own_gateway(), route(route_status(OWN | {"namespace": "infra"}))], "WaitingForGateway"),
        ([own_gateway(), route(route_status(OWN, ResolvedRefs="BackendNotFound"))], "WaitingForGateway"),
        ([own_gateway(gateway_status(Programmed="AddressNotAssigned")), route()], "WaitingForGateway"),
        ([own_gateway(gateway_status(Accepted="ListenersNotValid")), route()], "GatewayNotAccepted"),
        ([own_gateway(), route(route_status(OWN, Accepted="NotAllowedByListeners"))], "RouteNotAccepted"),
    ],
)
def test_weights_are_live_only_once_our_parent_accepts_their_generation(given, reason):
    plan, rollout = planned(service(), front("old"), *given, old=100)
    assert outcome(plan)[1] == [reason] and not gateway.is_live(plan, rollout)


def test_a_refusal_by_a_parent_that_the_user_added_does_not_count():
    status = {"parents": route_status({"name": "mesh"}, Accepted="No")["parents"] + route_status(OWN)["parents"]}
    assert gateway.is_live(*planned(service(), own_gateway(), front("old"), route(status), old=100))


def test_with_a_shared_gateway_none_is_made_and_no_right_to_one_is_needed():
    owner = service(gatewayRef=EDGE)
    plan, _ = planned(owner, front("old"), old=100, unwatched=("Gateway",))
    assert outcome(plan) == (["create HTTPRoute from http-route"], [])
    plan, _ = planned(owner, front("old"), route(route_status(EDGE, Accepted="NotAllowedByListeners"), owner), old=100)
    assert "the Gateway infra/edge reports Accepted=False" in plan.stalls[0].message


def test_our_gateway_goes_only_once_the_shared_one_has_accepted_the_route():
    owner = service(gatewayRef=EDGE)
    assert outcome(planned(owner, own_gateway(), front("old"), route({}, owner), old=100)[0])[0] == []
    plan, _ = planned(owner, own_gateway(), front("old"), route(route_status(EDGE), owner), old=100)
    assert outcome(plan)[0] == ["delete gateway/ray-gateway"]


def test_only_a_service_that_needs_the_gateway_api_misses_it():
    absent = {"old": 100, "unwatched": ("Gateway", "HTTPRoute")}
    assert outcome(planned(service(), front("old"), **absent)[0])[1] == ["GatewayAPIUnavailable"]
    assert outcome(planned(service({"spec/upgradeStrategy": {}}), **absent)[0]) == ([], [])


@pytest.mark.parametrize("owner", [service({"spec/upgradeStrategy": {}}), service(gatewayRef={"name": "Not Valid"})])
def test_a_route_that_the_spec_no_longer_describes_still_follows_the_traffic(owner):
    [update] = planned(owner, own_gateway(), front("new"), route(), new=100)[0].actions
    assert update.recipe.params == {"backends": backends(new=100), "weights_only": True}
