"""Replicas and workers that come and go as they should."""

import time

from tests.corpus.labels import ordinary
from tests.corpus.shop import (
    SHOP,
    assert_all_answered,
    await_app,
    failures,
    open_shop,
    reconfigure,
    running_replicas,
    shop_config,
    steady_traffic,
)
from tests.corpus.steps import scale
from tests.corpus.workloads import cluster, code, service
from tests.support.ray import dashboard, worker_pods

QUICKLY = {"upscale_delay_s": 2, "downscale_delay_s": 10, "metrics_interval_s": 2, "look_back_period_s": 5}


@ordinary(
    "A worker is added to a service by hand. Serve puts no replica on it, so it stays unready.",
    advice=["IdleWorkerNotReady"],
)
def spare_worker_added(scene):
    open_shop(scene)
    traffic = steady_traffic(scene, seconds=5, timeout=30)
    scale(scene, 1, kind="rayservice")
    scene.wait(lambda: dashboard(scene.kube, "/api/v0/nodes").text.count('"ALIVE"') == 2)
    scene.verdict(after=55)
    assert not worker_pods(scene.kube, ready=True)

    incident = scene.advice("IdleWorkerNotReady", r"No action is needed")
    assert not failures(traffic) and "two replicas with max_replicas_per_node: 1" in incident.prevention
    reconfigure(scene, shop_config(deployment={"num_replicas": 2, "max_replicas_per_node": 1}))
    scene.wait(lambda: worker_pods(scene.kube, ready=True))
    scene.sees_it_go(incident)


@ordinary("A cluster is scaled by hand from no worker to one, and back.")
def cluster_scaled_by_hand(scene):
    scene.apply(cluster(version="2.9.3"))
    scene.await_head()
    scale(scene, 1)
    scene.wait(lambda: worker_pods(scene.kube, ready=True))
    time.sleep(10)
    scale(scene, 0)
    scene.wait(lambda: '"DEAD"' in dashboard(scene.kube, "/api/v0/nodes").text)
    scene.verdict(after=25)


@ordinary("Serve's autoscaler adds replicas for a rush, and removes them after it, under traffic.")
def serve_scales_up_and_down(scene):
    bounds = {"min_replicas": 1, "max_replicas": 3, "target_ongoing_requests": 1}
    open_shop(scene, service(shop_config(deployment={"autoscaling_config": bounds | QUICKLY})))
    traffic = steady_traffic(scene, seconds=10, rate=1, timeout=60)
    rush = scene.traffic("/?take=1.5", rate=3, timeout=60)
    scene.wait(lambda: len(running_replicas(scene)) == 3)
    rush.stop()
    scene.wait(lambda: len(running_replicas(scene)) == 1)
    scene.verdict(after=20)
    assert_all_answered(traffic, rush)


@ordinary("An app is scaled to zero. Its first callers wait 20 seconds for a replica, and later it goes back to zero.")
def serve_scales_from_zero(scene):
    bounds = {"min_replicas": 0, "initial_replicas": 0, "max_replicas": 1}
    config = shop_config(deployment={"autoscaling_config": bounds | QUICKLY}, START_SECONDS=20)
    scene.apply(code(main=SHOP), service(config, version="2.61.0"))
    await_app(scene, "RUNNING")
    scene.await_serving("/-/routes")
    assert not running_replicas(scene)
    time.sleep(10)
    traffic = steady_traffic(scene, seconds=45, rate=1, timeout=120)
    traffic.stop()
    scene.wait(lambda: not running_replicas(scene))
    scene.verdict(after=20)
    assert_all_answered(traffic)
