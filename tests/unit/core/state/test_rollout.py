"""Which cluster is active, under our operator and beside KubeRay."""

import pytest

from rayledger_core.ray import labels
from rayledger_core.state.cache import Cache
from rayledger_core.state.objects import read
from rayledger_core.state.rollout import Rollout
from rayledger_proto.base import Position, Ref
from rayledger_proto.observations import ObjectObserved

OURS = {labels.BUILT_FROM: "{}"}
PROMOTED = OURS | {labels.PROMOTED_AT: "2026-01-01T00:00:00Z"}
RETIRING = PROMOTED | {labels.RETIRE_AT: "2026-01-02T00:00:00Z"}


def obj(kind, name, owner="chat", metadata=None, **body):
    body |= {"kind": kind, "metadata": {"name": name} | (metadata or {})}
    ref = Ref(kind=kind, namespace="ml", name=name, uid=name)
    return read(ObjectObserved(change="added", ref=ref, version="1", owner_uid=owner, body=body), Position(1, 1))


def cluster(name, annotations=None, **metadata):
    created = f"2026-01-0{['old', 'new'].index(name) + 1}T00:00:00Z"
    return obj("RayCluster", name, metadata={"creationTimestamp": created, "annotations": annotations} | metadata)


def selecting(name, owner="chat"):
    return obj("Service", "chat-serve-svc", owner, spec={"selector": {labels.CLUSTER: name}})


def rollout(*children, active="", pending=""):
    status = {"activeServiceStatus": {"rayClusterName": active}, "pendingServiceStatus": {"rayClusterName": pending}}
    service, cache = obj("RayService", "chat", "", status=status), Cache()
    for each in (service, *children):
        cache.put(each)
    return Rollout.of(cache, service)


def roles(found):
    return found.active and found.active.name, found.pending and found.pending.name, [it.name for it in found.retiring]


CASES = {
    "the first cluster is starting": ([cluster("old")], {"pending": "old"}, (None, "old", [])),
    "KubeRay names its new cluster": (
        [cluster("old"), cluster("new"), selecting("old")],
        {"active": "old", "pending": "new"},
        ("old", "new", []),
    ),
    "ours is pending before the status says so": (
        [cluster("old", PROMOTED), cluster("new", OURS), selecting("old")],
        {"active": "old"},
        ("old", "new", []),
    ),
    "the status trails the switch": (
        [cluster("old"), cluster("new"), selecting("new")],
        {"active": "old", "pending": "new"},
        ("new", None, ["old"]),
    ),
    "KubeRay gave up its new cluster": (
        [cluster("old"), cluster("new"), selecting("old")],
        {"active": "old"},
        ("old", None, ["new"]),
    ),
    "the Service is gone": ([cluster("old"), cluster("new")], {"active": "new"}, ("new", None, ["old"])),
    "the Service is someone else's": (
        [cluster("old"), cluster("new"), selecting("old", owner="other")],
        {"active": "new"},
        ("new", None, ["old"]),
    ),
    "the Service and the status are gone": (
        [cluster("old", RETIRING), cluster("new", PROMOTED)],
        {},
        ("new", None, ["old"]),
    ),
}


@pytest.mark.parametrize(("children", "status", "expected"), CASES.values(), ids=CASES)
def test_roles(children, status, expected):
    assert roles(rollout(*children, **status)) == expected


def test_the_active_clusters_name_outlasts_it():
    found = rollout(cluster("old", deletionTimestamp="2026-01-03T00:00:00Z"), selecting("old"), active="old")
    assert (roles(found), found.active_name) == ((None, None, []), "old")


def test_a_ready_pod_counts_once_however_many_slices_list_it():
    endpoints = [
        {"targetRef": {"uid": "head"}, "conditions": {"ready": True}},
        {"targetRef": {"uid": "unknown, so ready"}},
        {"targetRef": {"uid": "starting"}, "conditions": {"ready": False}},
    ]
    slices = [obj("EndpointSlice", family, "chat-serve-svc", endpoints=endpoints) for family in ("IPv4", "IPv6")]
    assert rollout(selecting("old"), *slices).ready_endpoints == 2
    assert rollout(selecting("old", owner="other"), *slices).ready_endpoints == 0


@pytest.mark.parametrize(("writer", "active"), [(labels.KUBERAY_MANAGER, "new"), ("rayledger", "old")])
def test_a_serve_service_that_kuberay_left_behind_does_not_decide(writer, active):
    spec = {"upgradeStrategy": {"type": "NewClusterWithIncrementalUpgrade"}}
    service = obj("RayService", "chat", "", spec=spec, status={"activeServiceStatus": {"rayClusterName": "new"}})
    front, cache = selecting("old"), Cache()
    front.manager = writer
    for each in (service, cluster("old"), cluster("new"), front):
        cache.put(each)
    assert Rollout.of(cache, service).active.name == active
