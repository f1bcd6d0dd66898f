"""NetworkPolicies on a real API server. The network enforces none, so a stand-in says what they allow."""

import json

import pytest

from tests.support.clusters import await_ready
from tests.support.kube import condition, name_of
from tests.support.manifests import sleeping_cluster
from tests.support.network import DNS_RULE, PROBER, PROBER_PEERS, Endpoint, connects
from tests.support.serving import assert_replays
from tests.support.waiting import consistently, eventually

AWKWARD_RULE = {"from": [{"podSelector": {"matchLabels": {}}}], "ports": [{"port": 9000, "endPort": 9100}, {}]}


def isolated(name="ray", workers=1):
    cluster = sleeping_cluster(name, workers=workers)
    cluster["spec"]["networkPolicy"] = {"worker": {"egressRules": [DNS_RULE], "ingressRules": [AWKWARD_RULE]}}
    return cluster


def specs(kube):
    return {name_of(each): each["spec"] for each in kube.list("networkpolicy")}


@pytest.mark.full
def test_policies_come_before_pods_and_edits_are_undone(kube, rayledger):
    ledger = rayledger("--prober-peers", json.dumps(PROBER_PEERS))
    foreign = {"metadata": {"name": "ray-head"}, "spec": {"podSelector": {"matchLabels": {"app": "other"}}}}
    kube.apply({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", **foreign}, isolated())
    [collision] = eventually(lambda: kube.events("ray", "NetworkPolicyNameCollision"))
    assert "networkpolicy/ray-head exists and belongs to someone else" in collision["message"]
    eventually(lambda: "delete or rename it" in condition(kube.get("raycluster", "ray"), "Reconciling")["message"])
    assert not kube.pods()
    assert specs(kube)["ray-head"]["podSelector"] == foreign["spec"]["podSelector"]

    kube.delete("networkpolicy", "ray-head")
    await_ready(kube, 1)
    head, worker = map(Endpoint.of, kube.pods())
    policies, wanted = kube.list("networkpolicy"), specs(kube)
    assert connects(policies, worker, head, 6379) and connects(policies, PROBER, head, 8265)
    assert not connects(policies, Endpoint("tenant", PROBER.labels), head, 8265)
    assert not kube.events("ray", "UpdatedNetworkPolicy"), "what is built must be what the API server stores"

    widened = [{"op": "remove", "path": "/spec/ingress/1/ports"}]
    narrowed = [{"op": "add", "path": "/spec/ingress/0/ports", "value": [{"port": 1}]}]
    hidden = [{"op": "remove", "path": "/metadata/labels"}, {"op": "add", "path": "/spec/egress/-", "value": {}}]
    for edit in (widened, narrowed, hidden):
        assert kube.patch("networkpolicy", "ray-head", edit)["spec"] != wanted["ray-head"]
        eventually(lambda: specs(kube) == wanted)
    kube.delete("networkpolicy", "ray-workers-small")
    eventually(lambda: specs(kube) == wanted)

    kube.patch("raycluster", "ray", {"spec": {"workerGroupSpecs": []}})
    eventually(lambda: specs(kube).keys() == {"ray-head"})
    assert len(kube.list("pod")) == 1
    kube.patch("raycluster", "ray", {"spec": {"networkPolicy": None}})
    eventually(lambda: not specs(kube))
    consistently(lambda: len(kube.pods(ready=True)) == 1, 2)
    assert_replays(ledger)
