"""`manage` stands down where KubeRay writes beside it, and for nobody else."""

import time

import pytest

from rayledger_reconciler.operator_conflicts import POLL_SECONDS
from tests.support import http
from tests.support.clusters import GROUP, await_ready, change
from tests.support.kuberay import KubeRay
from tests.support.manifests import SLEEPER, sleeping_cluster
from tests.support.serving import assert_replays
from tests.support.waiting import consistently, eventually


def write_as(kube, manager, text):
    patch, headers = {"metadata": {"annotations": {manager: text}}}, {"Content-Type": "application/merge-patch+json"}
    kube.request("PATCH", kube.path("raycluster", "ray"), patch, headers=headers, fieldManager=manager)


def assert_stood_down(kube, ledger):
    eventually(lambda: f"stood down in {kube.namespace}," in http.request(f"{ledger.url}/readyz").text)
    assert http.request(f"{ledger.url}/readyz").status == 503
    assert f'rayledger_stood_down{{namespace="{kube.namespace}"}} 1' in http.request(f"{ledger.url}/metrics").text
    assert "KubeRay wrote" in eventually(lambda: kube.events("ray", "SecondOperator"))[0]["message"]
    assert f"stood down in namespace {kube.namespace}" in ledger.log()
    [incident] = eventually(lambda: [each for each in ledger.json("incidents") if each["kind"] == "SecondOperator"])
    assert (incident["severity"], incident["state"]) == ("critical", "open")


@pytest.mark.full
def test_only_kuberays_new_writes_stop_it_and_only_in_their_namespace(kube, new_namespace, rayledger):
    other = new_namespace()
    for each in (kube, other):
        each.apply(sleeping_cluster())
        write_as(each, "kuberay-operator", "before the hand-over")
    ledger = rayledger("-n", other.namespace)
    for manager in ("kubectl-edit", "kueue", "argocd-controller", "python-requests"):
        write_as(kube, manager, "an ordinary edit")
    change(kube, f"{GROUP}/replicas", 1)
    await_ready(kube, 1)
    assert ledger.is_ready()

    write_as(kube, "kuberay-operator", "after the hand-over")
    assert_stood_down(kube, ledger)
    for each in (kube, other):
        change(each, f"{GROUP}/replicas", 2)
    await_ready(other, 2)
    consistently(lambda: len(kube.pods()) == 2, 3)
    assert_replays(ledger)

    assert ledger.stop() == 0
    ledger.start()
    await_ready(kube, 2)
    eventually(
        lambda: [each["state"] for each in ledger.json("incidents") if each["kind"] == "SecondOperator"] == ["resolved"]
    )


def test_a_kuberay_that_starts_later_is_noticed_by_its_lease(kube, rayledger):
    def start(name, namespace):
        container = {"name": "operator", "image": SLEEPER, "args": ["--watch-namespace", namespace]}
        spec = {"containers": [container], "schedulerName": "nobody"}
        kube.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
        held = {"holderIdentity": f"{name}_123", "renewTime": time.strftime("%FT%T.000000Z", time.gmtime())}
        metadata = {"name": "ray-operator-leader"}
        kube.apply({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": held})

    ledger = rayledger()
    kube.apply(sleeping_cluster())
    try:
        start("elsewhere", "another-namespace")
        consistently(ledger.is_ready, POLL_SECONDS + 1)
        start("here", f"another-namespace,{kube.namespace}")
        assert_stood_down(kube, ledger)
    finally:
        # Without its pod, it would stop other tests' operators from starting.
        kube.delete("lease", "ray-operator-leader")


@pytest.mark.full
def test_the_real_kuberay_is_noticed_when_it_starts_with_no_lease(kube, rayledger, supervise, tmp_path):
    kuberay, ledger = KubeRay(tmp_path, kube.namespace), rayledger()
    kube.apply(sleeping_cluster(workers=1))
    await_ready(kube, 1)
    pods = {pod["metadata"]["uid"] for pod in kube.pods()}

    supervise(kuberay)
    # At rest it writes nothing. It does stamp the head of a cluster that is to be recreated on edits.
    change(kube, "/spec/upgradeStrategy", {"type": "Recreate"})
    assert_stood_down(kube, ledger)
    assert {pod["metadata"]["uid"] for pod in kube.pods()} == pods
    change(kube, f"{GROUP}/replicas", 3)
    eventually(lambda: len(kube.pods(ready=True)) == 4)
    made = [pod for pod in kube.pods() if pod["metadata"]["uid"] not in pods]
    assert [pod["metadata"]["managedFields"][0]["manager"] for pod in made] == ["kuberay-operator"] * 2
