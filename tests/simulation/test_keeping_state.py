"""What must not be deleted, or not yet: shared state in Redis, a kept cluster, one that served, a stripped child."""

import pytest

from tests.simulation.manifests import cluster_spec, group, ray_cluster, ray_job, ray_service
from tests.simulation.model.api_server import label, name_of
from tests.simulation.world import World
from tests.support.kube import condition
from tests.support.simulated import annotation, begin, container, events, head, names, only, pod_uids, stop

SHARED = {"gcsFaultToleranceOptions": {"redisAddress": "redis:6379", "externalStorageNamespace": "chat"}}


def cleanups(world):
    return world.invariants.created["Job"]


def test_an_upgrade_does_not_wipe_the_storage_that_the_new_cluster_uses(world):
    [old] = names(begin(world, ray_service(**SHARED)), "RayCluster")
    world.api.patch("RayService", "ray", {"spec": {"rayClusterConfig": {"rayVersion": "2.60.0"}}})
    [new] = names(world.run(110), "RayCluster")
    assert (cleanups(world), new != old) == (0, True)
    assert new in events(world, "RedisCleanupSkipped")[0]
    world.api.delete("RayService", "ray")
    assert (names(world.run(40), "RayCluster"), cleanups(world)) == (set(), 1)


def test_the_last_of_two_clusters_that_share_storage_cleans_it(world):
    begin(world, ray_cluster(name="a", **SHARED), ray_cluster(name="b", suspend=True, **SHARED))
    world.api.delete("RayCluster", "a")
    assert (names(world.run(30), "RayCluster"), cleanups(world)) == ({"b"}, 0)
    assert len(events(world, "RedisCleanupSkipped")) == 1
    world.api.delete("RayCluster", "b")
    assert (names(world.run(30), "RayCluster"), cleanups(world)) == (set(), 1)


def test_two_that_are_deleted_at_once_clean_up_when_both_heads_are_gone(world):
    begin(world, ray_cluster(name="a", **SHARED), ray_cluster(name="b", **SHARED))
    [slow] = (pod for pod in world.api.all("Pod") if label(pod, "cluster") == "b")
    world.api.edit(slow, metadata={"finalizers": ["example.test/slow"]})
    for name in "ab":
        world.api.delete("RayCluster", name)
    assert cleanups(world.run(30)) == 0
    world.api.edit(slow, metadata={"finalizers": None})
    assert names(world.run(40), "RayCluster") == set()
    assert cleanups(world) > 0
    assert not events(world, "ForceDeletedStuckCluster")


def test_a_clean_up_that_waits_is_called_off_when_another_cluster_takes_the_storage(world):
    begin(world, ray_cluster(name="a", **SHARED))
    world.kubelet.holds_back = lambda pod: "Pending" if label(pod, "node-type") == "redis-cleanup" else None
    world.api.delete("RayCluster", "a")
    assert cleanups(world.run(20)) == 1
    assert names(begin(world, ray_cluster(name="b", **SHARED), seconds=15), "Job") == set()


@pytest.mark.parametrize(("storage", "cleaned"), [("chat", 0), ("", 1)])
def test_storage_is_not_wiped_while_a_namespace_that_may_share_it_cannot_be_watched(storage, cleaned):
    with World.running(named=("ml", "other")) as world:
        options = {"redisAddress": "redis.ml:6379", "externalStorageNamespace": storage}
        world.inject("no role in other", 200)
        begin(world, ray_cluster(gcsFaultToleranceOptions=options), seconds=40)
        assert head(world)
        world.api.delete("RayCluster", "ray")
        assert (names(world.run(30), "RayCluster"), cleanups(world)) == (set(), cleaned)
        assert len(events(world, "RedisCleanupSkipped")) == 1 - cleaned


def test_an_env_value_that_is_no_string_is_invalid_though_masked_and_recreates_no_pod(world):
    pods = pod_uids(begin(world, ray_cluster(upgradeStrategy={"type": "Recreate"})))
    spec = cluster_spec()
    container(spec["headGroupSpec"])["env"] = [{"name": "PIN", "value": 83750912}]
    world.api.patch("RayCluster", "ray", {"spec": spec})
    assert pod_uids(world.run(20)) == pods
    assert "env[0].value: must be a string" in condition(only(world, "RayCluster"), "Stalled")["message"]
    assert not any("83750912" in stored.event.data.model_dump_json() for stored in world.nats.ledger)


