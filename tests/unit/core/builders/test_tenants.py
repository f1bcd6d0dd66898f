"""What the author of a manifest cannot make rayledger do outside their namespace."""

import pytest

from rayledger_core.builders.services import service_head_service
from rayledger_core.ray.validation import validate
from rayledger_core.state.cache import Cache
from rayledger_core.state.objects import read
from rayledger_proto.base import Position
from tests.support.building import GROUP, HEAD, POLICY, build_all, edited, plain_cluster, plain_service
from tests.support.ledger import observed, ref

ELSEWHERE = {"namespace": "payroll", "ownerReferences": [{"uid": "uid-of-payroll", "controller": True}]}
AS_OPERATOR = {"app.kubernetes.io/component": "kuberay-operator", "app.kubernetes.io/name": "kuberay-operator"}


def cached(kind, name, namespace, parent=None, labels=None):
    about = ref(kind, name, f"{namespace}-{name}", namespace)
    owners = [parent.ref.model_dump(exclude={"namespace"})] if parent else []
    metadata = {"labels": labels or {}, "ownerReferences": owners}
    return read(observed(about, parent=parent and parent.ref, metadata=metadata), Position(1, 1))


def cache_of(*objects):
    cache = Cache()
    for obj in objects:
        cache.put(obj)
    return cache


def service_with(custom):
    service = plain_service({f"{HEAD}/headService": custom})
    return edited(service, {"spec/serveService": custom})


def test_everything_is_built_in_the_owners_namespace_and_owned_there():
    service = service_with({"metadata": ELSEWHERE})
    config = service["spec"]["rayClusterConfig"]
    changes = {
        f"{HEAD}/template/metadata": ELSEWHERE,
        f"{GROUP}/template/metadata": ELSEWHERE,
        f"{HEAD}/enableIngress": True,
        f"{HEAD}/template/spec/serviceAccountName": "payroll",
        "spec/enableInTreeAutoscaling": True,
        "spec/gcsFaultToleranceOptions/redisAddress": "redis:6379",
    }
    edited({"spec": config}, changes)
    built = build_all(service)
    kinds = {"RayCluster", "Pod", "Service", "Ingress", "Secret", "Role", "RoleBinding", "Job"}
    assert {each["kind"] for each in built} == kinds
    assert {each["metadata"]["namespace"] for each in built} == {"ml"}
    assert {owner["uid"] for each in built for owner in each["metadata"]["ownerReferences"]} == {"uid-1"}
    assert {subject["namespace"] for each in built for subject in each.get("subjects", ())} == {"ml"}


@pytest.mark.parametrize(
    ("spec", "field"),
    [({"type": "ExternalName", "externalName": "db.payroll"}, "type"), ({"externalIPs": ["192.0.2.7"]}, "externalIPs")],
)
def test_a_service_that_would_redirect_traffic_is_refused(spec, field):
    def blocked(obj):
        return {problem.field for problem in validate(obj) if problem.blocks}

    head = f"headGroupSpec.headService.spec.{field}"
    assert blocked(plain_cluster({f"{HEAD}/headService/spec": spec})) == {f"spec.{head}"}
    assert blocked(service_with({"spec": spec})) == {f"spec.rayClusterConfig.{head}", f"spec.serveService.spec.{field}"}


def test_redirecting_fields_are_dropped_from_a_cluster_that_was_edited_after_validation():
    cluster = plain_cluster({f"{HEAD}/headService/spec": {"externalIPs": ["192.0.2.7"], "externalName": "db.payroll"}})
    spec = service_head_service(plain_service(), cluster, POLICY)["spec"]
    assert not {"externalIPs", "externalName"} & set(spec)


def test_an_owner_in_another_namespace_owns_nothing():
    service = cached("RayService", "chat", "payroll")
    cluster = cached("RayCluster", "chat-a", "payroll", service)
    head = cached("Pod", "head", "payroll", cluster, {"ray.io/node-type": "head"})
    by_labels = {"ray.io/originated-from-cr-name": "chat", "ray.io/originated-from-crd": "RayService"}
    intruders = [
        cached("Pod", "by-uid", "ml", cluster, {"ray.io/node-type": "head"}),
        cached("Pod", "by-label", "ml", None, {"ray.io/node-type": "head", "ray.io/cluster": "chat-a"}),
        cached("RayCluster", "a-by-uid", "ml", service),
        cached("RayCluster", "a-by-label", "ml", None, by_labels),
        cached("Event", "about", "ml", cluster),
    ]
    cache = cache_of(service, cluster, head, *intruders)
    assert [cache.parent(each) for each in intruders] == [None] * len(intruders)
    assert cache.children(service, "RayCluster") == [cluster]
    assert (cache.head(cluster), cache.children(cluster, "Event")) == (head, [])
    assert cache.orphaned_pods("payroll", cluster.name) == [head]


def test_a_node_has_its_events_and_no_pods():
    node = cached("Node", "node-1", "")
    event, pod = cached("Event", "about", "default", node), cached("Pod", "head", "ml", node)
    cache = cache_of(node, event, pod)
    assert (cache.parent(event), cache.children(node, "Event"), cache.parent(pod)) == (node, [event], None)


@pytest.mark.parametrize(
    "marks",
    [
        {"ray.io/node-type": "head"},
        {"ray.io/node-type": "redis-cleanup"},
        {"ray.io/originated-from-crd": "RayJob"},
        # KubeRay's submitter has only the labels that Kubernetes gives a Job's pod.
        {"job-name": "train"},
    ],
)
def test_no_template_makes_a_pod_pass_for_kuberays_operator(marks):
    assert cached("Pod", "operator", "ray-system", labels=AS_OPERATOR).is_operator
    assert not cached("Pod", "impostor", "ml", labels=AS_OPERATOR | marks).is_operator
