"""KubeRay's gauges, under its names and labels."""

from rayledger_core.state import View
from rayledger_reconciler.metrics import view_metrics
from tests.support.ledger import Story, observed, ref
from tests.support.scenes import World
from tests.support.serve_scenes import call


def gauges(kind, status, **metadata):
    view = View()
    seen = observed(ref(kind, "x"), metadata={"creationTimestamp": "2026-03-01T14:00:00Z", **metadata}, status=status)
    view.apply(Story(seen).events[0])
    samples = [each for family in view_metrics(view) for each in family.samples if each.name.startswith("kuberay_")]
    for each in samples:
        assert [each.labels.pop(name) for name in ("name", "namespace", "uid")] == ["x", "ml", "uid-x"]
    return {each.name.removeprefix("kuberay_"): (each.labels, each.value) for each in samples}


def test_a_cluster():
    provisioned = {"type": "RayClusterProvisioned", "status": "True", "lastTransitionTime": "2026-03-01T14:00:42Z"}
    assert gauges("RayCluster", {"conditions": [provisioned]}, labels={"ray.io/originated-from-crd": "RayJob"}) == {
        "cluster_info": ({"owner_kind": "RayJob"}, 1),
        "cluster_condition_provisioned": ({"condition": "true"}, 1),
        "cluster_provisioned_duration_seconds": ({}, 42),
    }
    assert gauges("RayCluster", {}) == {
        "cluster_info": ({"owner_kind": "None"}, 1),
        "cluster_condition_provisioned": ({"condition": "false"}, 1),
    }


def test_a_service():
    assert gauges("RayService", {"conditions": [{"type": "Ready", "status": "True"}]}) == {
        "service_info": ({}, 1),
        "service_condition_ready": ({"condition": "true"}, 1),
        "service_condition_upgrade_in_progress": ({"condition": "false"}, 1),
    }


def test_a_job():
    times = {"startTime": "2026-03-01T14:00:00Z", "endTime": "2026-03-01T14:01:00Z"}
    assert gauges("RayJob", {"jobDeploymentStatus": "Failed", "failed": 3, **times}) == {
        "job_info": ({}, 1),
        "job_deployment_status": ({"deployment_status": "Failed"}, 1),
        "job_execution_duration_seconds": ({"job_deployment_status": "Failed", "retry_count": "2"}, 60),
    }


def test_a_services_requests():
    world = World().serve()
    call(world, 10, ok=30, failed=10, open={"http": 2})
    samples = [each for family in view_metrics(world.view) for each in family.samples if "_request" in each.name]
    assert {(each.labels["namespace"], each.labels["name"]) for each in samples} == {("ml", "chat")}
    found = {(each.name, each.labels.get("outcome") or each.labels.get("quantile")): each.value for each in samples}
    assert found["rayledger_requests_per_second", "succeeded"] == 3
    assert found["rayledger_requests_per_second", "server_error"] == 1
    assert found["rayledger_request_latency_seconds", "0.95"] == 0.05 and found["rayledger_requests_open", None] == 2
