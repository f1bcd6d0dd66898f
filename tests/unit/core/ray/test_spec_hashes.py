import pytest

from rayledger_core.builders.clusters import service_cluster
from rayledger_core.ray.spec_hashes import fingerprints
from tests.support.building import GROUP, HEAD, HEAD_RAY, WORKER_RAY, plain_cluster, plain_service


def changed(changes):
    before, after = fingerprints(plain_cluster()), fingerprints(plain_cluster(changes))
    return {name for name in before | after if before.get(name) != after.get(name)}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({f"{GROUP}/replicas": 5, f"{GROUP}/scaleStrategy/workersToDelete": ["a"], "spec/suspend": True}, set()),
        ({f"{GROUP}/maxReplicas": 5}, {"soft", "spec"}),
        ({f"{GROUP}/template/spec/tolerations": [{"operator": "Exists"}]}, {"soft", "spec"}),
        ({f"{HEAD}/template/spec/schedulingGates": [{"name": "kueue"}]}, {"soft", "spec"}),
        ({"spec/upgradeStrategy/type": "Recreate"}, {"spec"}),
        ({"spec/autoscalerOptions/idleTimeoutSeconds": 0}, {"base", "spec"}),
        ({f"{HEAD_RAY}/image": "other"}, {"base", "spec", "template/headgroup"}),
        ({f"{WORKER_RAY}/securityContext/runAsUser": 0}, {"group/small", "spec", "template/small"}),
        ({f"{GROUP}/template/spec/nodeSelector/gpu": ""}, {"group/small", "spec", "template/small"}),
        ({f"{HEAD}/rayStartParams/port": "7000"}, {"base", "spec", "template/headgroup", "template/small"}),
    ],
)
def test_an_edit_changes_only_the_digests_it_concerns(changes, expected):
    assert changed(changes) == expected


def test_appending_a_group_leaves_the_others_alone():
    groups = plain_cluster()["spec"]["workerGroupSpecs"]
    more = {"spec/workerGroupSpecs": [*groups, groups[0] | {"groupName": "big"}]}
    assert changed(more) == {"spec", "group/big", "template/big"}


def test_crd_defaults_and_a_go_round_trip_change_nothing():
    def manifest(port, field, mount, changes):
        ray = {
            f"{HEAD_RAY}/ports": [{"containerPort": 8000} | port],
            f"{HEAD_RAY}/env": [{"name": "A", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"} | field}}],
            f"{HEAD_RAY}/volumeMounts": [{"name": "a", "mountPath": "/a"} | mount],
        }
        return plain_cluster(ray | changes)

    typed = {f"{HEAD}/headService": {"spec": {"ports": [{"port": 80}]}}, f"{HEAD}/misspelt": 1}
    rewritten = {
        f"{HEAD}/headService": {
            "metadata": {"creationTimestamp": None},
            "spec": {"ports": [{"port": 80, "targetPort": 0, "protocol": "TCP"}]},
            "status": {"loadBalancer": {}},
        },
        f"{HEAD}/rayStartParams": {},
        f"{HEAD_RAY}/resources/limits": {"cpu": 1, "memory": "1000M"},
        f"{GROUP}/template/metadata": {"creationTimestamp": None},
        f"{GROUP}/scaleStrategy": {},
        f"{GROUP}/minReplicas": 0,
        f"{GROUP}/maxReplicas": 2147483647,
        f"{GROUP}/numOfHosts": 1,
        f"{GROUP}/priority": 0,
    }
    assert fingerprints(manifest({}, {}, {"readOnly": False}, typed)) == fingerprints(
        manifest({"protocol": "TCP"}, {"divisor": "0"}, {}, rewritten)
    )


def test_a_service_and_its_cluster_agree():
    service = plain_service()
    assert fingerprints(service) == fingerprints(service_cluster(service, name="ray-bcdfg")) != {}


def test_other_kinds_have_none():
    assert fingerprints({"kind": "Pod", "spec": {}}) == {}
