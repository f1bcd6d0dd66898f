"""Failures of a RayService on real Ray. Starting Ray is costly, so each test takes one service through several."""

import copy
import os
import subprocess
import time

import pytest
import yaml

from tests.support.kube import name_of
from tests.support.manifests import app_code, ray_service, serve_config
from tests.support.programs import RAYLEDGER
from tests.support.ray import dashboard, head_pod, kill_gcs, serve_apps, worker_pods
from tests.support.waiting import eventually

APPLICATIONS = "/api/serve/applications/"


def chat(apps, workers):
    service = ray_service("chat", apps=apps, workers=workers)
    service["spec"]["rayClusterConfig"]["authOptions"] = {"mode": "token"}
    return service


def application(name, **deployment):
    config = yaml.safe_load(serve_config(name))["applications"][0]
    return config | ({"deployments": [{"name": "reply", **deployment}]} if deployment else {})


def configure(kube, service, *applications):
    service["spec"]["serveConfigV2"] = yaml.safe_dump({"applications": list(applications)})
    kube.apply(service)


def groups(service):
    return service["spec"]["rayClusterConfig"]["workerGroupSpecs"]


def answers(kube, app):
    return eventually(
        lambda: kube.http("service/chat-serve-svc", 8000, f"/{app}", timeout=3).text == app, 240, interval=1
    )


def why_with_no_store(kube, *flags):
    command = [RAYLEDGER, "why", "rayservice/chat", "-n", kube.namespace, *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90, env=os.environ | {"COLUMNS": "200"})
    assert done.returncode == 0, done.stderr
    return done.stdout


def add_workers_without_dns(kube, service):
    lost = copy.deepcopy(groups(service)[0]) | {"groupName": "lost", "replicas": 1}
    lost["template"]["spec"] |= {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}
    groups(service).append(lost)
    kube.apply(service)


@pytest.mark.full
def test_founding_incidents(kube, scene, operator, ray_image):
    ray_image()
    here = scene(operator)
    service = chat(["hello"], workers=1)
    hello, other = application("hello"), application("other")
    kube.apply(app_code("hello", "other", slow=12))
    configure(kube, service, hello, other)
    answers(kube, "other")
    assert here.ledger.cli("why", "rayservice/chat").startswith("OK")

    # Someone removes one of two apps.
    dashboard(kube, APPLICATIONS, "PUT", {"applications": [hello]})
    missing = here.expect("chat", "ServeAppsMissing", "other", peak="critical")
    if operator == "kuberay" and here.expect("chat", "ServeAppsMissing", "Waiting will not help", state="open"):
        here.ledger.restart()
        assert "ServeAppsMissing" in why_with_no_store(kube, "--read-tokens")
        service["spec"]["serveConfigV2"] += "# resend\n"
        kube.apply(service)
    here.expect("chat", "ServeAppsMissing", id=missing and missing.id, ending="recovered", timeout=150)

    # The head loses its state.
    kill_gcs(kube)
    lost = here.expect(
        "chat", "HeadStateLost", "exited with code 1", severity="critical", ending="recovered", timeout=240
    )
    told = here.ledger.cli("why", lost.id[:6]) if lost else ""
    here.check(
        all(words in told for words in ("gcs_server was killed", "no GCS fault tolerance", "-small-worker-")), told
    )

    # Workers cannot resolve their head, while someone resends the config during a slow import.
    add_workers_without_dns(kube, service)
    configure(kube, service, hello, other, slow := application("slow"))
    eventually(lambda: "slow" in serve_apps(kube), 60, interval=1)
    for _ in range(6):
        dashboard(kube, APPLICATIONS, "PUT", {"applications": [hello, other, slow]})
        time.sleep(2)
    here.expect("chat", "ServeDeployLoop", "restarted at least", timeout=20)
    waiting = here.expect("chat", "WorkerCannotJoin", "does not resolve")
    if operator == "manage":
        assert "name: cannot resolve" in kube.logs(kube.pods("ray.io/group=lost")[0], "wait-gcs-ready")
        here.ledger.restart()
    if waiting:
        confirmed = subprocess.run(waiting.command, shell=True, capture_output=True, text=True, timeout=60)
        assert "gaierror" in confirmed.stderr
        assert [each.id for each in here.incidents() if each.kind == "WorkerCannotJoin"] == [waiting.id]
    here.expect("chat", "ServeDeployLoop", ending="recovered")
    here.conclude()


@pytest.mark.full
def test_a_long_day(kube, scene, ray_image):
    ray_image()
    here = scene("kuberay")
    service = chat(["hello"], workers=1)
    # Only the head has the resource `head`, and only workers have `worker`.
    service["spec"]["rayClusterConfig"]["headGroupSpec"]["rayStartParams"]["resources"] = """'{"head": 9}'"""
    groups(service)[0]["rayStartParams"]["resources"] = """'{"worker": 9}'"""
    on_head, on_worker = ({"num_cpus": 0, "resources": {name: 1}} for name in ("head", "worker"))
    slow = application("slow", ray_actor_options=on_head)
    idle = {"min_replicas": 0, "initial_replicas": 0, "max_replicas": 1}
    asleep = application("asleep", autoscaling_config=idle)
    kube.apply(app_code("asleep", "busy", "greedy", slow=15))
    configure(kube, service, slow, asleep)

    # The ordinary part: a slow import, an app scaled to zero, an idle worker, and its replacement.
    answers(kube, "slow")
    here.expect("chat", "IdleWorkerNotReady", severity="info")
    kube.delete("pod", name_of(worker_pods(kube)[0]))
    configure(kube, service, slow, asleep, busy := application("busy", ray_actor_options=on_worker))
    answers(kube, "busy")
    eventually(lambda: worker_pods(kube, ready=True))
    assert {each.severity for each in here.incidents()} <= {"info"}

    worker = name_of(worker_pods(kube)[0])
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": worker}}
    kube.request("POST", kube.path("pod", worker, "eviction"), eviction)
    here.expect("chat", "UngracefulDisruption", "Eviction API", severity="critical", ending="recovered", timeout=210)

    kube.patch("service", "chat-serve-svc", {"spec": {"selector": {"tier": "gold"}}})
    if misrouted := here.expect("chat", "ServiceMisrouted", "tier=gold", severity="critical"):
        subprocess.run(misrouted.command, shell=True, check=True, timeout=60)
    here.expect("chat", "ServiceMisrouted", ending="recovered")

    groups(service)[0]["maxReplicas"] = 20
    greedy = application("greedy", ray_actor_options={"num_gpus": 2})
    configure(kube, service, slow, asleep, busy, greedy, application("typo"))
    here.expect("chat", "ServeAppFailed", "No module named", severity="warning")
    here.expect("chat", "InfeasibleDemand", "2 GPU")
    here.expect("chat", "SpecNotApplied", "maxReplicas 20")

    # A rollout that finds no room, during which the head that serves is deleted.
    head = head_pod(kube)
    pod = service["spec"]["rayClusterConfig"]["headGroupSpec"]["template"]["spec"]
    pod["nodeSelector"] = groups(service)[0]["template"]["spec"]["nodeSelector"] = {"pool": "none"}
    configure(kube, service, slow)
    here.expect("chat", "PodUnschedulable", "rollout .* is held up", severity="warning")
    kube.delete("pod", name_of(head))
    here.expect("chat", "HeadStateLost", "During a rollout", severity="critical")
    here.conclude()
