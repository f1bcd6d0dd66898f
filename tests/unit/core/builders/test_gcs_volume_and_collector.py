"""What GCS storage on a volume and the history collector add to pods, and the specs that are refused."""

import json

import pytest

from rayledger_core import lint
from rayledger_core.builders import gcs_volume
from rayledger_core.kube import nested
from rayledger_core.masking import mask
from rayledger_core.ray.pod_specs import main_container
from rayledger_core.ray.spec_hashes import fingerprints
from rayledger_core.ray.validation import validate
from tests.support.building import (
    GROUP,
    HEAD,
    HEAD_RAY,
    WORKER_RAY,
    build_all,
    plain_cluster,
    plain_service,
    stored,
)
from tests.unit.core.ray.test_validation import places, survives

OPTIONS = "spec/gcsFaultToleranceOptions"
STORAGE = f"{OPTIONS}/storage"
COLLECTOR = "spec/historyServerOptions/collectorOptions"


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def on_volume(changes=None):
    return stored(plain_cluster({f"{OPTIONS}/backend": "rocksdb", f"{HEAD_RAY}/image": "ours:1"} | (changes or {})))


def collected(changes=None):
    options = {"image": "collector:1", "env": env(STORAGE_BACKEND="s3", S3_REGION="north")}
    return stored(plain_cluster({COLLECTOR: options} | (changes or {})))


def inside(kind, cluster, **spec):
    if kind == "RayService":
        service = stored(plain_service())
        return service | {"spec": service["spec"] | spec | {"rayClusterConfig": cluster["spec"]}}
    return cluster | {"kind": kind, "spec": {"entrypoint": "true", "rayClusterSpec": cluster["spec"], **spec}}


def pods(manifest):
    return [each for each in build_all(manifest) if each["kind"] == "Pod"][:2]


def values(container):
    return {name: entry.get("value") for name, entry in nested.env(container).items()}


def changed(before, after):
    return {name for name, digest in fingerprints(after).items() if fingerprints(before)[name] != digest}


def test_the_head_alone_mounts_the_store_and_nothing_is_of_redis():
    cluster = on_volume({f"{STORAGE}/subPath": "a/b"})
    head, worker = pods(cluster)
    ray = head["spec"]["containers"][0]
    assert values(ray).items() >= {"RAY_gcs_storage": "rocksdb", "RAY_gcs_storage_path": "/data/gcs"}.items()
    assert {"name": "gcs-storage", "mountPath": "/data/gcs", "subPath": "a/b"} in ray["volumeMounts"]
    claim = {"claimName": gcs_volume.claim(cluster)["metadata"]["name"]}
    assert {"name": "gcs-storage", "persistentVolumeClaim": claim} in head["spec"]["volumes"]
    assert head["metadata"]["annotations"]["ray.io/ft-enabled"] == "true"
    assert values(worker["spec"]["containers"][0])["RAY_gcs_rpc_server_reconnect_timeout_s"] == "600"
    assert "gcs-storage" not in str(worker)
    assert not any(
        word in str(build_all(cluster)).lower() for word in ("redis", "external_storage", "external-storage")
    )


def test_the_claim_has_kuberays_defaults_and_keeps_an_empty_class():
    defaults = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    assert gcs_volume.claim(on_volume())["spec"] == defaults
    assert gcs_volume.claim(on_volume({f"{STORAGE}/storageClassName": ""}))["spec"]["storageClassName"] == ""


def test_only_what_shapes_a_pod_replaces_it():
    assert changed(on_volume(), on_volume({f"{STORAGE}/deletionPolicy": "Retain"})) == {"soft", "spec"}
    assert changed(on_volume(), on_volume({f"{STORAGE}/size": "5Gi"})) == {"base", "spec"}
    assert "template/headgroup" in changed(on_volume(), on_volume({f"{STORAGE}/claimName": "mine"}))
    templates = {name for name in fingerprints(collected()) if name.startswith("template/")}
    assert changed(collected(), collected({f"{COLLECTOR}/image": "collector:2"})) == {"base", "spec", *templates}


