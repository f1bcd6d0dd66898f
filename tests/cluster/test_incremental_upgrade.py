"""An incremental upgrade of real Ray, behind a real Traefik and under a steady client."""

import time

import pytest
import yaml

from tests.support.kube import condition
from tests.support.release_app import release_code, release_service
from tests.support.serving import PATIENCE, assert_replays, cluster_name
from tests.support.steady_client import SHORT, SteadyClient
from tests.support.traefik import GATEWAY_CLASS
from tests.support.waiting import eventually

VERSION = "2.41.0"
STEP = 25
STREAM_SECONDS = 45
"""Longer than the 20 s that Ray gives a replica that it stops."""


def canary(release, **options):
    """Only the Serve config differs between releases. The app "side" does not list its deployment there."""
    manifest = release_service(release, version=VERSION, num_replicas=2, **options)
    spec = manifest["spec"]
    config = yaml.safe_load(spec["serveConfigV2"])
    config["applications"].append({"name": "side", "import_path": "app_release:build", "route_prefix": "/side"})
    pace = {"gatewayClassName": GATEWAY_CLASS, "maxSurgePercent": 50, "stepSizePercent": STEP, "intervalSeconds": 5}
    spec["upgradeStrategy"] = {"type": "NewClusterWithIncrementalUpgrade", "clusterUpgradeOptions": pace}
    spec |= {"serveConfigV2": yaml.safe_dump(config), "rayClusterDeletionDelaySeconds": 5}
    spec["rayClusterConfig"]["enableInTreeAutoscaling"] = True
    return manifest


def splits(kube, seen):
    """Adds the old capacity, the new capacity and the new share to `seen`, if they have changed."""
    status = kube.get("rayservice", "ray")["status"]
    if pending := status.get("pendingServiceStatus"):
        old = status["activeServiceStatus"]["targetCapacity"]
        split = old, pending["targetCapacity"], pending["trafficRoutedPercent"]
        if split not in seen[-1:]:
            seen.append(split)
    return status


@pytest.mark.full
@pytest.mark.timeout(1500)
def test_a_bad_release_gets_one_step_and_a_good_one_drops_nothing(kube, ray_image, traefik, rayledger):
    ray_image(VERSION)
    proxy = traefik()
    ledger = rayledger()
    kube.apply(release_code(), canary("v1"))
    eventually(lambda: proxy.get().text == "v1", 2 * PATIENCE)
    first = eventually(lambda: cluster_name(kube))

    with SteadyClient(proxy.url, rate=5, kept=1, streams=0, timeout=30) as client:
        eventually(lambda: len(client.answers()) > 100, PATIENCE)
        kube.apply(canary("v2", errors=1))
        seen = []
        eventually(lambda: splits(kube, seen) and seen and len(kube.list("raycluster")) == 1, 3 * PATIENCE)
    assert condition(kube.get("rayservice", "ray"), "Stalled")["reason"] == "RolledBack"
    assert cluster_name(kube) == first
    assert max(share for _, _, share in seen) == STEP and {old for old, _, _ in seen} == {100}
    assert {(each.status, each.release) for each in client.failures} == {(500, "v2")}
    assert client.failures[-1].sent - client.failures[0].sent < 60

    with SteadyClient(proxy.url, rate=5, kept=1, streams=24, stream_seconds=STREAM_SECONDS, timeout=30) as client:
        kube.apply(canary("v3"))
        seen = []
        eventually(lambda: splits(kube, seen)["activeServiceStatus"]["rayClusterName"] != first, 4 * PATIENCE)
        switched = time.time()
        eventually(lambda: not kube.find("raycluster", first), PATIENCE)
    assert list(map(str, client.failures)) == []
    assert {each.release for each in client.answers(SHORT, since=switched)} == {"v3"}
    steps = [(100, 50, 25), (100, 50, 50), (50, 100, 75), (50, 100, 100)]
    assert [each for each in seen if each in steps] == steps
    assert kube.get("service", "ray-serve-svc")["spec"]["selector"]["ray.io/cluster"] == cluster_name(kube)
    assert kube.events("ray", "UpdatedServeTargetCapacity") and not kube.events("ray", "ShutdownTimeoutNotRaised")
    assert_replays(ledger)
    assert [each["kind"] for each in ledger.json("incidents")] == ["ReleaseRolledBack"]
