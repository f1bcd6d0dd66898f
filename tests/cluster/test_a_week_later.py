"""Someone who was not there writes the postmortem, with the RayService made anew and then with only a file."""

import json
import subprocess

import pytest

from tests.support.kube import name_of
from tests.support.manifests import ray_service, sleeping_cluster
from tests.support.programs import RAYLEDGER
from tests.support.waiting import eventually


def service(memory):
    manifest = ray_service("chat")
    manifest["spec"]["rayClusterConfig"] = cluster = sleeping_cluster()["spec"]
    cluster["headGroupSpec"]["template"]["spec"]["containers"][0]["resources"] = {"limits": {"memory": memory}}
    return manifest


@pytest.mark.full
def test_the_postmortem_outlives_the_service_and_rayledger_itself(kube, rayledger, tmp_path):
    ledger = rayledger()
    kube.apply(service("64Mi"))
    eventually(lambda: kube.pods(ready=True))
    first = kube.get("rayservice", "chat")["metadata"]["uid"]
    kube.apply(service("900Ti"))

    def unschedulable():
        return [each for each in ledger.json("incidents") if each["kind"] == "PodUnschedulable"]

    (incident,) = eventually(unschedulable, 90, interval=2)
    pods = set(map(name_of, kube.pods()))
    kube.delete("rayservice", "chat")
    eventually(lambda: not kube.find("rayservice", "chat") and not kube.pods())
    kube.apply(service("96Mi"))
    (newcomer,) = eventually(lambda: kube.pods(ready=True))
    second = kube.get("rayservice", "chat")["metadata"]["uid"]
    eventually(lambda: unschedulable()[0]["state"] == "resolved")

    live = ledger.cli("postmortem", incident["id"])
    ledger.cli("export", "--incident", incident["id"], "-f", tmp_path / "outage.rayledger")
    ledger.kill()

    def read(*arguments):
        command = [RAYLEDGER, *arguments, "--ledger", tmp_path / "outage.rayledger"]
        done = subprocess.run(command, capture_output=True, text=True, env={"KUBECONFIG": str(tmp_path / "none")})
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    report = read("postmortem", incident["id"])
    assert report.partition("## What the")[0] == live.partition("## What the")[0]
    for fact in (first, "no longer exists", f"also been used by `{second}`", "memory: 64Mi", "memory: 900Ti"):
        assert fact in report
    assert "Insufficient memory" in report
    assert "Create raycluster/chat-" in report
    assert any(pod in report for pod in pods)
    assert name_of(newcomer) not in report
    assert "PodUnschedulable" in read("why", incident["id"])
    assert "900Ti" in read("show", "rayservice/chat", "--at", incident["opened_at"])
    assert "96Mi" in read("show", "rayservice/chat")
    assert {entry["root_uid"] for entry in json.loads(read("timeline", "rayservice/chat", "-o", "json"))} == {
        first,
        second,
    }
    assert "no differences" in read("replay")
    assert "The chain holds" in read("verify")
