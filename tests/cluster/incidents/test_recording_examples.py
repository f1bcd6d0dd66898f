"""Records examples/incidents/ anew, each incident on a ledger of its own. Its README has the command."""

import os
import time
from pathlib import Path

import pytest

from tests.cluster.incidents.test_service_failures import APPLICATIONS, answers, application, chat
from tests.cluster.incidents.test_shared_causes import crashing_operator, sleeping_service
from tests.support.manifests import app_code, ray_service, serve_config, sleeping_cluster
from tests.support.ray import dashboard, kill_gcs, serve_apps
from tests.support.waiting import eventually

FOLDER = os.environ.get("RECORD_EXAMPLES")

pytestmark = [pytest.mark.full, pytest.mark.skipif(not FOLDER, reason="set RECORD_EXAMPLES to a folder")]


def save(here, incident, name):
    assert incident, here.unmet
    # Statuses and Events trail the diagnosis.
    time.sleep(3)
    here.ledger.cli("export", "-f", Path(FOLDER, f"{name}.rayledger"), "--force", "-A")
    Path(FOLDER, f"{name}.rayledger").chmod(0o644)


def test_the_head_loses_its_apps(kube, scene, ray_image):
    ray_image()
    here = scene("manage")
    kube.apply(app_code("chat"), ray_service("chat", apps=["chat"]))
    answers(kube, "chat")
    kube.patch("rayservice", "chat", {"spec": {"serveConfigV2": serve_config("chat", text="Hello")}})
    eventually(lambda: kube.http("service/chat-serve-svc", 8000, "/chat", timeout=3).text == "Hello", 90, interval=1)
    eventually(lambda: here.ledger.cli("why", "rayservice/chat").startswith("OK"), 60, interval=1)
    time.sleep(5)
    kill_gcs(kube)
    save(here, here.expect("chat", "HeadStateLost", ending="recovered", timeout=240), "head-state-lost")


def test_the_first_deploy_restarts_for_ever(kube, scene, ray_image):
    ray_image()
    here = scene("kuberay")
    kube.apply(app_code(model=30), chat(["model"], workers=0))
    eventually(lambda: "model" in serve_apps(kube), 240, interval=1)
    for _ in range(12):
        dashboard(kube, APPLICATIONS, "PUT", {"applications": [application("model")]})
        time.sleep(2)
    save(here, here.expect("chat", "ServeDeployLoop", state="open", timeout=10), "serve-deploy-loop")


def test_workers_wait_in_init(kube, scene, ray_image):
    ray_image()
    here = scene("kuberay")
    service = chat(["chat"], workers=1)
    worker = service["spec"]["rayClusterConfig"]["workerGroupSpecs"][0]["template"]["spec"]
    worker |= {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}
    kube.apply(app_code("chat"), service)
    save(here, here.expect("chat", "WorkerCannotJoin", "resolve", timeout=300), "worker-cannot-join")


@pytest.mark.exclusive
def test_the_crds_are_outdated(kube, crds, scene):
    crds.use("v1.1.1")
    here = scene("kuberay")
    kube.apply(app_code("hello"), sleeping_service("chat"))
    save(here, here.expect("rayclusters.ray.io", "VersionSkew", "HeadPodReady"), "version-skew")


@pytest.mark.exclusive
def test_the_operator_crashes(kube, scene):
    here = scene(None)
    kube.apply(sleeping_cluster("limits-only"), sleeping_cluster("bystander"), crashing_operator(kube.namespace))
    save(here, here.expect("kuberay-operator", "OperatorDegraded", "nil map", severity="critical"), "operator-degraded")
