"""The objects of an incremental upgrade, and updates that keep what users add to them."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayledger_core.builders import gateway, services, updates
from rayledger_core.builders.clusters import service_cluster
from rayledger_proto.policy import Policy
from tests.support.building import edited, plain_service, stored
from tests.support.gateways import backends, incremental

OWN = {"name": "chat-gateway", "namespace": "ml"}
HEADER = [{"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": [{"name": "a", "value": "b"}]}}]


def service(annotation=None, **options):
    annotations = {"metadata/annotations": {"rayledger.io/gateway": annotation}} if annotation else {}
    return stored(edited(plain_service(), {"metadata/name": "chat"} | incremental(**options) | annotations))


def route(owner=None, **weights):
    return gateway.http_route(owner or service(), backends=backends(**weights or {"chat_bbbbb": 100}))


def updated(live, built):
    """Also checks that one update is enough, and that it leaves its input alone."""
    before = copy.deepcopy(live)
    result = updates.applied(live, built, {})
    assert updates.up_to_date(result, built) and live == before
    return result


def weights(rule):
    return {each["name"].removesuffix("-serve-svc"): each.get("weight") for each in rule["backendRefs"]}


def test_they_have_kuberays_names_and_contents():
    made = gateway.gateway(service())
    listener = {"name": "http", "protocol": "HTTP", "port": 80}
    assert made["metadata"]["name"] == "chat-gateway"
    assert made["spec"] == {"gatewayClassName": "traefik", "listeners": [listener]}
    made, backend = route(), {"name": "chat-bbbbb-serve-svc", "namespace": "ml", "port": 8000, "weight": 100}
    rule = {"matches": [{"path": {"type": "PathPrefix", "value": "/"}}], "backendRefs": [backend]}
    assert (made["metadata"]["name"], made["spec"]) == ("chat-httproute", {"parentRefs": [OWN], "rules": [rule]})


def test_a_cluster_owns_the_service_that_the_route_reaches_it_by():
    made = services.cluster_serve_service(stored(service_cluster(service(), name="chat-bbbbb")))
    assert (made["metadata"]["name"], services.serve_port(made)) == ("chat-bbbbb-serve-svc", 8000)
    assert made["metadata"]["ownerReferences"][0]["name"] == "chat-bbbbb"
    assert made["spec"]["selector"] == {"ray.io/cluster": "chat-bbbbb", "ray.io/serve": "true"}
    assert made["metadata"]["labels"] == {
        "ray.io/originated-from-cr-name": "chat-bbbbb",
        "ray.io/originated-from-crd": "RayService",
        "ray.io/serve": "chat-bbbbb-serve",
    }


def test_a_cluster_that_keeps_that_service_itself_is_not_fought():
    cluster = stored(service_cluster(service(), name="chat-bbbbb"))
    cluster["metadata"]["annotations"] = {"ray.io/enable-serve-service": "true"}
    assert services.cluster_serve_service(cluster) in services.cluster_services(cluster, Policy())


@pytest.mark.parametrize(
    ("owner", "parent"),
    [
        (service("edge"), {"name": "edge", "namespace": "ml"}),
        (service("infra/edge:https"), {"name": "edge", "namespace": "infra", "sectionName": "https"}),
        (service('{"gatewayRef": {"name": "edge", "port": 443}}'), {"name": "edge", "namespace": "ml", "port": 443}),
        (service("loses", gatewayRef={"name": "wins"}), {"name": "wins", "namespace": "ml"}),
    ],
)
def test_the_route_attaches_where_it_is_told(owner, parent):
    assert route(owner)["spec"]["parentRefs"] == [parent]


def test_a_gateway_keeps_its_users_listeners():
    tls = {"name": "https", "protocol": "HTTPS", "port": 443, "tls": {"certificateRefs": [{"name": "cert"}]}}
    live = edited(gateway.gateway(service()), {"spec/listeners": [tls], "spec/addresses": [{"value": "192.0.2.1"}]})
    assert updates.up_to_date(live, gateway.gateway(service()))
    after = updated(live, gateway.gateway(service(gatewayClassName="other")))
    assert after["spec"] == live["spec"] | {"gatewayClassName": "other"}


def test_a_route_keeps_what_its_user_added_through_a_whole_upgrade():
    live = route()
    spec, ours = live["spec"], live["spec"]["rules"][0]
    ours |= {"filters": HEADER, "timeouts": {"request": "0s"}}
    ours["backendRefs"][0]["filters"] = HEADER
    sibling = {"backendRefs": [{"name": "chat-admin-serve-svc", "port": 8000}]}
    stable = {"backendRefs": [{"name": "chat-serve-svc", "port": 8000}]}
    second = {"matches": [{"path": {"value": "/v2"}}], "backendRefs": [{"name": "chat-bbbbb-serve-svc", "port": 8000}]}
    spec |= {"hostnames": ["chat.example"], "rules": [sibling, ours, second, stable]}
    spec["parentRefs"] = [OWN | {"sectionName": "https"}, {"name": "mesh"}]
    for shares in ({"chat_bbbbb": 75, "chat_ccccc": 25}, {"chat_ccccc": 100}):
        live = updated(live, route(**shares))
        first, main, other, last = live["spec"]["rules"]
        assert weights(main) == weights(other) == {name.replace("_", "-"): share for name, share in shares.items()}
        assert (first, last, other["matches"]) == (sibling, stable, second["matches"])
        assert (main["filters"], main["timeouts"]) == (HEADER, {"request": "0s"})
        assert all(each["filters"] == HEADER for each in main["backendRefs"])
        assert (live["spec"]["hostnames"], live["spec"]["parentRefs"]) == (spec["hostnames"], spec["parentRefs"])


def test_only_what_the_spec_asked_for_is_taken_away_when_it_changes():
    live = route(service(gatewayRef={"name": "edge"}, httpRoute={"hostnames": ["a.test"], "pathPrefix": "/a"}))
    live["spec"]["hostnames"].append("mine.test")
    live["spec"]["parentRefs"].append({"name": "mesh"})
    after = updated(live, route(service(httpRoute={"hostnames": ["b.test"]})))["spec"]
    assert (after["hostnames"], after["parentRefs"]) == (["mine.test", "b.test"], [{"name": "mesh"}, OWN])
    assert after["rules"] == route()["spec"]["rules"]


def test_a_removed_rule_or_parent_is_put_back():
    live = edited(route(), {"spec/rules": [], "spec/parentRefs": []})
    assert updated(live, route())["spec"] == route()["spec"]


def test_kuberays_route_is_taken_over_without_a_new_generation():
    live = edited(route(), {"metadata/labels": {}, "metadata/annotations": {}})
    live["spec"]["parentRefs"] = [OWN | {"group": "gateway.networking.k8s.io", "kind": "Gateway"}]
    live["spec"]["rules"][0]["backendRefs"][0] |= {"group": "", "kind": "Service"}
    assert updated(live, route())["spec"] == live["spec"]


def test_weights_alone_leave_the_attachment_as_it_was():
    live = route(service("infra/edge", httpRoute={"hostnames": ["a.test"], "pathPrefix": "/a"}))
    after = updated(live, gateway.http_route(service(), backends=backends(chat_ccccc=100), weights_only=True))
    assert json.dumps(after) == json.dumps(live).replace("bbbbb", "ccccc")


OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "gatewayRef": st.fixed_dictionaries({"name": st.sampled_from("ab")}, optional={"sectionName": st.just("tls")}),
        "httpRoute": st.fixed_dictionaries(
            {"hostnames": st.lists(st.sampled_from("xyz"), unique=True), "pathPrefix": st.sampled_from(["/", "/p"])}
        ),
    },
)
SHARES = st.dictionaries(st.sampled_from(["chat_bbbbb", "chat_ccccc", "chat_ddddd"]), st.integers(0, 100), min_size=1)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(OPTIONS, SHARES), min_size=2, max_size=4))
def test_any_series_of_updates_ends_as_a_new_route_would_be(series):
    live, *later = [route(service(**options), **shares) for options, shares in series]
    for built in later:
        live = updated(live, built)
    hostnames = [sorted(each["spec"].pop("hostnames", ())) for each in (live, built)]
    assert (live, hostnames[0]) == (built, hostnames[1])
