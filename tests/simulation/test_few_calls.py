"""What a cluster costs the API server."""

import pytest

from rayledger_proto.decisions import Acted, Decided
from tests.simulation.manifests import PASSWORD, group, ray_cluster, with_secret
from tests.simulation.model.api_server import holds, label


def said(world, kind):
    return [each.event.data for each in world.nats.ledger if isinstance(each.event.data, kind)]


def test_the_first_decision_makes_the_head_and_the_workers(world):
    world.api.create(ray_cluster(group(replicas=2)))
    assert holds(world.run(20).api.get("RayCluster", "ray"), "Ready")
    assert [each.noun for each in said(world, Decided)[0].actions][-2:] == ["HeadPod", "WorkerPod"]
    assert {"CreatedHeadPod", "CreatedWorkerPod"} <= {each["reason"] for each in world.api.all("Event")}


def test_no_worker_is_made_unless_its_head_was(world):
    world.delay_creation(lambda obj: obj["kind"] == "Pod", 6)
    world.api.create(ray_cluster(group(replicas=2)))
    world.run(20)
    first = said(world, Acted)[0].decision
    assert [each.outcome for each in said(world, Acted) if each.decision == first][-2:] == ["unknown", "skipped"]
    assert sorted(label(pod, "node-type") for pod in world.api.all("Pod")) == ["head", "worker", "worker"]


@pytest.mark.parametrize("secret", [False, True])
def test_only_a_spec_with_a_secret_needs_a_copy_to_outlast_an_invalid_edit(world, secret):
    world.api.create(with_secret(ray_cluster()) if secret else ray_cluster())
    [head] = world.run(20).api.all("Pod")
    assert bool(world.api.get("Secret", "ray-kept-spec")) == secret

    world.api.patch("RayCluster", "ray", {"spec": {"headGroupSpec": {"template": {"spec": {"containers": []}}}}})
    world.run(5).api.remove(head)
    [rebuilt] = world.run(30).api.all("Pod")
    assert rebuilt["metadata"]["uid"] != head["metadata"]["uid"]
    assert rebuilt["spec"]["containers"] == head["spec"]["containers"]
    assert (PASSWORD in rebuilt["spec"]["containers"][0]["env"]) == secret
