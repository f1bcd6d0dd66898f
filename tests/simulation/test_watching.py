"""Snapshots end, observations keep their order, and what cannot be watched is known not to be."""

import asyncio
import itertools

import pytest

from rayledger_proto.observations import KubeCluster, ObjectObserved, SnapshotBegan, SnapshotEnded
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError
from rayledger_watcher import same_cluster
from tests.simulation.manifests import ray_cluster
from tests.simulation.model.api_server import uid_of
from tests.simulation.model.jetstream import Connection
from tests.simulation.observing import (
    before_watches,
    gaps,
    head,
    recorded,
    refuse_watches,
    settled,
    slow_lists,
    view_of,
)
from tests.simulation.world import World

OPERATOR = "kuberay-operator"


def snapshots(world):
    return len(recorded(world, SnapshotBegan))


def service(name):
    return {"kind": "Service", "metadata": {"name": name, "labels": {"ray.io/identifier": name}}, "spec": {}}


def changes_of(world, obj):
    return [each.change for each in recorded(world, ObjectObserved) if each.ref.uid == uid_of(obj)]


def test_a_publish_that_fails_once_does_not_let_the_next_overtake_it(world, monkeypatch):
    real, failures = Connection.publish, [TimeoutError()]

    async def publish(self, subject, body, headers=None):
        if b'"modified"' in body and failures:
            raise failures.pop()
        await real(self, subject, body, headers)

    obj = world.api.create(service("brief"))
    world.run(10)
    monkeypatch.setattr(Connection, "publish", publish)
    world.api.edit(obj, spec={"type": "NodePort"})
    world.api.remove(obj)
    assert changes_of(world.run(5), obj)[-2:] == ["modified", "deleted"]
    assert not failures and view_of(world).objects.get(uid_of(obj)) is None


def test_a_late_page_does_not_undo_what_the_watch_has_reported(world, monkeypatch):
    edited, removed = world.api.create(service("edited")), world.api.create(service("removed"))
    slow_lists(monkeypatch, "Service", pages=5, seconds=2)
    world.run(40).service("watcher")._want_snapshot("daily")
    world.run(5).api.edit(edited, spec={"type": "NodePort"})
    world.api.remove(removed)
    view = view_of(world.run(20))
    assert view.complete and view.objects.get(uid_of(removed)) is None
    assert view.objects.get(uid_of(edited)).spec["type"] == "NodePort"


def test_versions_that_expire_quickly_do_not_repeat_the_snapshot(world, monkeypatch):
    async def step(kind, _namespace, _version):
        if kind == "Node" and next(calls) % 2:
            raise ApiError(410, "too old resource version")

    calls, before = itertools.count(), snapshots(settled(world))
    before_watches(monkeypatch, step)
    slow_lists(monkeypatch, "Event", pages=1, seconds=4)
    world.service("watcher")._want_snapshot("daily")
    assert (snapshots(world.run(120)), gaps(world)) == (before + 1, [])
    assert view_of(world).complete and next(calls) > 10


def test_a_change_that_an_expired_watch_missed_is_found_and_recorded_as_a_gap(world):
    settled(world).inject("expired watches", 0.2)
    world.api.remove(pod := head(world), force=True)
    assert view_of(world.run(10)).objects.get(uid_of(pod)) is None
    assert [(gap.cause, bool(gap.until)) for gap in gaps(world)] == [("watch-expired", True)]


@pytest.mark.parametrize(("pages", "seconds"), [(20, 1), (2, 40)])
@pytest.mark.parametrize("kind", ["Event", "RayCluster"])
def test_a_throttled_snapshot_ends_and_is_not_repeated(world, monkeypatch, kind, pages, seconds):
    calls, before = itertools.count(), snapshots(settled(world))
    slow_lists(monkeypatch, kind, pages=pages, seconds=seconds, failing=lambda: next(calls) % 3 == 1)
    world.service("watcher")._want_snapshot("daily")
    assert view_of(world.run(500)).complete and snapshots(world) == before + 1
    assert all(gap.until for gap in gaps(world))


def test_an_outage_does_not_fill_the_ledger_with_snapshots(world):
    before = snapshots(settled(world))
    world.inject("api outage", 300)
    assert snapshots(world.run(295)) == before
    assert snapshots(world.run(60)) <= before + 2