def test_every_pod_gets_a_collector_that_knows_where_it_is():
    service = inside("RayService", collected({f"{HEAD}/rayStartParams/dashboard-port": "9000"}))
    for pod, role in zip(pods(service), ("Head", "Worker"), strict=True):
        ray, sidecar = pod["spec"]["containers"]
        found = values(sidecar)
        assert (sidecar["name"], found["RAY_ROLE"], found["S3_REGION"]) == ("ray-history-collector", role, "north")
        assert (found["OWNER_KIND"], found["OWNER_NAME"]) == ("RayService", service["metadata"]["name"])
        assert found["FQ_RAY_IP"] == f"{found['RAY_CLUSTER_NAME']}-head-svc.ml.svc.cluster.local"
        assert found.get("RAY_DASHBOARD_ADDRESS") == ("http://localhost:9000" if role == "Head" else None)
        assert nested.env(sidecar)["RAY_AUTH_TOKEN"] == nested.env(ray)["RAY_AUTH_TOKEN"]
        assert values(ray)["RAY_DASHBOARD_AGGREGATOR_AGENT_EVENTS_EXPORT_ADDR"] == "http://localhost:8084/v1/events"
        assert main_container(pod) is ray


def test_the_collector_shares_the_users_logs_and_token_and_rays_own_settings_win():
    mount = {"name": "scratch", "mountPath": "/tmp/ray/", "subPath": "ray"}
    own = env(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="mine", RAY_enable_ray_event="false")
    changes = {f"{WORKER_RAY}/volumeMounts": [mount], f"{WORKER_RAY}/env": own, f"{HEAD_RAY}/env": own}
    head, worker = pods(collected(changes | {"spec/enableInTreeAutoscaling": True}))
    ray, sidecar = worker["spec"]["containers"]
    assert sidecar["volumeMounts"] == [mount]
    assert (values(sidecar)["RAY_AUTH_TOKEN"], values(ray)["RAY_enable_ray_event"]) == ("mine", "false")
    logs = {"name": "ray-logs", "mountPath": "/tmp/ray"}
    assert [each["volumeMounts"].count(logs) for each in head["spec"]["containers"]] == [1, 1, 1]


@pytest.mark.parametrize("junk", [None, "", "masked:0a", 0, True, [], {}, [None], [{}]], ids=repr)
def test_junk_in_any_one_place_is_refused_or_builds(junk):
    volume = {"size": "1Gi", "storageClassName": "ssd", "accessModes": ["ReadWriteOnce"], "subPath": "a"}
    options = {"backend": "rocksdb", "storage": volume | {"claimName": "", "deletionPolicy": "Retain"}}
    cluster = collected({OPTIONS: options, f"{COLLECTOR}/resources": {"limits": {"cpu": "1"}}})
    for parent, key in [*places(options), *places(cluster["spec"]["historyServerOptions"])]:
        original, parent[key] = parent[key], junk
        survives(cluster)
        lint.check(cluster)
        parent[key] = original


def storage(**variables):
    return collected({f"{COLLECTOR}/env": env(**variables)})


