"""Mutual TLS on a real API server and kubelet. cert-manager is a stand-in, which issues real certificates."""

import base64
import json
import shlex
from datetime import timedelta

import pytest
import zstandard

from rayledger_core.kube.timestamps import parse_time
from tests.support.jobs import job_status, ray_job, submitter_pods
from tests.support.kube import condition, name_of
from tests.support.kuberay import KubeRay
from tests.support.manifests import ray_cluster, sleeping_cluster
from tests.support.network import DNS_RULE
from tests.support.serving import assert_replays
from tests.support.waiting import consistently, eventually

pytestmark = pytest.mark.full

HEAD, WORKER = "ray.io/node-type=head", "ray.io/node-type=worker"
WAIT = "wait-for-tls-ip-san"
TASK = """
import ray
ray.init()
where = ray.remote(num_cpus=0, resources={"far": 1})(ray.util.get_node_ip_address)
print("ran on", ray.get(where.remote(), timeout=400))
"""
CLIENT = """
import grpc
gcs = "127.0.0.1:6379"
def read(name):
    return open("/etc/ray/tls/" + name, "rb").read()
channels = {
    "with": grpc.ssl_channel_credentials(read("ca.crt"), read("tls.key"), read("tls.crt")),
    "without": grpc.ssl_channel_credentials(read("ca.crt")),
    "plain": None,
}
for name, credentials in channels.items():
    channel = grpc.secure_channel(gcs, credentials) if credentials else grpc.insecure_channel(gcs)
    try:
        channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=20)
        print(name, "OK")
    except grpc.RpcError as error:
        print(name, error.code().name)
"""


def with_tls(cluster):
    cluster["spec"]["tlsOptions"] = {"enabled": True}
    return cluster


def tls_secrets(kube):
    return [each for each in kube.list("secret") if each["type"] == "kubernetes.io/tls"]


def are_owned(secrets):
    return len(secrets) == 3 and all(each["metadata"].get("ownerReferences") for each in secrets)


def test_pods_wait_for_their_certificates_and_no_key_is_left_behind(kube, rayledger, issuer):
    ledger = rayledger()
    kube.apply(with_tls(sleeping_cluster(workers=1)))
    eventually(lambda: "has not answered" in condition(kube.get("raycluster", "ray"), "Reconciling").get("message", ""))
    assert not kube.pods()
    assert "cert-manager has not answered" in ledger.cli("why", "raycluster/ray", exit_code=None)

    issuer()
    eventually(lambda: len(kube.pods(ready=True)) == 2)
    for role in ("head", "worker"):
        [pod] = kube.pods(f"ray.io/node-type={role}")
        listed = kube.get("certificate", f"ray-{role}-cert-ray")["spec"]["ipAddresses"]
        assert set(listed) == {"127.0.0.1", pod["status"]["podIP"]}
    eventually(lambda: are_owned(tls_secrets(kube)))
    kube.delete("secret", "ray-worker-secret-ray")
    eventually(lambda: are_owned(tls_secrets(kube)))

    kube.delete("raycluster", "ray")
    eventually(lambda: not tls_secrets(kube), 90)


def test_turning_tls_on_and_off_waits_for_a_new_head(kube, rayledger, issuer):
    issuer()
    rayledger()
    kube.apply(sleeping_cluster(workers=1))
    eventually(lambda: len(kube.pods(ready=True)) == 2)
    for enabled in (True, False):
        before = {name_of(pod) for pod in kube.pods()}
        kube.patch("raycluster", "ray", {"spec": {"tlsOptions": {"enabled": enabled}}})
        eventually(lambda: condition(kube.get("raycluster", "ray"), "Stalled").get("reason") == "TLSNotApplied")
        eventually(lambda: are_owned(tls_secrets(kube)))
        assert {name_of(pod) for pod in kube.pods()} == before

        kube.delete("pod", name_of(kube.pods(HEAD)[0]))
        eventually(lambda before=before: len({name_of(pod) for pod in kube.pods(ready=True)} - before) == 2)
        assert [WAIT in json.dumps(pod["spec"]) for pod in kube.pods()] == [enabled] * 2
    eventually(lambda: not (kube.list("certificate") or kube.list("issuer") or tls_secrets(kube)), 90)


