"""KubeRay's Events about a failed create last an hour. They must not explain what is missing for another reason."""

import pytest

from tests.support.manifests import ray_service
from tests.support.scenes import World, app

EXISTS, QUOTA = "already exists", "exceeded quota: widgets"
either = pytest.mark.parametrize("why", [EXISTS, QUOTA])


def refuse(world, owner, kind, name, why):
    message = f"Failed to create ml/{name}: {why}"
    world.add("Event", f"event-{name}", owner, reason=f"FailedToCreate{kind}", message=message, eventTime=world.stamp)


def name_pending(world, name):
    world.change("chat", lambda service: service["status"].update(pendingServiceStatus={"rayClusterName": name}))


def starting():
    world = World()
    world.add("RayService", "chat", spec=ray_service("chat", workers=1)["spec"], status={})
    name_pending(world, "chat-a")
    return world


def rejections(world):
    return [each for each in world.incidents if each.kind == "CreateRejected"]


def scale(cluster):
    cluster["spec"]["workerGroupSpecs"][0]["replicas"] = 2


def terminate(world, pod):
    world.change(pod, lambda obj: obj["metadata"].update(deletionTimestamp=world.stamp))


def suspend_and_resume(world):
    world.change("chat-a", lambda cluster: cluster["spec"].update(suspend=True), spec=True)
    world.delete("chat-a-head")
    world.delete("chat-a-worker")
    status = {"state": "suspended", "stateTransitionTimes": {"suspended": world.stamp}}
    world.change("chat-a", lambda cluster: cluster["status"].update(status))
    world.wait(60)
    world.change("chat-a", lambda cluster: cluster["spec"].update(suspend=False), spec=True)


@either
def test_a_cluster_that_takes_traffic_before_the_status_says_so_is_not_missing(why):
    world = starting()
    refuse(world, "chat", "RayCluster", "chat-a", why)
    world.cluster("chat", "chat-a")
    world.probe(hello=app())
    world.wait(40)
    world.add("Service", "chat-serve-svc", "chat", spec={"selector": {"ray.io/cluster": "chat-a"}})
    world.wait(30)
    assert not rejections(world)


@either
def test_the_refusal_of_one_cluster_says_nothing_of_the_next(why):
    world = World().serve()
    refuse(world, "chat", "RayCluster", "chat-a", why)
    name_pending(world, "chat-b")
    world.wait(30)
    assert not rejections(world)


def test_a_refused_rollout_is_dated_by_the_refusal_and_recovers():
    world = World().serve()
    name_pending(world, "chat-b")
    refused_at = world.now
    refuse(world, "chat", "RayCluster", "chat-b", QUOTA)
    world.wait(5)
    assert not rejections(world)
    world.wait(10)
    (incident,) = rejections(world)
    assert QUOTA in incident.summary and incident.since == refused_at
    world.cluster("chat", "chat-b")
    world.wait(30)
    assert [each.ending for each in rejections(world)] == [None]
    world.probe("chat-b", hello=app())
    assert [each.ending for each in rejections(world)] == ["recovered"]


@either
@pytest.mark.parametrize(
    "lose",
    [
        lambda world: world.delete("chat-a-worker"),
        lambda world: terminate(world, "chat-a-worker"),
        lambda world: world.change("chat-a", scale, spec=True),
        suspend_and_resume,
    ],
    ids=["deleted", "terminating", "scaled", "resumed"],
)
def test_a_pod_that_has_only_just_gone_missing_gets_its_time(lose, why):
    world = starting()
    world.cluster("chat", "chat-a")
    refuse(world, "chat-a", "Service", "chat-a-head-svc", why)
    world.wait(120)
    lose(world)
    world.wait(5)
    assert not rejections(world)


def test_pods_that_stay_refused_are_reported():
    world = World().serve()
    world.delete("chat-a-worker")
    refuse(world, "chat-a", "WorkerPod", "chat-a-worker", QUOTA)
    world.wait(15)
    assert [QUOTA in each.summary for each in rejections(world)] == [True]


@either
def test_a_deleted_service_is_not_blamed_on_an_old_refusal(why):
    world = World().serve()
    refuse(world, "chat", "Service", "chat-serve-svc", why)
    world.wait(120)
    world.delete("chat-serve-svc")
    world.wait(60)
    assert [each.kind for each in world.incidents] == ["ServiceMisrouted"]
    assert why not in " ".join(claim.text for claim in world.incidents[0].cause)


def test_a_service_that_cannot_be_made_again_says_why():
    world = World().serve()
    world.delete("chat-serve-svc")
    refuse(world, "chat", "Service", "chat-serve-svc", QUOTA)
    world.wait(60)
    assert QUOTA in " ".join(claim.text for each in world.open for claim in each.cause)


def test_a_first_service_that_is_refused_is_reported():
    world = starting()
    world.cluster("chat", "chat-a")
    world.probe(hello=app())
    world.wait(40)
    refuse(world, "chat", "Service", "chat-serve-svc", QUOTA)
    world.wait(5)
    assert not rejections(world)
    world.wait(10)
    assert [QUOTA in each.summary for each in rejections(world)] == [True]
