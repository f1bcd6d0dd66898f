"""Objects that need a CRD or a right that is missing, on a real API server. No controller of an add-on runs."""

import pytest

from rayledger_core.ray.kinds import KINDS
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import IncidentChanged
from tests.cluster.test_observe_rights import doctor, recorded
from tests.support.accounts import account, kubeconfig
from tests.support.add_on_crds import install_crds, remove_crds
from tests.support.building import HEAD, edited
from tests.support.chart import of_kind, render
from tests.support.kube import condition, name_of
from tests.support.kuberay import KubeRay
from tests.support.manifests import sleeping_cluster
from tests.support.serving import assert_replays
from tests.support.waiting import eventually

ADD_ONS = {kind.plural for kind in KINDS.values() if kind.add_on}
CHOICE = "rayledger.io/ingress-kind"


def charts_rules(namespace, *, without=()):
    """All that the chart grants in a namespace that it manages, and the pod proxy, which it does not need."""
    roles = of_kind(render(mode="manage", namespaces=[namespace]), "Role")
    rules = [rule for role in roles if role["metadata"].get("namespace") == namespace for rule in role["rules"]]
    rules.append({"apiGroups": [""], "resources": ["pods/proxy"], "verbs": ["get", "update"]})
    rules.append({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "update"]})
    kept = [rule | {"resources": [each for each in rule["resources"] if each not in without]} for rule in rules]
    return [rule for rule in kept if rule["resources"]]


def stalled(kube, name):
    found = condition(kube.get("raycluster", name), "Stalled")
    return found["message"] if found.get("status") == "True" else ""


def pods_of(kube, name):
    return kube.pods(f"ray.io/cluster={name}")


def exposed(name, **annotations):
    return edited(sleeping_cluster(name), {f"{HEAD}/enableIngress": True, "metadata/annotations": annotations})


@pytest.mark.full
def test_with_the_rights_of_an_older_release_only_what_needs_more_waits_for_it(kube, rayledger, tmp_path):
    install_crds("cert-manager", "kuberay")
    account(kube, "older", *charts_rules(kube.namespace, without=ADD_ONS))
    env, flags = {"KUBECONFIG": str(kubeconfig(kube, "older", tmp_path))}, ("-n", kube.namespace, "--mode", "manage")
    env["RAYLEDGER_KUBERAY_NAMESPACE"] = kube.namespace
    ledger = rayledger(env=env)
    kube.apply(exposed("plain"))
    eventually(lambda: kube.get("raycluster", "plain")["status"]["state"] == "ready", 90)
    assert [name_of(each) for each in kube.list("ingress")] == ["plain-head-ingress"]
    problems, others = doctor(env, *flags)
    assert [each for each in problems if each["check"] == "add-ons"] == []
    assert any("needed by no object: mutual TLS (no right)" in each for each in others)
    assert any("may have RayCronJobs, but this account may not list" in each for each in others)

    needs = {
        "certificates": {"tlsOptions": {"enabled": True}},
        "networkpolicies": {"networkPolicy": {"mode": "DenyAllEgress"}},
        "persistentvolumeclaims": {"gcsFaultToleranceOptions": {"backend": "rocksdb"}},
    }
    for name, fields in needs.items():
        kube.apply(edited(sleeping_cluster(name), {f"spec/{key}": value for key, value in fields.items()}))
    for name in needs:
        eventually(lambda name=name: "this account may not list" in stalled(kube, name))
        assert pods_of(kube, name) == []
    named = [each["objects"] for each in doctor(env, *flags)[0] if each["check"] == "add-ons"]
    assert named == [[f"{kube.namespace}/raycluster/{name}"] for name in needs]
    [head] = pods_of(kube, "plain")

    account(kube, "older", *charts_rules(kube.namespace))
    eventually(lambda: not any(stalled(kube, name) for name in needs), 90)
    eventually(lambda: pods_of(kube, "networkpolicies") and pods_of(kube, "persistentvolumeclaims"))
    eventually(lambda: len(kube.list("certificate")) == 3)
    assert [each for each in doctor(env, *flags)[0] if each["check"] == "add-ons"] == []
    assert [each["metadata"]["uid"] for each in pods_of(kube, "plain")] == [head["metadata"]["uid"]]
    assert recorded(ledger, Gap) == []
    assert "plain" not in {each.incident.owner.name for each in recorded(ledger, IncidentChanged)}
    assert_replays(ledger)


@pytest.fixture
def become_openshift():
    yield lambda: install_crds("openshift")
    remove_crds("openshift")


@pytest.mark.exclusive
@pytest.mark.full
def test_routes_are_made_once_they_are_served_and_an_ingress_stays(
    become_openshift, kube, new_namespace, rayledger, supervise, tmp_path
):
    ledger = rayledger()
    kube.apply(exposed("before"), exposed("waiting", **{CHOICE: "Route"}))
    eventually(lambda: "the cluster does not serve routes.route.openshift.io" in stalled(kube, "waiting"))
    ingress = eventually(lambda: kube.get("ingress", "before-head-ingress"))

    become_openshift()
    theirs = new_namespace()
    kuberay = supervise(KubeRay(tmp_path, theirs.namespace))
    theirs.apply(exposed("ray", team="ml"))
    eventually(lambda: kube.list("route") and not stalled(kube, "waiting"), 60)
    eventually(lambda: kube.get("raycluster", "before")["metadata"]["annotations"][CHOICE] == "Ingress")
    kube.apply(exposed("ray", team="ml"))
    ours, kuberays = (eventually(lambda each=each: each.get("route", "ray-head-route")) for each in (kube, theirs))
    assert ours["spec"] == kuberays["spec"]
    assert all(ours["metadata"][field] == kuberays["metadata"][field] for field in ("labels", "annotations"))
    assert [name_of(each) for each in kube.list("route")] == ["ray-head-route", "waiting-head-route"]
    assert kube.list("ingress")[0]["metadata"]["uid"] == ingress["metadata"]["uid"] and len(kube.list("ingress")) == 1
    assert recorded(ledger, Gap) == []

    kuberay.kill()
    edit = theirs.patch(
        "route", "ray-head-route", {"spec": {"host": "ray.example.com", "tls": {"termination": "edge"}}}
    )
    successor = rayledger(namespace=theirs.namespace)
    eventually(lambda: theirs.get("raycluster", "ray")["metadata"]["annotations"][CHOICE] == "Route", 60)
    assert (theirs.list("route"), theirs.list("ingress")) == ([edit], [])
    eventually(lambda: "ray.example.com" in successor.cli("show", "route/ray-head-route"), 20)
