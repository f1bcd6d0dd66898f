"""The history collector's sidecar. Its image only sleeps, and a stand-in for the collector is run in its container."""

import shlex

import pytest

from tests.support.clusters import await_ready
from tests.support.kube import condition, is_ready
from tests.support.manifests import SLEEPER, ray_cluster, sleeping_cluster
from tests.support.ray import head_pod, worker_pods
from tests.support.serving import PATIENCE, assert_replays
from tests.support.waiting import eventually

pytestmark = pytest.mark.full

NAME = "ray-history-collector"
SECRET = "storage-canary-7714"
LISTEN = """\
import http.server, json, os

class Events(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        for event in json.loads(self.rfile.read(int(self.headers["Content-Length"]))):
            print(self.path, event["eventType"], flush=True)
        self.send_response(200)
        self.end_headers()

http.server.HTTPServer(("localhost", int(os.environ["EVENTS_PORT"])), Events).serve_forever()
"""
FIND_OWN_NODE = """\
import json, os, urllib.request

dashboard = os.environ.get("RAY_DASHBOARD_ADDRESS") or f"http://{os.environ['FQ_RAY_IP']}:8265"
token = {"x-ray-authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
reply = json.load(urllib.request.urlopen(urllib.request.Request(f"{dashboard}/api/v0/nodes", headers=token)))
print([node["state"] for node in reply["data"]["result"]["result"] if node["node_ip"] == os.environ["POD_IP"]])
"""
WORK = """\
import ray

@ray.remote(num_cpus=1)
class Actor:
    def run(self):
        return 1

ray.get(Actor.remote().run.remote())
"""


def with_collector(cluster, image, **more):
    variables = {"STORAGE_BACKEND": "s3", "S3_REGION": "north", "AWS_SECRET_ACCESS_KEY": SECRET} | more
    options = {"image": image, "env": [{"name": name, "value": value} for name, value in variables.items()]}
    cluster["spec"]["historyServerOptions"] = {"collectorOptions": options}
    return cluster


def listen(kube, pod):
    command = f"python -c {shlex.quote(LISTEN)} >/tmp/events 2>/dev/null &"
    eventually(lambda: kube.exec(pod, "bash", "-c", f"{command} echo on", container=NAME), PATIENCE, interval=2)


def await_events(kube, pod, *types):
    def arrived():
        lines = kube.exec(pod, "cat", "/tmp/events", container=NAME).splitlines()
        assert {f"/v1/events {each}_EVENT" for each in types} <= set(lines)
        return True

    eventually(arrived, 60, interval=3)


def test_rays_events_reach_the_collector_of_each_pod(kube, ray_image, rayledger):
    ledger = rayledger()
    cluster = with_collector(ray_cluster(workers=1), ray_image())
    cluster["spec"]["headGroupSpec"]["rayStartParams"]["num-cpus"] = "0"
    kube.apply(cluster)
    head, [worker] = eventually(lambda: head_pod(kube)), eventually(lambda: worker_pods(kube))
    for pod in (head, worker):
        listen(kube, pod)
    eventually(lambda: is_ready(head_pod(kube)) and worker_pods(kube, ready=True), PATIENCE)
    kube.exec(head, "python", "-c", WORK, container="ray-head")

    await_events(kube, head, "NODE_DEFINITION", "DRIVER_JOB_LIFECYCLE", "ACTOR_DEFINITION", "ACTOR_TASK_DEFINITION")
    await_events(kube, worker, "TASK_LIFECYCLE", "TASK_PROFILE")
    for pod in (head, worker):
        assert kube.exec(pod, "python", "-c", FIND_OWN_NODE, container=NAME) == "['ALIVE']\n"
        assert "raylet.out" in kube.exec(pod, "ls", "/tmp/ray/session_latest/logs", container=NAME)
    assert SECRET not in ledger.cli("show", "raycluster/ray") + ledger.log()
    assert ledger.json("incidents") == []
    assert_replays(ledger)


def test_a_collector_that_cannot_run_is_named_and_the_advice_mends_it(kube, rayledger):
    ledger = rayledger()
    kube.apply(with_collector(sleeping_cluster(), SLEEPER, PATH="/nowhere"))

    def kinds():
        return [each["kind"] for each in ledger.json("incidents", exit_code=None)]

    eventually(lambda: "CollectorFailing" in kinds(), PATIENCE, interval=5)
    assert NAME in condition(kube.get("raycluster", "ray"), "HeadPodReady")["message"]
    assert "PodCannotStart" not in kinds()
    kube.apply(with_collector(sleeping_cluster(), SLEEPER))
    kube.delete("pod", head_pod(kube)["metadata"]["name"])
    await_ready(kube, 0)
