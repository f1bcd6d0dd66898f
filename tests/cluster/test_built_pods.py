"""The scripts inside the pods we build, run by real Ray images with no operator."""

import pytest
import yaml

from rayledger_core.builders.auth import token_secret
from rayledger_core.builders.pods import head_pod, worker_pod
from rayledger_core.builders.services import cluster_services
from tests.support.building import POLICY
from tests.support.kube import is_ready
from tests.support.manifests import app_code, ray_cluster, serve_config
from tests.support.waiting import eventually


def create_cluster(kube, manifest):
    cluster = kube.apply(manifest)
    kube.apply(token_secret(cluster) | {"stringData": {"auth_token": "a-token-for-this-test"}})
    return cluster


def create(kube, manifest):
    kube.request("POST", kube.path(manifest["kind"]), manifest)


def start_worker(kube, cluster):
    create(kube, worker_pod(cluster, POLICY, name="worker", group="small", replica_index=0))


def waiting_log(kube):
    return kube.logs("worker", "wait-gcs-ready").splitlines()


def test_a_worker_says_once_that_it_cannot_resolve_the_head(kube, crds, ray_image):
    ray_image()
    manifest = ray_cluster()
    broken = {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}
    manifest["spec"]["workerGroupSpecs"][0]["template"]["spec"] |= broken
    start_worker(kube, create_cluster(kube, manifest))

    (line,) = eventually(lambda: waiting_log(kube))

    assert line.startswith(f"wait-gcs-ready: name: cannot resolve ray-head-svc.{kube.namespace}.svc.cluster.local: ")


@pytest.mark.full
def test_a_worker_waits_for_its_head_and_both_pass_the_probes_of_older_ray(kube, crds, ray_image):
    ray_image()
    manifest = ray_cluster(quick_probes=False)
    del manifest["spec"]["rayVersion"]
    # With `envFrom`, the worker gets its token as a file.
    worker = manifest["spec"]["workerGroupSpecs"][0]["template"]["spec"]["containers"][0]
    worker["envFrom"] = [{"configMapRef": {"name": "absent", "optional": True}}]
    cluster = create_cluster(kube, manifest)
    (service,) = cluster_services(cluster, POLICY.model_copy(update={"head_cluster_ip_service": True}))
    create(kube, service)
    start_worker(kube, cluster)
    eventually(lambda: waiting_log(kube)[-1].startswith("wait-gcs-ready: connection: "))

    create(kube, head_pod(cluster, POLICY, name="head"))

    eventually(lambda: is_ready(kube.get("pod", "head")) and is_ready(kube.get("pod", "worker")), 300)
    assert waiting_log(kube)[-1].startswith("wait-gcs-ready: ready: ")


@pytest.mark.full
def test_a_worker_with_the_wrong_token_says_that_gcs_refuses_it(kube, crds, ray_image):
    ray_image()
    manifest = ray_cluster()
    worker = manifest["spec"]["workerGroupSpecs"][0]["template"]["spec"]["containers"][0]
    worker["env"].append({"name": "RAY_AUTH_TOKEN", "value": "another-token"})
    cluster = create_cluster(kube, manifest)
    create(kube, cluster_services(cluster, POLICY)[0])
    create(kube, head_pod(cluster, POLICY, name="head"))
    eventually(lambda: is_ready(kube.get("pod", "head")), 180)

    start_worker(kube, cluster)

    line = eventually(lambda: [line for line in waiting_log(kube) if line.startswith("wait-gcs-ready: health: ")], 180)
    assert "AuthenticationError" in line[0]


@pytest.mark.full
def test_with_authentication_disabled_a_head_serves_and_passes_the_serving_probe(kube, crds, ray_image):
    ray_image()
    manifest = ray_cluster(quick_probes=False)
    manifest["metadata"]["labels"] = {"ray.io/originated-from-crd": "RayService"}
    manifest["spec"]["authOptions"] = {"mode": "disabled"}
    cluster = kube.apply(app_code("hello"), manifest)
    worker = worker_pod(cluster, POLICY, name="worker", group="small", replica_index=0)
    probe = worker["spec"]["containers"][0]["readinessProbe"]["exec"]["command"]
    create(kube, head_pod(cluster, POLICY, name="head"))
    eventually(lambda: is_ready(kube.get("pod", "head")), 180)
    with pytest.raises(AssertionError, match="Connection refused"):
        kube.exec("head", *probe)

    config = yaml.safe_load(serve_config("hello"))
    reply = kube.http("pod/head", 8265, "/api/serve/applications/", "PUT", config, timeout=120)

    assert reply.status == 200
    eventually(lambda: kube.exec("head", *probe) == "", interval=2)
