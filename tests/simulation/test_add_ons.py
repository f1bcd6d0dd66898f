"""Clusters that lack the CRDs of add-ons, and installations that lack the rights to them."""

from collections import Counter

import pytest

from rayledger_core.ray.kinds import KINDS, VOLCANO_POD_GROUP
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.observations import ObjectObserved, SnapshotEnded
from rayledger_runtime.kube import ApiError
from tests.simulation.manifests import ray_cluster
from tests.simulation.model.namespaces import Namespaces
from tests.simulation.observing import before_watches, gaps, recorded, settled, view_of
from tests.simulation.world import World

ADD_ONS = [name for name, kind in KINDS.items() if kind.add_on]


def stalled(world, name):
    conditions = world.api.get("RayCluster", name)["status"]["conditions"]
    return next((each["reason"] for each in conditions if (each["type"], each["status"]) == ("Stalled", "True")), None)


@pytest.mark.parametrize("status", [403, 404])
def test_without_any_add_on_it_is_quiet_and_asks_twice_a_minute(monkeypatch, status):
    asked, admit = Counter(), Namespaces.admit
    monkeypatch.setattr(Namespaces, "admit", lambda *call: asked.update([call[2]]) or admit(*call))
    with World.running() as world:
        world.namespaces.refusals = dict.fromkeys(ADD_ONS, status)
        settled(world).run(120)
        asked.clear()
        events = len(world.nats.ledger)
        world.run(300)
        assert {asked[kind] for kind in ADD_ONS} == {10}
        assert len(world.nats.ledger) == events
        assert (gaps(world), recorded(world, IncidentChanged), stalled(world, "ray")) == ([], [], None)


def test_the_status_follows_what_is_lacking_until_nothing_is():
    with World.running() as world:
        world.namespaces.refusals = {"Route": 403}
        routed = ray_cluster(name="routed")
        routed["spec"]["headGroupSpec"]["enableIngress"] = True
        routed["metadata"]["annotations"] = {"rayledger.io/ingress-kind": "Route"}
        world.api.create(routed)
        settled(world)
        assert (stalled(world, "routed"), stalled(world, "ray")) == ("MissingRight", None)
        world.namespaces.refusals = {"Route": 404}
        assert stalled(world.run(45), "routed") == "MissingCRD"
        world.namespaces.refusals = {}
        assert stalled(world.run(45), "routed") is None
        [route] = world.api.all("Route")

        world.api.edit(route, metadata={"labels": {"ray.io/cluster": None}})
        [relabelled] = world.run(20).api.all("Route")
        assert relabelled["metadata"]["labels"] == route["metadata"]["labels"]
        assert view_of(world).objects.get(route["metadata"]["uid"])
        assert (gaps(world), len(world.api.all("Pod"))) == ([], 2)


def test_other_peoples_pod_groups_are_not_recorded_or_remembered(monkeypatch):
    """A watcher that kept their versions would find one changed when its watch expires, and record a gap."""
    expired = []

    async def expire(kind, _namespace, _version):
        if kind == VOLCANO_POD_GROUP and world.remaining("expiry") and not expired:
            expired.append(world.api.create(KINDS[kind].type_meta | {"metadata": {"name": "another"}}))
            raise ApiError(410, "too old resource version")

    before_watches(monkeypatch, expire)
    with World.running() as world:
        world.api.create(KINDS[VOLCANO_POD_GROUP].type_meta | {"metadata": {"name": "spark"}})
        snapshots = len(recorded(settled(world), SnapshotEnded))
        world.inject("expiry", 20)
        world.run(40)
        assert expired and (gaps(world), len(recorded(world, SnapshotEnded))) == ([], snapshots)
        assert VOLCANO_POD_GROUP not in {each.ref.kind for each in recorded(world, ObjectObserved)}
