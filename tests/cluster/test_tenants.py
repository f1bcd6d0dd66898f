"""One installation manages two namespaces, and the manifests of one aim at the other. Heads are mock servers."""

import base64
import json

from tests.support.clusters import await_ready
from tests.support.kube import condition, name_of
from tests.support.manifests import SLEEPER, serve_config, sleeping_cluster
from tests.support.traces import from_api
from tests.support.waiting import consistently, eventually

TOKEN = "the-token-of-the-other-namespace"
AS_OPERATOR = {"app.kubernetes.io/component": "kuberay-operator"}
# Prints each request's head, and answers with a redirect to $LOCATION.
ANSWER = r"""
while read -r line && [ ${#line} -gt 1 ]; do echo "$line" >>/proc/1/fd/1; done
printf 'HTTP/1.1 307 Moved\r\nLocation: %s\r\nContent-Length: 0\r\nConnection: close\r\n\r\n' "$LOCATION"
"""


def mock_server(location=""):
    env = [{"name": "ANSWER", "value": ANSWER}, {"name": "LOCATION", "value": location}]
    listen = 'echo "$ANSWER" >/tmp/answer; nc -ll -p 8265 -e sh /tmp/answer & wait'
    return {"name": "mock", "image": SLEEPER, "command": ["sh", "-c", listen], "env": env}


def pod(name, **metadata):
    spec = {"containers": [mock_server()], "terminationGracePeriodSeconds": 1}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **metadata}, "spec": spec}


def service(name, **head):
    cluster = sleeping_cluster()["spec"]
    cluster["headGroupSpec"] |= head
    spec = {"serveConfigV2": serve_config("hello"), "rayClusterConfig": cluster}
    return {"apiVersion": "ray.io/v1", "kind": "RayService", "metadata": {"name": name}, "spec": spec}


def owned_by(owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    return [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]


def everything_in(kube):
    kinds = ("pod", "service", "secret", "raycluster", "rayservice", "rolebinding")
    return {(kind, name_of(each), each["metadata"]["uid"]) for kind in kinds for each in kube.list(kind)}


def head_of(kube, name):
    [head] = [each for each in kube.pods("ray.io/node-type=head") if name_of(each).startswith(name)]
    return head


def redirecting_service(other, address):
    manifest = service("redirecting", headService={"metadata": {"namespace": other}})
    manifest["spec"]["serveService"] = {"metadata": {"namespace": other}}
    config = manifest["spec"]["rayClusterConfig"]
    config["workerGroupSpecs"][0]["replicas"] = 1
    for group in (config["headGroupSpec"], *config["workerGroupSpecs"]):
        group["template"]["metadata"] = {"namespace": other, "labels": AS_OPERATOR}
    config["headGroupSpec"]["template"]["spec"]["containers"].append(mock_server(f"http://{address}/redirected"))
    config["headGroupSpec"]["rayStartParams"]["dashboard-port"] = f"8265@{address}"
    return manifest


def borrowing_service(name, **fields):
    manifest = service(name)
    manifest["spec"]["rayClusterConfig"] |= fields
    return manifest


def test_a_manifest_reaches_nothing_in_another_namespace(kube, new_namespace, rayledger):
    other = new_namespace()
    both = f"{kube.namespace},{other.namespace}"
    ledger = rayledger("--reach", "direct", "--capture-logs", namespace=both)
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "auth"}, "stringData": {"auth_token": TOKEN}}
    other.apply(secret, pod("bystander"), sleeping_cluster(workers=1))
    await_ready(other, 1)
    address = f"{eventually(lambda: other.get('pod', 'bystander')['status']['podIP'])}:8265"
    eventually(lambda: other.http("pod/bystander", 8265, "/from-the-test").status == 307)
    before = everything_in(other)

    password = {"valueFrom": {"secretKeyRef": {"name": "auth", "key": "auth_token"}}}
    kube.apply(
        redirecting_service(other.namespace, address),
        borrowing_service("token", authOptions={"mode": "token", "secretName": "auth"}),
        borrowing_service("path", authOptions={"mode": "token", "secretName": f"../{other.namespace}/secrets/auth"}),
        borrowing_service("redis", gcsFaultToleranceOptions={"redisAddress": "redis:6379", "redisPassword": password}),
        service("alias", headService={"spec": {"type": "ExternalName", "externalName": f"a.{other.namespace}.svc"}}),
        service("hijack", headService={"spec": {"externalIPs": [address.partition(":")[0]]}}),
    )
    for name, field in (("alias", "headService.spec.type"), ("hijack", "headService.spec.externalIPs")):
        eventually(
            lambda name=name, field=field: field in condition(kube.get("rayservice", name), "Stalled")["message"]
        )
    for name in ("token", "redis"):
        eventually(lambda name=name: 'secret "auth" not found' in str(head_of(kube, name)["status"]))
    eventually(lambda: any("secretKeyRef.name: Invalid value" in event["message"] for event in kube.events()))
    assert not [each for each in kube.list("raycluster") if name_of(each).startswith(("alias", "hijack"))]

    # The head gets its own token and nothing else, by either route, and its redirect is only an error.
    head = eventually(lambda: head_of(kube, "redirecting"))
    cluster = head["metadata"]["labels"]["ray.io/cluster"]
    own_token = base64.b64decode(kube.get("secret", cluster)["data"]["auth_token"]).decode()
    for route in ("direct", "proxy"):
        if route == "proxy":
            ledger.stop()
            ledger = rayledger("--reach", "proxy", "--data-dir", ledger.data_dir, namespace=both)

        def redirected(route=route, url=ledger.url):
            probes = (each["event"]["data"] for each in from_api(url, "events"))
            return any(
                (each.get("route"), each.get("message", "")[:16]) == (route, "Ray answered 307") for each in probes
            )

        eventually(redirected, interval=1)
    credentials = {line.lower() for line in kube.logs(head, "mock").splitlines() if "authorization" in line.lower()}
    assert credentials == {f"x-ray-authorization: bearer {own_token.lower()}"}

    # More than a manifest can do: statuses, and objects that claim the other namespace's cluster as their owner.
    theirs = other.get("raycluster", "ray")
    for side in ("activeServiceStatus", "pendingServiceStatus"):
        kube.patch("rayservice", "redirecting", {"status": {side: {"rayClusterName": "ray"}}}, "status")
    as_head = {"ray.io/cluster": "ray", "ray.io/node-type": "head", "ray.io/group": "headgroup"}
    kube.apply(pod("by-label", labels=as_head))
    impostor = kube.apply(pod("by-owner", labels=as_head, ownerReferences=owned_by(theirs)))

    def recorded():
        return {each["uid"]: each for each in from_api(ledger.url, "objects")}

    assert eventually(lambda: recorded()[impostor["metadata"]["uid"]])["parent_uid"] == ""
    consistently(lambda: everything_in(other) == before and len(other.pods(ready=True)) == 3, 4, interval=1)
    asked = [line for line in other.logs("bystander").splitlines() if "HTTP/1" in line]
    assert set(asked) == {"GET /from-the-test HTTP/1.1"}
    held = json.dumps([kube.list(kind) for kind in ("secret", "pod", "raycluster")] + from_api(ledger.url, "events"))
    assert TOKEN not in held and base64.b64encode(TOKEN.encode()).decode() not in held
    assert len(kube.pods("app.kubernetes.io/component=kuberay-operator")) == 2
    assert not [each for each in from_api(ledger.url, "events") if "past/flag/operator" in str(each)]
