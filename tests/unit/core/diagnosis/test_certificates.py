"""Waits for certificates, and their expiry, in a made-up cluster. cert-manager's words are made up too."""

import pytest

from rayledger_core.ray.kinds import WATCHED_KINDS
from rayledger_proto.observations import SnapshotBegan, SnapshotEnded
from tests.support.building import edited
from tests.support.manifests import ray_cluster
from tests.support.scenes import HEAD_IP, WORKER_IP, World
from tests.support.serve_scenes import health
from tests.support.tls import TLS, chain, issued, says, with_init

DAY = 86400
HEAD_CERT, WORKER_CERT = "ray-head-cert-ray", "ray-worker-cert-ray"
both_modes = pytest.mark.parametrize("mode", ["manage", "observe"])


def asking(mode, refusal=None):
    world, refused = World(mode=mode), dict.fromkeys(("Certificate", "Issuer"), refusal) if refusal else {}
    world.publish(SnapshotBegan(snapshot="all", reason="test"))
    counts, unseen = dict.fromkeys(WATCHED_KINDS.keys() - refused.keys(), 0), dict.fromkeys(refused, f"HTTP {refusal}")
    world.publish(SnapshotEnded(snapshot="all", counts=counts, unseen=unseen, refusals=refused))
    world.add("RayCluster", "ray", spec=edited(ray_cluster(workers=1), TLS)["spec"], status={"observedGeneration": 1})
    world.add("Service", "ray-head-svc", "ray", spec={"selector": {"ray.io/cluster": "ray"}})
    return world


def add_chain(world, *, answered=True):
    for each in chain(world.objects["ray"], world.now, [HEAD_IP], [WORKER_IP]):
        status = each["status"] if answered else {}
        world.add(each["kind"], each["metadata"]["name"], "ray", spec=each["spec"], status=status)


def start(world, *roles, waiting=False):
    for role in roles:
        world.pod("ray", role)
        world.change(f"ray-{role}", lambda pod: edited(pod, with_init(world.stamp if waiting else None)))
    if "head" in roles and not waiting:
        world.probe("ray", extra={"serve": None})


def running(mode):
    world = asking(mode)
    add_chain(world)
    start(world, "head", "worker")
    return world


def only_incident(world, kind="CertificateNotIssued"):
    assert [each.kind for each in world.open] == [kind]
    return world.open[0]


@both_modes
def test_starting_cert_manager(mode):
    world = asking(mode)
    add_chain(world, answered=False)
    world.wait(60)
    assert not world.incidents
    assert any("cert-manager has not answered for issuer/" in fact.text for fact in health(world, "ray").facts)
    world.wait(900)
    incident = only_incident(world)
    assert "issuer/ray-selfsigned-issuer-ray" in incident.summary and "controller runs" in incident.remedy

    add_chain(world)
    start(world, "head", "worker")
    world.wait(120)
    assert not world.open and len(world.incidents) == 1


@both_modes
def test_cert_manager_is_not_installed(mode):
    world = asking(mode, refusal=404)
    world.wait(100)
    incident = only_incident(world)
    assert "cert-manager is not installed" in incident.summary
    assert ("restart KubeRay" in incident.remedy) == (mode == "observe")


def test_what_observe_may_not_read_is_not_called_missing():
    world = asking("observe", refusal=403)
    world.wait(30)
    start(world, "head", "worker")
    world.wait(100 * DAY)
    assert not world.incidents


@both_modes
def test_a_failure_is_quoted_from_the_first_link_that_fails(mode):
    world = asking(mode)
    add_chain(world)
    for name, message in (("ray-ca-certificate-ray", "no policy approves it"), (HEAD_CERT, "the issuer is not ready")):
        status = {"conditions": [says("Ready", False, "DoesNotExist"), says("Issuing", False, "Denied", message)]}
        world.change(name, lambda obj, status=status: obj.update(status=status))
    world.wait(25)
    assert "certificate/ray-ca-certificate-ray: Denied: no policy approves it" in only_incident(world).summary


@both_modes
@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"metadata/generation": 2}, f"cert-manager has not answered for certificate/{WORKER_CERT}"),
        ({"spec/ipAddresses": []}, f"the operator has not added {WORKER_IP}"),
        ({}, "but ray-worker does not have it yet"),
    ],
)
def test_a_pod_that_waits_is_told_which_step_is_missing(mode, changes, said):
    world = asking(mode)
    add_chain(world)
    start(world, "head")
    world.change(WORKER_CERT, lambda obj: edited(obj, changes))
    start(world, "worker", waiting=True)
    world.wait(80)
    assert not world.incidents
    world.wait(900)
    assert said in only_incident(world).summary


@both_modes
def test_an_issuance_under_running_pods_is_no_wait(mode):
    world = running(mode)
    world.change(WORKER_CERT, lambda obj: None, spec=True)
    world.wait(DAY)
    assert not world.incidents


def renew(world):
    for name in (HEAD_CERT, WORKER_CERT):
        world.change(name, lambda obj: obj.update(status=issued(world.now)))


@both_modes
def test_replacing_the_pods_whose_certificate_is_about_to_expire(mode):
    world = running(mode)
    world.wait(75 * DAY)
    renew(world)
    world.wait(DAY - 60)
    assert not world.incidents
    world.wait(120)
    incident = only_incident(world, "CertificateExpiring")
    assert "ray-head, ray-worker can expire" in incident.summary and incident.remedy.startswith("Delete these pods")

    for role in ("head", "worker"):
        world.delete(f"ray-{role}")
    start(world, "head", "worker")
    world.wait(DAY)
    assert not world.open


def test_a_certificate_that_is_not_renewed_is_named_first():
    world = running("manage")
    world.wait(91 * DAY)
    incident = only_incident(world, "CertificateExpiring")
    assert "may have expired" in incident.summary and incident.remedy.startswith("See why cert-manager has not renewed")


@both_modes
def test_turning_it_off_under_running_pods_asks_for_the_head_first(mode):
    world = running(mode)
    world.wait(600)
    world.change("ray", lambda obj: edited(obj, {"spec/tlsOptions": {}, "status/observedGeneration": 2}), spec=True)
    world.wait(600)
    incident = only_incident(world, "SpecNotApplied")
    assert incident.summary == "TLS is off in the spec, but not in the head that runs."
    assert incident.remedy.startswith("Delete the head")
