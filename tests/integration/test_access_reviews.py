"""How RBAC's answers become what a caller may see. The API server is a stand-in; tests/cluster has the real one."""

import pytest

from rayledger_core.ray.kinds import WATCHED_KINDS
from rayledger_store.access.kube_authorizer import KubeAuthorizer
from rayledger_store.errors import HttpError

ML = frozenset({"ml"})


class Authorizer:
    def __init__(self, **resources_by_namespace):
        self.granted, self.reviews = resources_by_namespace, 0

    async def create(self, review):
        if review["kind"] == "TokenReview":
            return {"status": {"authenticated": True, "audiences": ["rayledger"], "user": {"username": "ann"}}}
        self.reviews += 1
        asked = review["spec"]["resourceAttributes"]
        granted = {*self.granted.get("everywhere", ()), *self.granted.get(asked["namespace"], ())}
        return {"status": {"allowed": bool({"*", asked.get("subresource") or asked["resource"]} & granted)}}


async def permissions(authorizer, watched=(), recorded=("ml", "bank")):
    async def namespaces():
        return set(recorded)

    return await KubeAuthorizer(authorizer, watched, namespaces).permissions("token")


async def test_an_administrator_costs_two_reviews():
    assert (await permissions(authorizer := Authorizer(everywhere=["*"]))).is_whole and authorizer.reviews == 2


async def test_each_kind_and_the_logs_have_their_own_namespaces():
    found = await permissions(Authorizer(ml=["rayservices", "log"], bank=["rayjobs", "pods"], everywhere=["nodes"]))
    assert found.kinds == {"RayService": ML, "RayJob": {"bank"}, "Pod": {"bank"}, "Node": None}
    assert (found.namespaces, found.logs) == ({"ml", "bank"}, ML)


async def test_rights_to_pods_and_logs_count_only_beside_a_right_to_ray_objects():
    found = await permissions(Authorizer(ml=["rayclusters"], everywhere=["pods", "log"]))
    assert (found.namespaces, found.logs, found.kinds) == (ML, ML, {"RayCluster": ML, "Pod": ML})
    with pytest.raises(HttpError, match="ann may not list rayclusters"):
        await permissions(Authorizer(everywhere=["pods", "log"]))


async def test_every_right_in_a_confined_installations_namespaces_is_no_right_to_nodes():
    found = await permissions(Authorizer(ml=["*"]), watched=["ml"], recorded=["ml"])
    assert (found.namespaces, found.logs, found.is_whole) == (None, None, False)
    assert found.limited_kinds == ["Node", "Namespace", "CustomResourceDefinition"]


async def test_the_number_of_reviews_is_bounded():
    recorded = ["ml", *(f"other-{number}" for number in range(99))]
    await permissions(tenant := Authorizer(ml=["*"]), recorded=recorded)
    assert tenant.reviews == 2 + len(WATCHED_KINDS) + 4 * 100 + 19
