"""The Gateway API's real CRDs and a real Traefik. Web servers stand in for Ray's clusters."""

from collections import Counter

import pytest

from rayledger_core.builders import gateway, services, updates
from rayledger_core.state.objects import read
from rayledger_proto.base import Position, Ref
from rayledger_proto.observations import ObjectObserved
from tests.cluster.test_observe_rights import RBAC, doctor
from tests.support.accounts import kubeconfig
from tests.support.building import edited
from tests.support.gateways import backends, incremental
from tests.support.kube import condition
from tests.support.kuberay import KubeRay
from tests.support.manifests import ray_service, sleeping_cluster
from tests.support.waiting import eventually

pytestmark = pytest.mark.full


def service(kube, **options):
    manifest = edited(
        ray_service("chat"), {"spec/rayClusterConfig": sleeping_cluster()["spec"]} | incremental(**options)
    )
    return kube.apply(manifest)


def stand_in(kube, cluster):
    """It answers with the cluster's name."""
    serve = f"mkdir -p /tmp/w && echo -n {cluster} >/tmp/w/index.html && exec httpd -f -p 8000 -h /tmp/w"
    spec = {"containers": [{"name": "web", "image": "busybox:1.28", "command": ["sh", "-c", serve]}]}
    front = {"selector": {"app": cluster}, "ports": [{"name": "serve", "port": 8000}]}
    kube.apply(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": cluster, "labels": {"app": cluster}}, "spec": spec},
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": f"{cluster}-serve-svc"}, "spec": front},
    )


def typed(body):
    ref = Ref(kind=body["kind"], namespace=body["metadata"]["namespace"], name=body["metadata"]["name"])
    return read(ObjectObserved(change="added", ref=ref, version="1", body=body), Position(1, 1))


def keep(kube, built):
    """Writes it as the reconciler would. With the API server's defaults filled in, it must need no further update."""
    kind, name = built["kind"], built["metadata"]["name"]

    def write():
        if live := kube.find(kind, name):
            return kube.request("PUT", kube.path(kind, name), updates.applied(live, built, {})).json()
        return kube.request("POST", kube.path(kind), built).json()

    written = eventually(write)
    assert updates.up_to_date(written, built)
    return typed(written)


def acceptance(kube, kind="HTTPRoute", name="chat-httproute"):
    return typed(kube.get(kind, name)).acceptance


def test_weights_move_requests_and_a_users_hostname_stays(kube, traefik):
    proxy, owner = traefik(), service(kube)
    for cluster in ("chat-bbbbb", "chat-ccccc"):
        stand_in(kube, cluster)
    keep(kube, gateway.gateway(owner))
    keep(kube, gateway.http_route(owner, backends=backends(chat_bbbbb=100)))
    eventually(lambda: proxy.get().text == "chat-bbbbb" and acceptance(kube, "Gateway", "chat-gateway").accepted)
    kube.patch("HTTPRoute", "chat-httproute", {"spec": {"hostnames": ["chat.test"]}})
    eventually(lambda: acceptance(kube).accepted)

    written = keep(kube, gateway.http_route(owner, backends=backends(chat_bbbbb=75, chat_ccccc=25)))
    assert not written.acceptance.accepted and written.weights() == {"chat-bbbbb": 75, "chat-ccccc": 25}
    eventually(lambda: acceptance(kube).accepted)
    wanted = {"chat-bbbbb": 30, "chat-ccccc": 10}
    eventually(lambda: Counter(proxy.get(host="chat.test").text for _ in range(40)) == wanted)
    assert proxy.get().status == 404


