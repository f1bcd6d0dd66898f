"""`observe` and `doctor` under real RBAC, with only the Roles of examples/observe-rbac.yaml."""

import json
import os
import re
import subprocess

import pytest
import yaml

from rayledger.stores import open_reader
from rayledger_proto.probes import ContainerCaptured, HeadProbed
from rayledger_query.ledger import EventQuery
from tests.support.accounts import recorded_account
from tests.support.kube import name_of
from tests.support.manifests import sleeping_cluster
from tests.support.ports import free_port
from tests.support.programs import CHECKOUT, RAYLEDGER
from tests.support.ray import head_pod, kill_gcs
from tests.support.serving import deploy
from tests.support.waiting import eventually

RBAC = list(yaml.safe_load_all((CHECKOUT / "examples/observe-rbac.yaml").read_text()))
# Asking "may I?" is a POST that stores nothing.
REVIEW = "POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
ACCESS_LOG = re.compile(r"(\S+) \[[^]]+\] '([A-Z]+) (\S+) HTTP")


@pytest.fixture
def account(kube, tmp_path):
    kube.apply(*RBAC)
    with recorded_account(kube, "rayledger", tmp_path) as account:
        yield account


def opt_in(kube, role):
    binding = next(each for each in RBAC if each["kind"] == "RoleBinding")
    kube.apply(binding | {"metadata": {"name": role}, "roleRef": binding["roleRef"] | {"name": role}})


def recorded(ledger, kind):
    with open_reader(ledger.url, None, None) as history:
        return [stored.event.data for stored in history.events(EventQuery()) if isinstance(stored.event.data, kind)]


def await_probe(ledger, check):
    return eventually(lambda: check(probe := recorded(ledger, HeadProbed)[-1]) and probe, interval=1)


def doctor(env, *flags):
    """The findings that are problems, and the others."""
    command = [RAYLEDGER, "doctor", "-o", "json", "--listen", f"127.0.0.1:{free_port()}", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | env)
    assert done.stdout, done.stderr
    findings = json.loads(done.stdout)["findings"]
    problems = [each for each in findings if each["level"] == "problem"]
    assert done.returncode == bool(problems)
    assert all(each["remedy"] for each in findings if each["level"] != "ok")
    return problems, [each["message"] for each in findings if each not in problems]


def requests_to_ray(kube):
    """By the dashboard's own access log, without those that Ray makes of itself."""
    head = head_pod(kube)
    log = kube.exec(head, "cat", "/tmp/ray/session_latest/logs/dashboard.log")
    own = head["status"]["podIP"], "127.0.0.1"
    return [(method, path) for client, method, path in ACCESS_LOG.findall(log) if client not in own]


def test_the_example_grants_only_reading():
    assert {verb for each in RBAC for rule in each.get("rules", ()) for verb in rule["verbs"]} == {
        "get",
        "list",
        "watch",
    }


def test_observe_sees_a_real_head_and_changes_nothing(kube, rayledger, ray_image, account):
    env, requests = account
    ray_image()
    operator = rayledger(mode="manage")
    deploy(kube)
    operator.kill()
    before = requests_to_ray(kube)
    assert ("PUT", "/api/serve/applications/") in before

    # The one Role is enough to record, and to say what is missing.
    ledger = rayledger(mode="observe", env=env)
    assert "--read-tokens" in await_probe(ledger, lambda probe: probe.failure == "unauthorized").message
    assert name_of(head_pod(kube)) in ledger.cli("timeline", "rayservice/ray")
    ledger.kill()
    [problem], _ = doctor(env, "-n", kube.namespace)
    assert problem["check"] == "tokens" and "--read-tokens" in problem["remedy"]
    assert not [path for _, path in requests() if "/secrets" in path or path.endswith("/log")]

    opt_in(kube, "rayledger-tokens")
    opt_in(kube, "rayledger-logs")
    for reach in ("proxy", "direct"):
        ledger.kill()
        ledger = rayledger("--read-tokens", "--capture-logs", "--reach", reach, mode="observe", env=env)
        probe = await_probe(ledger, lambda probe: probe.serve and probe.nodes and probe.demands is not None)
        assert (probe.route, probe.serve.apps["hello"].status, probe.proxy_healthy) == (reach, "RUNNING", True)
    problems, others = doctor(env, "-n", kube.namespace, "--read-tokens", "--capture-logs", "--server", ledger.url)
    assert problems == [] and "Ray 2.61.0 on 1 head" in others
    assert {method for method, _ in requests_to_ray(kube)[len(before) :]} == {"GET"}

    kill_gcs(kube)
    captured = eventually(lambda: recorded(ledger, ContainerCaptured)[0], interval=1)
    assert captured.exit_code == 1 and "gcs_server" in captured.log

    assert {request for request in requests() if request[0] != "GET"} <= {REVIEW}
    assert not [path for _, path in requests() if "leases" in path]


def test_doctor_names_what_an_account_lacks(kube, rayledger, account):
    env, _ = account
    rayledger(mode="manage")
    kube.apply(sleeping_cluster("one"), sleeping_cluster("two"))
    eventually(lambda: len(kube.pods(ready=True)) == 2)

    [problem], _ = doctor(env, "-n", kube.namespace)
    assert "2 heads" in problem["message"] and "refused the connection" in problem["message"]

    rules = kube.get("role", "rayledger-observe")["rules"]
    kube.patch("role", "rayledger-observe", {"rules": [rule for rule in rules if rule["resources"] != ["pods/proxy"]]})
    [problem], _ = doctor(env, "-n", kube.namespace)
    assert "pods/proxy" in problem["remedy"] and len(problem["objects"]) == 2

    [problem], _ = doctor(env)
    assert "list rayclusters.ray.io" in problem["message"] and "-n" in problem["remedy"]

    problems, _ = doctor(env, "-n", kube.namespace, "--mode", "manage", "--capture-logs")
    lacking = " ".join(each["message"] for each in problems)
    assert all(right in lacking for right in ("create pods", "update pods/proxy", "get pods/log", "update leases"))