def test_a_refused_optional_watch_is_not_counted_and_is_tried_again(world, monkeypatch):
    refuse_watches(monkeypatch, world, 403, lambda kind, _: kind == "RayJob")
    settled(world).inject("refusal", 200)
    view, before = view_of(world.run(20)), snapshots(world)
    assert view.complete and not view.covers("RayJob", "ml") and "watch rayjobs" in view.unseen["RayJob"]
    assert snapshots(world.run(170)) == before and all(gap.until for gap in gaps(world))
    assert view_of(world.run(50)).covers("RayJob", "ml")


def test_coverage_is_by_kind_and_namespace(monkeypatch):
    with World.running(named=("ml", "other")) as world:
        refuse_watches(monkeypatch, world, 403, lambda *where: where == ("Job", "other"))
        world.inject("refusal", 100)
        view = view_of(world.run(10))
        assert view.covers("Job", "ml") and not view.covers("Job", "other") and view.covers("Pod", "other")
        assert "Job" in view.unseen_in("other") and "Job" not in view.unseen_in("ml")


@pytest.mark.parametrize("restart", [False, True])
def test_losing_one_namespace_leaves_the_other_recorded(restart):
    with World.running(named=("ml", "other")) as world:
        theirs = world.namespaces.other.create(service("theirs"))
        world.run(20).inject("no role in other", 100)
        if restart:
            world.crash("watcher", seconds=1)
        ours = world.run(20).api.create(service("ours"))
        view = view_of(world.run(40))
        assert view.complete and list(view.lost_namespaces) == ["other"] and view.objects.get(uid_of(ours))
        assert "deleted" not in changes_of(world, theirs) and recorded(world, SnapshotEnded)[-1].hides(
            "Service", "other"
        )
        assert world.service("watcher").waiting_for() is None and all(gap.until for gap in gaps(world))
        assert "other" in "".join(world.service("watcher").notes())
        view = view_of(world.run(80))
        assert not view.lost_namespaces and view.objects.get(uid_of(theirs))


def test_losing_every_namespace_is_a_gap(monkeypatch):
    with World.running(named=("ml",)) as world:
        refuse_watches(monkeypatch, world, 403, lambda kind, _: kind == "Pod")
        before = snapshots(settled(world))
        world.inject("refusal", 200)
        assert [gap.until for gap in gaps(world.run(30))] == [None]
        assert "may not watch pods" in world.service("watcher").waiting_for()
        assert snapshots(world.run(160)) == before + 1
        assert all(gap.until for gap in gaps(world.run(60))) and view_of(world).complete


@pytest.mark.parametrize(
    ("labels", "found"),
    [
        ({"name": OPERATOR, "instance": "ray", "managed-by": "Helm"}, True),
        ({"name": "kuberay", "component": OPERATOR}, True),
        ({"name": OPERATOR, "component": OPERATOR}, True),
        ({"name": "kuberay", "component": "kuberay-apiserver"}, False),
    ],
)
def test_kuberays_deployment_is_found_as_helm_and_kustomize_label_it(world, labels, found):
    metadata = {"name": OPERATOR, "labels": {f"app.kubernetes.io/{key}": value for key, value in labels.items()}}
    deployment = world.api.create({"kind": "Deployment", "metadata": metadata, "spec": {"replicas": 0}})
    assert view_of(world.run(10)).history.flagged("operator") == [uid_of(deployment)] * found


@pytest.mark.parametrize("cut", [True, False])
def test_the_watcher_ends_when_its_address_leads_to_another_cluster(world, monkeypatch, cut):
    clusters, errors = [KubeCluster(name="prod", uid="one")], []
    monkeypatch.setattr(same_cluster, "identify", lambda *_: asyncio.sleep(0, clusters[-1]))
    monkeypatch.setattr(world, "process_failed", lambda process, error: errors.append((process.name, error)))
    assert recorded(world.run(10), SnapshotBegan)[-1].cluster == clusters[0]
    world.inject("api outage", 12 * cut)
    clusters.append(KubeCluster(name="prod", uid="two"))
    stranger = world.run(5).api.create(ray_cluster(name="stranger"))
    world.run(35)
    ((name, error),) = errors
    assert name == "watcher" and isinstance(error, UserError) and "another cluster" in str(error)
    assert not cut or changes_of(world, stranger) == []
