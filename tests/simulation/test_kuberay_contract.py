"""Words, conditions and annotations that KubeRay's end-to-end suites match, as users' scripts may."""

from tests.simulation.manifests import group, ray_cluster, ray_service
from tests.support.kube import condition
from tests.support.simulated import begin, head, only

RECREATE_HASH = "ray.io/upgrade-strategy-recreate-hash"


def test_a_head_that_is_recreated_for_an_edit_has_a_new_hash(world):
    begin(world, ray_cluster(group(), upgradeStrategy={"type": "Recreate"}))
    before = head(world)["metadata"]["annotations"][RECREATE_HASH]
    world.api.patch("RayCluster", "ray", ray_cluster(group(), version="2.41.0"))
    assert head(world.run(60))["metadata"]["annotations"][RECREATE_HASH] not in ("", before)


def test_no_other_head_has_that_hash(world):
    assert RECREATE_HASH not in head(begin(world, ray_cluster(group())))["metadata"]["annotations"]


def test_a_service_that_did_not_start_in_time_says_so_in_kuberays_words(world):
    service = ray_service(group())
    service["metadata"]["annotations"] = {"ray.io/initializing-timeout": "1s"}
    ready = condition(only(begin(world, service), "RayService"), "Ready")
    assert ready["reason"] == "InitializingTimeout"
    assert ready["message"].startswith("RayService failed to become ready within the configured timeout")


def test_a_suspended_service_has_every_condition_that_kuberay_gives_it(world):
    begin(world, ray_service(group()))
    world.api.patch("RayService", "ray", {"spec": {"suspend": True}})
    service = only(world.run(60), "RayService")
    for name in ("Suspending", "UpgradeInProgress", "RollbackInProgress"):
        assert [condition(service, name).get(key) for key in ("status", "reason")] == ["False", "SuspendComplete"]
