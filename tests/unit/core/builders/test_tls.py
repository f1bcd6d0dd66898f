"""What mutual TLS adds to pods, what it refuses, and the wait for a pod's address, run in a real bash."""

import base64
import ipaddress
import random
import shutil
import subprocess
from datetime import UTC, datetime

import pytest

from rayledger_core.builders import tls
from rayledger_core.builders.cleanup import redis_cleanup_job
from rayledger_core.builders.pods import head_pod, worker_pod
from rayledger_core.kube import nested
from rayledger_core.ray.spec_hashes import fingerprints
from rayledger_core.ray.validation import validate
from rayledger_runtime.secret_reader import SecretReader
from rayledger_runtime.settings import Settings
from tests.support.building import GROUP, HEAD_RAY, POLICY, WORKER_RAY, plain_cluster
from tests.support.issuer import issue
from tests.support.tls import TLS, WAIT

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def secured(pod):
    """The containers that have both the variables and the files."""
    containers = (*pod.get("initContainers", ()), *pod["containers"])
    mounted = (each for each in containers if any(m["name"] == "ray-tls" for m in each.get("volumeMounts", ())))
    return [each["name"] for each in mounted if nested.env(each).get("RAY_USE_TLS", {}).get("value") == "1"]


def test_only_the_containers_that_talk_to_gcs_get_the_key():
    changes = {"spec/enableInTreeAutoscaling": True, "spec/gcsFaultToleranceOptions": {"redisAddress": "redis"}}
    cluster = plain_cluster(TLS | changes | {f"{GROUP}/template/spec/initContainers": [{"name": "own"}]})
    cluster["spec"]["workerGroupSpecs"][0]["template"]["spec"]["containers"].append({"name": "autoscaler"})
    head = head_pod(cluster, POLICY, name="head")["spec"]
    worker = worker_pod(cluster, POLICY, name="worker", group="small", replica_index=0)["spec"]
    assert (secured(head), secured(worker)) == (["ray", "autoscaler"], ["wait-gcs-ready", "ray"])
    assert [each["name"] for each in worker["initContainers"]] == [WAIT, "own", "wait-gcs-ready"]
    assert {"name": "ray-tls", "secret": {"secretName": "ray-head-secret-ray"}} in head["volumes"]
    assert {"name": "ray-tls", "secret": {"secretName": "ray-worker-secret-ray"}} in worker["volumes"]
    # Its address is in no certificate, and the Secret may be gone by the time it runs.
    assert "tls" not in str(redis_cleanup_job(cluster, POLICY)).lower()


def test_turning_it_on_outdates_every_pod_and_leaving_it_off_none():
    plain, off = fingerprints(plain_cluster()), fingerprints(plain_cluster({"spec/tlsOptions": {"enabled": False}}))
    on = fingerprints(plain_cluster(TLS))
    assert off == plain
    assert all(on[part] != plain[part] for part in ("base", "template/headgroup", "template/small"))


@pytest.mark.parametrize(
    ("path", "value", "field"),
    [
        (f"{HEAD_RAY}/env", [{"name": "RAY_USE_TLS", "value": "0"}], "containers[0].env[0]"),
        (f"{WORKER_RAY}/volumeMounts", [{"name": "mine", "mountPath": "/etc/ray/tls/"}], "volumeMounts[0]"),
        ("spec/autoscalerOptions/env", [{"name": "RAY_TLS_CA_CERT", "value": "/a"}], "autoscalerOptions.env[0]"),
        ("spec/autoscalerOptions/volumeMounts", [{"name": "ray-tls", "mountPath": "/a"}], "volumeMounts[0]"),
    ],
)
def test_settings_of_ones_own_are_refused_only_beside_it(path, value, field):
    [problem] = (each for each in validate(plain_cluster(TLS | {path: value})) if each.blocks)
    assert problem.field.endswith(field) and "tlsOptions" in problem.message
    assert not any(each.blocks for each in validate(plain_cluster({path: value})))


@pytest.fixture
def wait_for(tmp_path):
    """Starts the init container's script with only the programs that it may need, and so without openssl."""
    started = []

    def start(address, programs=("base64", "od", "sleep")):
        for name in programs:
            (tmp_path / name).exists() or (tmp_path / name).symlink_to(shutil.which(name))
        [script] = tls.wait_container({}, "ray-head-cert-ray", POLICY)["args"]
        assert "$$" not in script and "$(POD_IP)" not in script, "the kubelet would rewrite these"
        command = [shutil.which("bash"), "-c", script.replace("/etc/ray/tls", str(tmp_path))]
        env = {"PATH": str(tmp_path), "POD_IP": address}
        started.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for each in started:
        each.kill()
        each.communicate()


def certify(folder, *addresses):
    data = issue({"ipAddresses": addresses, "privateKey": {"size": 1024}}, None, NOW)
    (folder / "new").write_bytes(data["tls.crt"] * 2)
    (folder / "new").replace(folder / "tls.crt")


def test_it_says_what_it_waits_for_and_ends_when_that_comes(wait_for, tmp_path):
    waiting = wait_for("10.0.0.1")
    assert "waiting for cert-manager to issue Certificate ray-head-cert-ray" in waiting.stdout.readline()
    certify(tmp_path, "10.0.0.11", "110.0.0.1", "::ffff:a00:1")
    assert "ray-head-cert-ray to be issued for 10.0.0.1," in waiting.stdout.readline()
    certify(tmp_path, "10.0.0.11", "10.0.0.1")
    assert "ready" in waiting.stdout.readline()
    assert waiting.wait(10) == 0


def test_it_finds_an_address_however_it_is_written(wait_for, tmp_path):
    chance = random.Random(18)
    sparse = (b"".join(chance.choice((bytes(2), chance.randbytes(2))) for _ in range(8)) for _ in range(10))
    addresses = ["::1", "fd00::", "1:2:3:4:5:6:7:8", "1::3:4:5:6:7:8", "0.8.9.255"]
    addresses += map(str, map(ipaddress.ip_address, (*sparse, chance.randbytes(4))))
    certify(tmp_path, *addresses)
    for address in addresses:
        assert f"ready: the certificate lists {address}" in wait_for(address).stdout.readline()


def test_an_image_without_the_programs_fails_and_says_so(wait_for):
    failing = wait_for("10.0.0.1", programs=("base64",))
    assert "the image has no od" in failing.stdout.readline()
    assert failing.wait(10) == 1


@pytest.mark.parametrize(("certificate", "complete"), [("ray-worker-cert-ray", True), ("database", False)])
async def test_a_certificate_that_is_issued_again_does_not_cost_a_workload_its_logs(certificate, complete):
    class Api:
        reads = 0

        async def get(self, *_):
            self.reads += 1
            annotations = {"cert-manager.io/certificate-name": certificate}
            metadata = {"creationTimestamp": "2026-01-01T00:00:05Z", "annotations": annotations}
            return {"metadata": metadata, "data": {"tls.key": base64.b64encode(b"key %d" % self.reads)}}

    reader, api = SecretReader(Settings(mode="manage")), Api()
    for _ in range(100):
        known = await reader.read(api, "ml", {"secret": (NOW, True)}, float("inf"))
    assert known.complete == complete
    assert {b"key 100", b"key 99"} <= known.values and (len(known.values) < 20) == complete
