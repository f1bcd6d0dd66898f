"""What counts as a conflict with KubeRay."""

from datetime import timedelta

import pytest

from rayledger_core.kube.timestamps import format_time
from rayledger_core.state import View
from rayledger_proto.base import Position
from rayledger_proto.envelope import Stored, decode, wrap
from rayledger_reconciler.operator_conflicts import OperatorConflicts
from rayledger_runtime.settings import Settings
from rayledger_watcher.transform import Transformer
from tests.support.ledger import START
from tests.support.manifests import ray_cluster

KUBERAY = "kuberay-operator"


def at(seconds):
    return format_time(START + timedelta(seconds=seconds))


class Scene:
    """rayledger takes over at second 0 by its own clock. KubeRay had last written the cluster at `last`."""

    def __init__(self, last=-1):
        self.view, self.conflicts, self.transformer = (
            View(),
            OperatorConflicts(),
            Transformer(Settings(), b"key", 1 << 20),
        )
        assert self.see(ray_cluster(), {KUBERAY: last}, change="listed") is None
        self.conflicts.took_over(START)

    def see(self, obj, writes, *, change="modified", created=-3600, namespace="ml", subresource=""):
        position = Position(1, self.view.position.sequence + 1)
        obj["metadata"] |= {
            "namespace": namespace,
            "uid": f"{namespace}/{obj['metadata']['name']}",
            "resourceVersion": str(position.sequence),
            "creationTimestamp": at(created),
            "managedFields": [
                {"manager": who, "time": at(when), "subresource": subresource} for who, when in writes.items()
            ],
        }
        [observed] = self.transformer.observe(change, obj)
        event = decode(wrap(observed, id="1", source="/test", time=START).encode(), START)
        self.view.apply(Stored(position, event))
        return self.conflicts.check(self.view, event.data)


def pod():
    owner = {"uid": "ml/ray", "controller": True}
    return {"kind": "Pod", "metadata": {"name": "worker", "ownerReferences": [owner]}, "spec": {}}


@pytest.mark.parametrize("change", ["modified", "listed"])
def test_a_status_write_is_a_conflict_also_when_only_a_snapshot_shows_it(change):
    conflict = Scene().see(ray_cluster(), {KUBERAY: 5, "rayledger": 6}, change=change, subresource="status")
    assert (str(conflict.written), conflict.at) == ("raycluster/ray", START + timedelta(seconds=5))


def test_a_new_pod_is_put_down_to_its_cluster():
    conflict = Scene().see(pod(), {KUBERAY: 5}, change="added", created=5)
    assert (str(conflict.owner), str(conflict.written)) == ("raycluster/ray", "pod/worker")


def test_an_event_is_a_conflict_since_a_deletion_leaves_no_other():
    event = {"kind": "Event", "metadata": {"name": "e"}, "involvedObject": {"uid": "ml/ray"}, "reason": "DeletedPod"}
    assert str(Scene().see(event, {KUBERAY: 5}, change="added", created=5).owner) == "raycluster/ray"


@pytest.mark.parametrize("manager", ["python-requests", "kubectl-edit", "kueue", "manager", "argocd-controller"])
@pytest.mark.parametrize("last", [-1, 300])
def test_others_may_write_beside_kuberays_old_entry_whatever_the_servers_clock(manager, last):
    assert Scene(last).see(ray_cluster(), {KUBERAY: last, manager: last + 10}) is None


def test_a_restored_object_is_no_conflict():
    assert Scene().see(pod(), {KUBERAY: 50, "velero": 100}, change="added", created=100) is None


def test_an_old_object_that_comes_into_view_is_no_conflict():
    assert Scene().see(ray_cluster("old"), {KUBERAY: -600}, change="added", namespace="other") is None


def test_each_namespace_is_reported_once():
    scene = Scene()
    signs = [scene.see(ray_cluster(), {KUBERAY: 5 + n}, namespace=name) for n, name in enumerate(["ml", "ml", "b"])]
    assert [bool(sign) for sign in signs] == [True, False, True]
    assert list(scene.conflicts.found) == ["ml", "b"]
