"""Taking over from another operator, with an edit that it never saw, with a webhook's changes, or with both."""

import copy

import pytest

from tests.simulation.manifests import PASSWORD, group, ray_cluster, ray_service, serve_config
from tests.simulation.model.api_server import name_of
from tests.support.kube import condition
from tests.support.simulated import begin, container, head, names, only, pod_uids, stop, unmark


def left_by_another_operator(world, manifest, *, wipe=True):
    stop(begin(world, manifest), wipe=wipe)
    unmark(world)
    return pod_uids(world)


def edit(world, kind, change):
    obj = only(world, kind)
    spec = copy.deepcopy(obj["spec"])
    change(spec.get("rayClusterConfig", spec))
    world.api.edit(obj, spec=spec)


def new_image(spec):
    container(spec["headGroupSpec"])["image"] = "ray:2.61.0"


def webhook(spec):
    container(spec["headGroupSpec"])["image"] = "mirror.example/ray:2.41.0"
    spec["headGroupSpec"]["template"]["spec"]["containers"].append({"name": "proxy", "image": "proxy:1"})


def old_service(**spec):
    manifest = ray_service(group(version="2.41.0"), version="2.41.0")
    return manifest | {"spec": manifest["spec"] | spec}


def stalled(world, kind="RayService"):
    return (condition(only(world, kind), "Stalled") or {}).get("reason")


def image(world):
    return head(world)["spec"]["containers"][0]["image"]


@pytest.mark.parametrize("wipe", [True, False])
def test_a_pending_edit_rolls_out(world, wipe):
    left_by_another_operator(world, old_service(), wipe=wipe)
    edit(world, "RayService", new_image)
    assert image(world.run(110)) == "ray:2.61.0"


def test_an_edit_rolls_out_if_no_operator_has_reported_any_generation(world):
    left_by_another_operator(world, old_service())
    edit(world, "RayService", new_image)
    world.api.patch("RayService", "ray", {"status": {"observedGeneration": None}})
    assert image(world.run(110)) == "ray:2.61.0"


def test_a_pending_edit_of_a_masked_value_rolls_out(world):
    manifest, rotated = old_service(), PASSWORD | {"value": "battery-staple"}
    container(manifest["spec"]["rayClusterConfig"]["headGroupSpec"])["env"] = [PASSWORD]
    left_by_another_operator(world, manifest)
    edit(world, "RayService", lambda spec: container(spec["headGroupSpec"]).update(env=[rotated]))
    assert rotated in head(world.run(110))["spec"]["containers"][0]["env"]


def test_a_pending_edit_outlasts_a_pause(world):
    left_by_another_operator(world, old_service())
    edit(world, "RayService", new_image)
    world.api.patch("RayService", "ray", {"metadata": {"annotations": {"rayledger.io/paused": "true"}}})
    world.run(30).api.patch("RayService", "ray", {"metadata": {"annotations": {"rayledger.io/paused": None}}})
    assert image(world.run(100)) == "ray:2.61.0"


def test_an_upgrade_whose_cluster_was_named_and_never_made_rolls_out(world):
    left_by_another_operator(world, old_service())
    edit(world, "RayService", new_image)
    status = {"observedGeneration": 2, "pendingServiceStatus": {"rayClusterName": "ray-next"}}
    world.api.patch("RayService", "ray", {"status": status})
    assert image(world.run(110)) == "ray:2.61.0"


@pytest.mark.parametrize("observed", [1, 2])
def test_an_edit_that_may_not_roll_out_is_stalled(world, observed):
    pods = left_by_another_operator(world, old_service(upgradeStrategy={"type": "None"}))
    edit(world, "RayService", new_image)
    world.api.patch("RayService", "ray", {"status": {"observedGeneration": observed}})
    assert (stalled(world.run(40)), pod_uids(world)) == ("SpecNotApplied", pods)


@pytest.mark.parametrize("mutated", [False, True])
def test_a_pending_edit_that_needs_no_new_cluster_is_applied_in_place(world, mutated):
    pods = left_by_another_operator(world, old_service())
    if mutated:
        edit(world, "RayCluster", webhook)
    groups = [group(version="2.41.0", maxReplicas=3), group("more", version="2.41.0")]
    edit(world, "RayService", lambda spec: spec.update(workerGroupSpecs=groups))
    assert only(world.run(40), "RayCluster")["spec"]["workerGroupSpecs"] == groups
    assert pods < pod_uids(world)