@pytest.mark.parametrize(
    ("manifest", "level", "problem"),
    [
        (on_volume({f"{OPTIONS}/redisAddress": "redis"}), "invalid", "redisAddress: cannot be used"),
        (on_volume({f"{OPTIONS}/redisPassword": {}}), "invalid", "redisPassword: cannot be used"),
        (on_volume({OPTIONS: {"redisAddress": "redis", "storage": {}}}), "invalid", "storage: needs backend"),
        (on_volume({STORAGE: {"claimName": "a", "size": "1Gi"}}), "invalid", "size: cannot be used with claimName"),
        (on_volume({STORAGE: {"claimName": "a", "storageClassName": ""}}), "invalid", "storageClassName: cannot"),
        (on_volume({STORAGE: {"claimName": "a", "deletionPolicy": "DeleteWithCluster"}}), "warning", "no effect"),
        (on_volume({f"{STORAGE}/size": 0}), "invalid", "size: must be greater"),
        (on_volume({f"{STORAGE}/accessModes": ["ReadOnlyMany"]}), "invalid", "must let the head write"),
        (on_volume({f"{STORAGE}/accessModes": ["ReadWriteOncePod", "ReadWriteOnce"]}), "invalid", "other modes"),
        (on_volume({f"{STORAGE}/subPath": "a/../.."}), "invalid", "subPath: must be a relative path"),
        (on_volume({f"{HEAD_RAY}/env": env(RAY_gcs_storage_path="/x")}), "invalid", "env[0]: must not set"),
        (on_volume({f"{HEAD_RAY}/env": env(RAY_REDIS_ADDRESS="redis")}), "invalid", "the backend is rocksdb"),
        (on_volume({f"{HEAD_RAY}/volumeMounts": [{"name": "a", "mountPath": "/data/gcs/"}]}), "invalid", "Mounts[0]"),
        (on_volume({f"{HEAD}/template/spec/volumes": [{"name": "gcs-storage"}]}), "invalid", "volumes[0].name"),
        (on_volume({f"{HEAD_RAY}/image": "rayproject/ray:2.56.1"}), "warning", "image: is a Ray before 2.57.0"),
        (on_volume({"spec/rayVersion": "2.52.0"}), "warning", "rayVersion: is a Ray before 2.57.0"),
        (collected({"spec/historyServerOptions": {}}), "invalid", "collectorOptions: is required"),
        (collected({f"{COLLECTOR}/image": ""}), "invalid", "image: is required"),
        (storage(), "invalid", "must set STORAGE_BACKEND"),
        (storage(STORAGE_BACKEND="GCS", GCS_BUCKET=""), "invalid", "must set GCS_BUCKET"),
        (storage(STORAGE_BACKEND="gcs", GCS_BUCKET="b", POD_IP="x"), "invalid", "env[2]: must not set POD_IP"),
        (storage(STORAGE_BACKEND="aliyunoss", OSS_BUCKET="b", OSS_REGION="r"), "invalid", "must set OSS_ENDPOINT"),
        (storage(STORAGE_BACKEND="azureblob"), "invalid", "_STRING or AZURE_STORAGE_ACCOUNT_URL"),
        (
            storage(
                STORAGE_BACKEND="azureblob", AZURE_STORAGE_AUTH_MODE="default", AZURE_STORAGE_CONNECTION_STRING="x"
            ),
            "invalid",
            "must set AZURE_STORAGE_ACCOUNT_URL",
        ),
        (storage(STORAGE_BACKEND="s4"), "warning", "none of gcs, s3"),
        (collected({f"{GROUP}/template/spec/containers/0/name": "ray-history-collector"}), "invalid", "collector's"),
        (collected({f"{WORKER_RAY}/ports": [{"containerPort": 8084}]}), "warning", "has 8084"),
        (collected({f"{HEAD}/rayStartParams/include-dashboard": "false"}), "warning", "turns off the dashboard"),
    ],
)
def test_a_mistake_is_named_also_once_the_spec_is_masked(manifest, level, problem):
    for each in (manifest, mask(manifest, b"key", everything=True)):
        [found] = validate(each)
        assert found.level == level
        assert problem in str(found)


@pytest.mark.parametrize(
    ("kind", "spec", "harm"),
    [
        ("RayService", {}, "the new head cannot start beside the old"),
        ("RayService", {"upgradeStrategy": {"type": "None"}}, None),
        ("RayJob", {}, None),
        ("RayJob", {"backoffLimit": 1}, "inherits its actors"),
        ("RayJob", {"jobId": "train"}, "finds that result and does not run"),
    ],
)
def test_one_claim_for_several_clusters_is_warned_of(kind, spec, harm):
    manifest = inside(kind, on_volume({f"{STORAGE}/claimName": "mine"}), **spec)
    for found in (validate(manifest), lint.check(manifest)):
        about = [each.message for each in found if each.field.endswith("claimName")]
        assert [harm in each for each in about] == ([True] if harm else [])
    assert not validate(inside(kind, on_volume(), **spec))


@pytest.mark.parametrize("everything", [False, True])
def test_storage_credentials_are_masked_in_the_spec_and_the_pods(everything):
    cluster = storage(
        STORAGE_BACKEND="s3",
        AWS_SECRET_ACCESS_KEY="canary-1",
        AWS_S3SECRET="canary-2",
        AWS_SESSION_TOKEN="canary-3",
        ALIBABA_CLOUD_ACCESS_KEY_SECRET="canary-4",
        AZURE_STORAGE_CONNECTION_STRING="AccountName=a;AccountKey=canary-5",
        AZURE_STORAGE_ACCOUNT_URL="https://a.example.test/?sv=1&sig=canary-6",
    )
    for obj in (cluster, *pods(cluster)):
        assert "canary" not in json.dumps(mask(obj, b"key", everything=everything))
