"""What `doctor` says of the CRDs and rights that only some manifests need."""

import orjson
import pytest

from rayledger.doctor.add_ons import check_add_ons
from rayledger_core.ray.kinds import KUEUE_WORKLOAD, VOLCANO_POD_GROUP, WATCHED_KINDS
from rayledger_core.state import View
from rayledger_core.state.objects import read
from rayledger_proto.base import Position
from rayledger_proto.observations import SnapshotEnded
from rayledger_runtime.kube import Reply
from rayledger_runtime.settings import Settings
from tests.simulation.manifests import cluster_spec
from tests.support.ledger import observed, ref

TLS = {"tlsOptions": {"enabled": True}}


class StandInKube:
    def __init__(self, served=(), denied=()):
        self._served, self._denied = served, denied

    async def request(self, _method, _path):
        return Reply(200, orjson.dumps({"resources": [{"kind": kind} for kind in self._served]}))

    async def allowed(self, verb, kind, *_):
        return (verb, kind) not in self._denied


async def findings(refusals, spec=None, labels=None, kube=None, **settings):
    view, unseen = View(), {kind: f"HTTP {status}" for kind, status in refusals.items()}
    counts = dict.fromkeys(WATCHED_KINDS.keys() - refusals.keys(), 0)
    view.set_coverage(SnapshotEnded(snapshot="", counts=counts, unseen=unseen, refusals=refusals))
    cluster = observed(ref("RayCluster", "ray"), metadata={"labels": labels or {}}, spec=cluster_spec(**spec or {}))
    view.objects.put(read(cluster, Position(0, 0)))
    found = await check_add_ons(kube or StandInKube(), view, Settings(**{"mode": "manage"} | settings))
    return [(each.level, each.message, each.remedy) for each in found]


async def test_what_no_object_needs_is_only_listed():
    assert await findings({}) == []
    listed = "not available, and needed by no object: RayCronJob (no CRD), mutual TLS (no right)"
    assert await findings({"RayCronJob": 404, "Issuer": 403}) == [("ok", listed, "")]


@pytest.mark.parametrize(("mode", "level"), [("manage", "problem"), ("observe", "warning")])
async def test_what_an_object_needs_is_a_problem_for_the_operator(mode, level):
    message = "mutual TLS is needed by ml/raycluster/ray, but HTTP 404"
    assert await findings({"Certificate": 404}, TLS, mode=mode) == [(level, message, "install cert-manager")]


async def test_the_rights_to_write_are_checked_too():
    assert await findings({}, TLS) == [("ok", "mutual TLS is available", "")]
    [(level, message, _)] = await findings({}, TLS, kube=StandInKube(denied=[("update", "Issuer")]))
    assert (level, message) == ("problem", "this account may not update issuers.cert-manager.io in namespace ml")


async def test_a_pod_group_is_needed_only_under_its_scheduler():
    assert [each[0] for each in await findings({VOLCANO_POD_GROUP: 404})] == ["ok"]
    [(level, _, remedy)] = await findings({VOLCANO_POD_GROUP: 404}, batch_scheduler="volcano")
    assert (level, remedy) == ("problem", "install Volcano")


async def test_kueue_works_without_the_right_to_its_workloads():
    [(level, _, remedy)] = await findings({KUEUE_WORKLOAD: 403}, labels={"kueue.x-k8s.io/queue-name": "gpus"})
    assert (level, remedy) == ("warning", "let this account list and watch workloads.kueue.x-k8s.io")


async def test_cron_jobs_that_cannot_be_seen_are_missed_if_their_crd_is_there():
    assert [each[0] for each in await findings({"RayCronJob": 403})] == ["ok"]
    [(level, message, _)] = await findings({"RayCronJob": 403}, kube=StandInKube(served=["RayCronJob"]))
    assert (level, message) == ("warning", "the cluster may have RayCronJobs, but HTTP 403, so none is run")