def test_a_pending_serve_config_is_sent_and_rolls_no_cluster_that_a_webhook_changed(world):
    pods = left_by_another_operator(world, old_service())
    edit(world, "RayCluster", webhook)
    world.api.patch("RayService", "ray", {"spec": {"serveConfigV2": serve_config("b")}})
    assert (set(world.run(50).kubelet.ray_in(head(world)).apps), pod_uids(world)) == ({"b"}, pods)


@pytest.mark.parametrize("edited_in_sight", [False, True])
def test_a_cluster_that_only_a_webhook_changed_is_left_alone(world, edited_in_sight):
    pods = left_by_another_operator(world, old_service(), wipe=not edited_in_sight)
    edit(world, "RayCluster", webhook)
    if edited_in_sight:
        world.api.patch("RayService", "ray", {"spec": {"serveConfigV2": serve_config("b")}})
    assert (stalled(world.run(50)), pod_uids(world)) == (None, pods)


def test_an_edit_that_looks_like_a_webhooks_work_is_stalled_until_someone_says_which(world):
    manifest = old_service()
    container(manifest["spec"]["rayClusterConfig"]["headGroupSpec"])["env"] = [PASSWORD]
    pods = left_by_another_operator(world, manifest)
    edit(world, "RayService", lambda spec: container(spec["headGroupSpec"]).pop("env"))
    assert (stalled(world.run(40)), pod_uids(world)) == ("SpecUnconfirmed", pods)
    assert stalled(stop(world).run(30)) == "SpecUnconfirmed"
    world.api.edit(only(world, "RayCluster"), metadata={"annotations": {"rayledger.io/unconfirmed-spec": None}})
    assert (stalled(world.run(10)), pod_uids(world)) == (None, pods)


def recreating():
    return ray_cluster(group(version="2.41.0"), version="2.41.0", upgradeStrategy={"type": "Recreate"})


def test_a_rayclusters_pending_edit_recreates_its_pods(world):
    left_by_another_operator(world, recreating())
    edit(world, "RayCluster", new_image)
    assert image(world.run(50)) == "ray:2.61.0"


def test_a_rayclusters_pending_edit_reaches_workers_that_were_also_scaled(world):
    left_by_another_operator(world, recreating())
    first, old = name_of(head(world)), names(world, "Pod")
    edit(world, "RayCluster", lambda spec: spec.update(workerGroupSpecs=[group(replicas=2)]))
    assert names(world.run(50), "Pod") & old == {first}


def test_a_raycluster_that_was_only_scaled_keeps_its_pods(world):
    pods = left_by_another_operator(world, recreating())
    edit(world, "RayCluster", lambda spec: spec["workerGroupSpecs"][0].update(replicas=2))
    assert pods < pod_uids(world.run(40))
    assert stalled(world, "RayCluster") is None


def test_a_rayclusters_edit_that_its_pods_do_not_show_is_stalled(world):
    pods = left_by_another_operator(world, recreating())
    edit(world, "RayCluster", lambda spec: container(spec["headGroupSpec"]).update(env=[PASSWORD]))
    assert (stalled(world.run(40), "RayCluster"), pod_uids(world)) == ("SpecUnconfirmed", pods)
    for pod in world.api.all("Pod"):
        world.api.remove(pod)
    assert stalled(world.run(30), "RayCluster") is None


@pytest.mark.parametrize("wipe", [True, False])
def test_a_cluster_that_another_operator_upgraded_is_not_taken_back_to_our_last_revision(world, wipe):
    left_by_another_operator(world, old_service(), wipe=wipe)
    for kind in ("RayService", "RayCluster"):
        edit(world, kind, new_image)
    world.api.patch("RayService", "ray", {"status": {"observedGeneration": 2}})
    clusters = names(world, "RayCluster")
    for _ in range(8):
        assert names(world.run(5), "RayCluster") == clusters


def test_nor_is_it_while_the_rollout_is_paused(world):
    left_by_another_operator(world, old_service())
    for kind in ("RayService", "RayCluster"):
        edit(world, kind, new_image)
    world.api.edit(only(world, "RayService"), metadata={"annotations": {"rayledger.io/rollout-paused": "true"}})
    clusters = names(world, "RayCluster")
    assert names(world.run(40), "RayCluster") == clusters


def test_a_serve_config_that_another_operator_sent_does_not_wait_for_a_baseline(world):
    left_by_another_operator(world, old_service())
    service = only(world, "RayService")
    world.api.edit(service, spec=service["spec"] | {"serveConfigV2": serve_config("a", "b")})
    world.api.patch("RayService", "ray", {"status": {"observedGeneration": 2}})
    for _ in range(30):
        assert (condition(only(world.run(1), "RayService"), "Reconciling") or {}).get("reason") != "AwaitingBaseline"