KEEP_ON_FAILURE = {"onSuccess": {"policy": "DeleteCluster"}, "onFailure": {"policy": "DeleteNone"}}
ONLY_ON_SUCCESS = {"deletionRules": [{"policy": "DeleteCluster", "condition": {"jobStatus": "SUCCEEDED"}}]}


@pytest.mark.parametrize("mode", ["K8sJobMode", "HTTPMode", "SidecarMode"])
@pytest.mark.parametrize(
    ("spec", "kept"),
    [
        ({"shutdownAfterJobFinishes": False}, True),
        ({"deletionStrategy": KEEP_ON_FAILURE}, True),
        ({"deletionStrategy": ONLY_ON_SUCCESS}, True),
        ({"shutdownAfterJobFinishes": True}, False),
    ],
)
def test_the_loss_of_the_head_deletes_a_cluster_only_if_the_job_asks_for_that(world, mode, spec, kept):
    begin(world, ray_job(seconds=500, submissionMode=mode, rayClusterSpec=cluster_spec(group()), **spec), seconds=20)
    world.kubelet.crash(head(world), 137, "OOMKilled")
    assert only(world.run(40), "RayJob")["status"]["message"].startswith("HeadLost: ")
    assert bool(names(world, "RayCluster")) == kept
    assert any(label(pod, "node-type") == "worker" for pod in world.api.all("Pod")) == kept


def patient_service():
    manifest = ray_service()
    return manifest | {"spec": manifest["spec"] | {"rayClusterDeletionDelaySeconds": 100}}


def upgrade(world):
    world.api.patch("RayService", "ray", {"spec": {"rayClusterConfig": {"rayVersion": "2.60.0"}}})


def switch_by_hand(world, name):
    world.api.patch("Service", "ray-serve-svc", {"spec": {"selector": {"ray.io/cluster": name}}})


def forget_promotion(world, name):
    world.api.patch("RayCluster", name, {"metadata": {"annotations": {"rayledger.io/promoted-at": None}}})


def test_an_active_cluster_that_we_did_not_promote_gets_its_deletion_delay(world):
    [old] = names(begin(world, patient_service()), "RayCluster")
    forget_promotion(world, old)
    assert annotation(only(world.run(3), "RayCluster"), "promoted-at")
    upgrade(world)
    assert old in names(world.run(80), "RayCluster")
    assert old not in names(world.run(70), "RayCluster")


def test_a_cluster_that_another_operator_replaced_gets_its_deletion_delay(world):
    [old] = names(begin(world, patient_service()), "RayCluster")
    upgrade(world)
    [new] = names(world.run(2), "RayCluster") - {old}
    stop(world)
    forget_promotion(world, old)
    switch_by_hand(world, new)
    world.api.patch("RayService", "ray", {"status": {"activeServiceStatus": {"rayClusterName": new}}})
    assert old in names(world.run(80), "RayCluster")
    assert old not in names(world.run(70), "RayCluster")


def test_a_retiring_cluster_that_takes_traffic_again_gets_a_new_delay(world):
    [old] = names(begin(world, patient_service()), "RayCluster")
    upgrade(world)
    switch_by_hand(world.run(90), old)
    assert old in names(world.run(80), "RayCluster")
    assert old not in names(world.run(60), "RayCluster")


def strip(world, obj, keep=()):
    labels = obj["metadata"]["labels"]
    world.api.edit(obj, metadata={"labels": {key: None for key in labels if key not in keep}})
    return labels


@pytest.mark.parametrize("kind", ["Service", "RayCluster", "PodDisruptionBudget"])
@pytest.mark.parametrize("in_sight", [True, False])
def test_a_child_that_is_stripped_of_its_labels_gets_them_back(world, kind, in_sight):
    manifest = ray_service(group())
    manifest["metadata"]["annotations"] = {"rayledger.io/disruption-budget": "1"}
    pods = pod_uids(begin(world, manifest))
    if not in_sight:
        stop(world)
    before = {name_of(obj): strip(world, obj) for obj in world.api.all(kind)}
    assert before
    assert {name_of(obj): obj["metadata"]["labels"] for obj in world.run(30).api.all(kind)} == before
    assert pod_uids(world) == pods


@pytest.mark.parametrize("keep", [(), ("ray.io/node-type",)])
def test_a_head_that_is_stripped_of_its_labels_gets_no_second_head(world, keep):
    pods = pod_uids(begin(world, ray_cluster()))
    strip(stop(world), head(world), keep)
    assert pod_uids(world.run(30)) == pods
    assert only(world, "Service")["spec"]["selector"].items() <= head(world)["metadata"]["labels"].items()
