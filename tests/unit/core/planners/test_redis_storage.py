"""Which clusters count as using the same state in Redis, as the view has them: masked."""

import pytest

from rayledger_core.masking import mask
from rayledger_core.planners.cluster.redis_storage import sharers, storage_of
from rayledger_core.state import View
from rayledger_core.state.objects import read
from rayledger_proto.base import Position, Ref
from rayledger_proto.observations import ObjectObserved
from tests.simulation.manifests import ray_cluster

FROM_SECRET = {"valueFrom": {"secretKeyRef": {"name": "redis", "key": "value"}}}


def cluster(address="redis:6379", storage="chat", namespace="ml", tolerant=True, **variables):
    manifest = ray_cluster()
    manifest["metadata"]["namespace"] = namespace
    if tolerant:
        manifest["spec"]["gcsFaultToleranceOptions"] = {"redisAddress": address, "externalStorageNamespace": storage}
    manifest["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]["env"] = [
        {"name": name} | (value if isinstance(value, dict) else {"value": value}) for name, value in variables.items()
    ]
    return manifest


def share(*manifests):
    view = View()
    for uid, manifest in zip(("one", "two"), manifests, strict=True):
        body = mask(manifest | {"metadata": manifest["metadata"] | {"name": uid, "uid": uid}}, b"key", everything=True)
        ref = Ref(kind="RayCluster", namespace=body["metadata"]["namespace"], name=uid, uid=uid)
        view.objects.put(read(ObjectObserved(change="added", ref=ref, version="1", body=body), Position(1, 1)))
    one = view.objects.get("one")
    return bool(sharers(view, one, storage_of(one)))


@pytest.mark.parametrize(
    ("other", "shared"),
    [
        (cluster(), True),
        (cluster("redis"), True),
        (cluster("rediss://app:a-password-of-its-own@REDIS.ml.svc.cluster.local.:6379/0"), True),
        (cluster("redis.ml.svc:6379", namespace="elsewhere"), True),
        (cluster("redis-0.redis.ml:6379"), True),
        (cluster("spare:6379,redis:6379"), True),
        (cluster("192.0.2.7:6379"), True),
        (cluster("$(REDIS_HOST):6379"), True),
        (cluster("", RAY_REDIS_ADDRESS=FROM_SECRET), True),
        (cluster(storage="", RAY_external_storage_namespace=FROM_SECRET), True),
        (cluster(storage="other", RAY_external_storage_namespace="chat"), True),
        (cluster(tolerant=False, RAY_REDIS_ADDRESS="redis:6379", RAY_external_storage_namespace="chat"), True),
        (cluster(namespace="elsewhere"), False),
        (cluster("redis:6380"), False),
        (cluster("other:6379"), False),
        (cluster(storage="other"), False),
        (cluster(storage=""), False),
        (cluster(storage="", RAY_REDIS_ADDRESS=FROM_SECRET), False),
        (cluster(tolerant=False), False),
    ],
)
def test_storage_is_shared_unless_it_is_seen_to_differ(other, shared):
    assert share(cluster(), other) == shared


def test_a_clusters_own_namespace_is_shared_only_with_one_that_names_it():
    assert share(cluster(storage=""), cluster(storage="one"))
    assert not share(cluster(storage=""), cluster(storage=""))
    assert not share(cluster(storage=""), cluster(RAY_external_storage_namespace=FROM_SECRET))
