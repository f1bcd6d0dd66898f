"""The running services take Secrets out of what a workload printed, and pass no more of it on than they must."""

import base64
import json

from rayledger_proto.observations import ObjectObserved
from tests.simulation.manifests import ray_cluster, ray_service
from tests.simulation.model.api_server import uid_of
from tests.simulation.model.ray import Ray
from tests.simulation.observing import gaps, head, recorded

PASSWORD = "Tr0ub4dor-made-up"


def cluster_with_a_secret(world):
    data = {"password": base64.b64encode(PASSWORD.encode()).decode()}
    world.api.create({"kind": "Secret", "metadata": {"name": "db"}, "data": data})
    cluster = ray_cluster()
    cluster["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "db"}}]
    world.api.create(cluster)
    return head(world.run(40))


def fail_probe(world, pod, number):
    said = {"reason": "Unhealthy", "message": f"Readiness probe failed: try {number} with {PASSWORD}"}
    world.api.create(
        {"kind": "Event", "metadata": {"name": f"e{number}"}, "involvedObject": {"uid": uid_of(pod)}} | said
    )


def messages(world):
    return [each.body["message"] for each in recorded(world, ObjectObserved) if each.ref.kind == "Event"]


def test_what_is_watched_and_what_is_listed_are_scrubbed_of_the_workloads_secrets(world):
    fail_probe(world, cluster_with_a_secret(world), 1)
    world.run(5).service("watcher")._want_snapshot("daily")
    assert messages(world.run(10)) == ["Readiness probe failed: try 1 with [masked]"] * 2


def test_slow_reads_of_secrets_do_not_hold_a_watch_up(world):
    pod = cluster_with_a_secret(world)
    world.inject("api latency", 1000)
    for number in range(100):
        fail_probe(world, pod, number)
    said = messages(world.run(15))
    assert len(said) == 100 and not any(PASSWORD in each for each in said)
    assert gaps(world.run(30)) == []


def test_kubernetes_events_have_only_the_outline_of_rays_words(world, monkeypatch):
    refusal = 400, "1 validation error for ServeDeploySchema\napplications.0.name\n  hunter2 is not allowed"
    monkeypatch.setattr(Ray, "deploy", lambda ray, body: refusal)
    world.api.create(ray_service())
    told = {each["reason"]: each["message"] for each in world.run(60).api.all("Event")}
    assert "hunter2" in json.dumps(world.api.get("RayService", "ray")["status"])
    assert "applications[0].name" in told["ServeConfigRejected"]
    assert "applications[0].name" in told["FailedToUpdateServeApplications"]
    assert "hunter2" not in str(told)
