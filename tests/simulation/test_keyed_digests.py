"""No event confirms a guess at a masked value, and no change of the masking key touches a workload."""

import copy
import hashlib
import json

import pytest

from rayledger_core.ray import keyed_digests, serve_config
from rayledger_core.ray.spec_hashes import fingerprints
from rayledger_proto.actions import CreatePods
from rayledger_proto.decisions import Decided
from rayledger_proto.policy import PodDefaults
from rayledger_watcher import service as watcher
from tests.simulation import observing, processes
from tests.simulation.manifests import PASSWORD, group, ray_cluster, ray_job, ray_service, with_secret
from tests.simulation.manifests import serve_config as apps
from tests.simulation.observing import recorded
from tests.simulation.world import World
from tests.support.kube import condition
from tests.support.simulated import annotation, begin, container, head, names, only, pod_uids, stop

CHECKSUM = hashlib.sha256(PASSWORD["value"].encode()).hexdigest()
KUBERAYS_HASH = "7GQ1T6V0RBM2JH4E9KCDA5SLN3U8OPIF"


def service(**cluster):
    manifest = ray_service(group(), **cluster)
    for spec in (
        manifest["spec"]["rayClusterConfig"]["headGroupSpec"],
        *manifest["spec"]["rayClusterConfig"]["workerGroupSpecs"],
    ):
        container(spec)["env"] = [PASSWORD]
        spec["template"]["metadata"] = {
            "annotations": {"checksum/secret": CHECKSUM},
            "labels": {"checksum": CHECKSUM[:63]},
        }
    config = json.loads(manifest["spec"]["serveConfigV2"])
    config["applications"][0]["runtime_env"] = {"env_vars": {PASSWORD["name"]: PASSWORD["value"]}}
    manifest["spec"]["serveConfigV2"] = json.dumps(config)
    return manifest


def recreating():
    return with_secret(ray_cluster(group(), name="plain", upgradeStrategy={"type": "Recreate"}))


def leaked(world, since=0):
    return observing.leaked(world, since, also=[CHECKSUM[:63], KUBERAYS_HASH])


def test_no_event_holds_a_digest_that_a_right_guess_would_give(world):
    begin(world, service(), recreating())
    world.api.patch(
        "RayCluster", "plain", {"metadata": {"annotations": {"ray.io/upgrade-strategy-recreate-hash": KUBERAYS_HASH}}}
    )
    world.api.patch("RayService", "ray", {"spec": {"serveConfigV2": apps("refused")}})
    world.run(10).api.patch("RayService", "ray", service(version="2.41.0"))
    world.run(40).api.patch("RayCluster", "plain", {"spec": {"workerGroupSpecs": [group(), group()]}})
    stop(world.run(5), wipe=False).run(30)
    assert len(observing.plain_digests(world)) > 8
    assert leaked(world) == set()
    assert condition(only(world, "RayService"), "AppsRunning")["status"] == "True"


def test_kubernetes_and_ray_keep_the_plain_digests(world):
    begin(world, service())
    manifest, cluster = only(world, "RayService"), only(world, "RayCluster")
    config_id = serve_config.summarize(manifest).config_id
    assert json.loads(annotation(cluster, "built-from"))["base"] == fingerprints(manifest)["base"]
    assert annotation(head(world), "template") == fingerprints(cluster)["template/headgroup"]
    assert head(world)["metadata"]["annotations"]["checksum/secret"] == CHECKSUM
    accepted = json.loads(annotation(cluster, "serve"))["accepted"]
    assert (accepted["config_id"], accepted["echoed"]) == (config_id, True)
    assert world.kubelet.ray_in(head(world)).config["config_id"] == config_id
    assert "keyed:" not in json.dumps(list(world.api.by_uid.values()))


@pytest.mark.parametrize("wipe", [False, True])
@pytest.mark.parametrize("before", ["another key", "plain digests"])
def test_a_new_key_rolls_nothing_and_sends_nothing(world, monkeypatch, before, wipe):
    with monkeypatch.context() as earlier:
        if before == "plain digests":
            earlier.setattr(keyed_digests, "keyed", lambda _key, *parts: parts)
        begin(world, service(), recreating(), with_secret(ray_cluster(name="bad")), ray_job(seconds=900))
        world.api.patch(
            "RayService",
            "ray",
            {
                "spec": {
                    "rayClusterConfig": {
                        "workerGroupSpecs": [
                            copy.deepcopy(service()["spec"]["rayClusterConfig"]["workerGroupSpecs"][0])
                            | {"maxReplicas": 3}
                        ]
                    }
                }
            },
        )
        world.api.patch("RayCluster", "bad", {"spec": {"workerGroupSpecs": [group(), group()]}})
        world.run(10)
    pods, clusters, sent = pod_uids(world), names(world, "RayCluster"), world.invariants.writes["PUT Ray"]
    monkeypatch.setattr(watcher, "masking_key", lambda _settings: b"a new key")
    stop(world, wipe=wipe).run(120)
    assert (pod_uids(world), names(world, "RayCluster")) == (pods, clusters)
    assert world.invariants.writes["PUT Ray"] == sent == 1
    assert not any(condition(cluster, "PodsOutdated") for cluster in world.api.all("RayCluster"))

    # What the earlier events left in the reconciler's memory is not carried into later checkpoints.
    since = len(world.nats.ledger)
    stop(world, wipe=False).run(30)
    assert leaked(world, since) == set()

    world.api.patch("RayService", "ray", service(version="2.41.0"))
    world.api.patch("RayCluster", "plain", {"spec": {"workerGroupSpecs": [group(version="2.41.0")]}})
    world.run(100)
    assert len(names(world, "RayCluster") - clusters) == 1
    assert len(pods - pod_uids(world)) == 3


def test_a_config_changed_in_ray_is_still_noticed_and_its_id_is_not_recorded(world):
    begin(world, ray_service())
    ray = world.kubelet.ray_in(head(world))
    ours = ray.config
    ray.deploy({"applications": [ours["applications"][0] | {"route_prefix": "/b"}], "config_id": "0123456789abcdef"})
    assert world.run(30).kubelet.ray_in(head(world)).config == ours
    assert not any("0123456789abcdef" in stored.event.data.model_dump_json() for stored in world.nats.ledger)


def test_pod_defaults_reach_the_pods_and_neither_they_nor_a_digest_of_them_is_recorded(monkeypatch):
    plain = processes.settings()

    def recipe_digests(value):
        defaults = PodDefaults(env=[{"name": "LICENSE", "value": value}])
        monkeypatch.setattr(processes, "settings", lambda: plain.model_copy(update={"pod_defaults": defaults}))
        with World.running() as world:
            begin(world, ray_cluster(), seconds=10)
            assert defaults.env[0] in head(world)["spec"]["containers"][0]["env"]
            assert not any(value in stored.event.data.model_dump_json() for stored in world.nats.ledger)
            actions = (action for decided in recorded(world, Decided) for action in decided.actions)
            return [action.recipe.digest for action in actions if isinstance(action, CreatePods)]

    assert recipe_digests("made-up-9f3Kq7") == recipe_digests("made-up-Lm2Xw8") != []
