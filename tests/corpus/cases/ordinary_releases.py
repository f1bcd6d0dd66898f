"""Services that start slowly, are released, and are deleted."""

import time

from tests.corpus.labels import ordinary
from tests.corpus.shop import (
    assert_all_answered,
    open_shop,
    reconfigure,
    running_replicas,
    shop_config,
    steady_traffic,
)
from tests.corpus.steps import set_env
from tests.corpus.workloads import head_group, pod_spec, service
from tests.support.manifests import SLEEPER


def await_greeting(scene, greeting):
    scene.wait(lambda: scene.call(timeout=60).text == greeting)


@ordinary("A new config replaces the only replica. Requests wait for a few seconds, and all are answered.")
def release_in_place(scene):
    open_shop(scene)
    traffic = steady_traffic(scene, timeout=90)
    reconfigure(scene, shop_config(GREETING="welcome"))
    await_greeting(scene, "welcome")
    scene.verdict(after=30)
    assert_all_answered(traffic)


@ordinary("A release replaces two replicas in turn, and each takes 25 seconds to load its model.")
def release_with_slow_constructors(scene):
    pair = {"num_replicas": 2}
    open_shop(scene, service(shop_config(deployment=pair)))
    traffic, old = steady_traffic(scene, seconds=10, timeout=90), running_replicas(scene)
    reconfigure(scene, shop_config(deployment=pair, START_SECONDS=25))
    scene.wait(lambda: len(running_replicas(scene) - old) == 2)
    scene.verdict(after=15)
    assert_all_answered(traffic)


@ordinary("An edit to the head's template makes a new cluster. Traffic moves to it, and the old one is deleted.")
def release_on_a_new_cluster(scene):
    (manifest := service())["spec"]["rayClusterDeletionDelaySeconds"] = 10
    open_shop(scene, manifest)
    traffic = steady_traffic(scene, seconds=10, timeout=60)
    set_env(head_group(manifest), GREETING="welcome")
    scene.apply(manifest)
    await_greeting(scene, "welcome")
    scene.wait(lambda: len(scene.kube.list("pod")) == 1)
    scene.verdict(after=25)
    assert_all_answered(traffic)


@ordinary("A new service takes 40 seconds each time that its app is imported, and 30 more in its constructor.")
def slow_first_start(scene):
    began = time.monotonic()
    # The build and the replica both import the app.
    open_shop(scene, service(shop_config(IMPORT_SECONDS=40, START_SECONDS=30), version="2.9.3"))
    assert time.monotonic() - began > 110
    scene.verdict(after=10)


@ordinary("An init container takes 100 seconds to fetch a model before the head starts.")
def slow_init_container(scene):
    manifest, began = service(version="2.9.3"), time.monotonic()
    fetch = {"name": "fetch-model", "image": SLEEPER, "command": ["sleep", "100"]}
    pod_spec(head_group(manifest))["initContainers"] = [fetch]
    open_shop(scene, manifest)
    assert time.monotonic() - began > 100
    scene.verdict(after=10)


@ordinary("A service is deleted on purpose while it still has callers.")
def service_deleted(scene):
    open_shop(scene, version="2.9.3")
    steady_traffic(scene)
    scene.kube.delete("rayservice", "ray")
    scene.wait(lambda: not scene.kube.list("rayservice") and not scene.kube.list("pod"))
    scene.verdict(after=30)


@ordinary("A service is suspended for 40 seconds, and resumed.")
def service_suspended_and_resumed(scene):
    open_shop(scene, version="2.9.3")
    steady_traffic(scene, seconds=10).stop()
    scene.kube.patch("rayservice", "ray", {"spec": {"suspend": True}})
    scene.wait(lambda: not scene.kube.list("pod"))
    time.sleep(40)
    scene.kube.patch("rayservice", "ray", {"spec": {"suspend": False}})
    scene.await_serving()
    scene.verdict(after=15)