def test_a_hand_over_in_either_direction_changes_nothing(kube, rayledger, issuer, supervise, tmp_path):
    def state():
        objects = (each for kind in ("certificate", "issuer", "networkpolicy") for each in kube.list(kind))
        pods = {pod["metadata"]["uid"] for pod in kube.list("pod")}
        return pods, {name_of(each): (each["metadata"]["uid"], each["metadata"]["generation"]) for each in objects}

    def isolated(name):
        cluster = with_tls(sleeping_cluster(name, workers=1))
        cluster["spec"]["networkPolicy"] = {"worker": {"egressRules": [DNS_RULE]}}
        return cluster

    issuer()
    ledger = rayledger()
    kube.apply(isolated("ours"))
    eventually(
        lambda: len(kube.pods(ready=True)) == 2 and all("certificate-expires" in json.dumps(pod) for pod in kube.pods())
    )
    ours = state()
    assert ledger.stop() == 0

    gates = "--feature-gates=RayClusterMTLS=true,RayClusterNetworkPolicy=true"
    kuberay = supervise(KubeRay(tmp_path, kube.namespace, gates))
    eventually(
        lambda: [each for each in kube.events("ours", "MTLSPKIReady") if each["reportingInstance"] != "rayledger"]
    )
    consistently(lambda: state() == ours, 5)

    # The stand-in for Ray has no openssl, so KubeRay's pods stay in init. Its objects are complete by then.
    kube.apply(isolated("theirs"))
    eventually(
        lambda: all(
            len(kube.get("certificate", f"ray-{role}-cert-theirs")["spec"]["ipAddresses"]) == 2
            for role in ("head", "worker")
        ),
        180,
    )
    both = state()
    assert kuberay.stop() == 0
    ledger = rayledger()
    eventually(
        lambda: [each for each in kube.events("theirs", "MTLSPKIReady") if each["reportingInstance"] == "rayledger"]
    )
    consistently(lambda: state() == both, 5)
    assert_replays(ledger)


@pytest.mark.timeout(900)
def test_real_ray_runs_a_task_over_tls_and_refuses_a_client_without_the_certificate(
    kube, rayledger, issuer, ray_image, tmp_path
):
    ray_image()
    issuer()
    ledger = rayledger()
    cluster = with_tls(ray_cluster(workers=0))
    cluster["spec"] |= {
        "enableInTreeAutoscaling": True,
        "autoscalerOptions": {"version": "v2", "idleTimeoutSeconds": 600},
    }
    cluster["spec"]["workerGroupSpecs"][0]["resources"] = {"far": "1", "CPU": "1"}
    kube.apply(cluster)
    [head] = eventually(lambda: kube.pods(HEAD, ready=True), 240)
    assert f"ready: the certificate lists {head['status']['podIP']}" in kube.logs(head, WAIT)

    # Only the autoscaler, which talks to GCS too, can provide the worker. The submitter needs no certificate.
    kube.apply(ray_job("far", shlex.join(["python", "-c", TASK])))
    eventually(lambda: job_status(kube, "far")["jobDeploymentStatus"] in ("Complete", "Failed"), 480, interval=2)
    [worker], submitter = kube.pods(WORKER), submitter_pods(kube, "far")[-1]
    assert f"ran on {worker['status']['podIP']}" in kube.logs(submitter)
    assert "tls" not in json.dumps(submitter["spec"]["volumes"])
    for pod in (head, worker):
        ended = pod["status"]["initContainerStatuses"][0]["state"]["terminated"]
        waited = parse_time(ended["finishedAt"]) - parse_time(ended["startedAt"])
        print(f"{name_of(pod)} waited {waited} for its certificate")
        assert waited < timedelta(seconds=50), "the kubelet's own refresh takes a minute or more"

    answers = kube.exec(head, "python", "-c", CLIENT, container="ray-head").splitlines()
    assert answers == ["with OK", "without UNAVAILABLE", "plain UNAVAILABLE"]

    # The pods' Secrets have changed since they started, which must not reduce their logs to outlines.
    eventually(lambda: "ran on" in ledger.cli("logs", "rayjob/far", exit_code=None), interval=3)
    ledger.cli("export", "--logs", "-f", tmp_path / "history")
    with zstandard.open(tmp_path / "history", "rt") as exported:
        history = exported.read()
    assert "ray-worker-cert-ray" in history and "PRIVATE KEY" not in history
    for secret in tls_secrets(kube):
        key = secret["data"]["tls.key"]
        assert key[100:160] not in history and base64.b64decode(key).decode().splitlines()[5] not in history