def test_a_shared_gateway_must_admit_the_route(kube, new_namespace, traefik):
    infra = new_namespace()
    proxy = traefik(infra.namespace)
    listener = {"name": "web", "protocol": "HTTP", "port": 80}
    edge = {"apiVersion": "gateway.networking.k8s.io/v1", "kind": "Gateway", "metadata": {"name": "edge"}}
    infra.apply(edge | {"spec": {"gatewayClassName": "traefik", "listeners": [listener]}})
    owner = edited(service(kube), {"metadata/annotations": {"rayledger.io/gateway": f"{infra.namespace}/edge:web"}})
    stand_in(kube, "chat-bbbbb")
    keep(kube, gateway.http_route(owner, backends=backends(chat_bbbbb=100)))
    assert eventually(lambda: acceptance(kube).refusal).reason == "NotAllowedByListeners"
    listener["allowedRoutes"] = {"namespaces": {"from": "All"}}
    infra.patch("Gateway", "edge", {"spec": {"listeners": [listener]}})
    eventually(lambda: acceptance(kube).accepted and proxy.get().text == "chat-bbbbb")


def test_doctor_misses_the_rights_only_if_a_service_needs_them(kube, traefik, tmp_path):
    traefik()
    account, role, binding = RBAC[:3]
    older = [rule for rule in role["rules"] if "gateways" not in rule["resources"]]
    kube.apply(account, role | {"rules": older}, binding)
    env = {"KUBECONFIG": str(kubeconfig(kube, "rayledger", tmp_path))}

    def about_gateways():
        return [each for each in doctor(env, "-n", kube.namespace)[1] if "Gateway API" in each]

    assert about_gateways() == []
    service(kube)
    assert "may not list httproutes" in about_gateways()[0]
    kube.apply(role)
    assert about_gateways() == ["the Gateway API is available for incremental upgrades"]


def test_the_operator_says_on_the_service_that_its_gateway_is_refused(kube, traefik, rayledger):
    traefik()
    rayledger()
    service(kube)
    eventually(lambda: acceptance(kube, "Gateway", "chat-gateway").accepted)
    unserved = {"name": "other", "protocol": "HTTP", "port": 81}
    kube.patch("Gateway", "chat-gateway", [{"op": "add", "path": "/spec/listeners/-", "value": unserved}])
    eventually(lambda: condition(kube.get("RayService", "chat"), "Stalled")["reason"] == "GatewayNotAccepted")
    assert len(kube.get("Gateway", "chat-gateway")["spec"]["listeners"]) == 2


def test_kuberays_objects_are_what_we_would_make(kube, traefik, supervise, tmp_path):
    operator = KubeRay(tmp_path, kube.namespace)
    traefik()
    supervise(operator)
    head = "spec/rayClusterConfig/headGroupSpec/template/spec"
    never_starts = {f"{head}/schedulingGates": [{"name": "test"}]}
    ports = {f"{head}/containers/0/ports": [{"name": "serve", "containerPort": 8000}]}
    owner = kube.apply(edited(ray_service("chat"), incremental() | never_starts | ports))
    [cluster] = eventually(lambda: kube.list("RayCluster"))
    name = cluster["metadata"]["name"]

    def route_once_it_is_active():
        roles = {"activeServiceStatus": {"rayClusterName": name}, "pendingServiceStatus": None}
        kube.patch("RayService", "chat", {"status": roles}, "status")
        return kube.get("HTTPRoute", "chat-httproute")

    route = eventually(route_once_it_is_active, interval=2)
    assert typed(route).weights() == {name: 100}
    ours = gateway.http_route(owner, backends=[{"cluster": name, "port": 8000, "weight": 100}])
    assert updates.applied(route, ours, {})["spec"] == route["spec"]
    theirs = kube.get("Gateway", "chat-gateway")
    assert updates.applied(theirs, gateway.gateway(owner), {})["spec"] == theirs["spec"]
    front = eventually(lambda: kube.get("Service", f"{name}-serve-svc"))
    assert updates.up_to_date(front, made := services.cluster_serve_service(cluster))
    assert front["metadata"]["ownerReferences"] == made["metadata"]["ownerReferences"]
    eventually(lambda: acceptance(kube).accepted)
