"""A job's output outlives its cluster."""

import pytest

from tests.support.jobs import await_status
from tests.support.manifests import ray_cluster
from tests.support.serving import PATIENCE
from tests.support.waiting import eventually

pytestmark = pytest.mark.full

PASSWORD = "Tr0ub4dor-made-up"
ENTRYPOINT = "seq -f 'line %g' 1 100; sleep 3; seq -f 'line %g' 101 200; echo login $PASSWORD; exit 3"
PRINTED = [*(f"line {number}" for number in range(1, 201)), "login [masked]"]


@pytest.mark.parametrize(
    ("version", "mode", "attempts"),
    [("2.61.0", "HTTPMode", 2), ("2.41.0", "SidecarMode", 1), ("2.9.3", "K8sJobMode", 1)],
)
def test_every_line_of_every_attempt_is_there_after_the_cluster_is_gone(
    kube, ray_image, rayledger, tmp_path, version, mode, attempts
):
    ray_image(version)
    ledger, cluster = rayledger(), ray_cluster("ray", version=version)["spec"]
    cluster["headGroupSpec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "db"}}]
    spec = {"entrypoint": ENTRYPOINT, "submissionMode": mode, "rayClusterSpec": cluster}
    spec |= {"shutdownAfterJobFinishes": True, "backoffLimit": attempts - 1}
    kube.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"PASSWORD": PASSWORD}},
        {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "etl"}, "spec": spec},
    )
    for failed in range(1, attempts + 1):
        await_status(kube, "etl", failed=failed)
    eventually(lambda: not kube.list("raycluster"), PATIENCE)
    kube.delete("rayjob", "etl")

    def own_lines(*flags):
        lines = ledger.cli("logs", "rayjob/etl", *flags).splitlines()
        return [line for line in lines if line.startswith(("line ", "login "))]

    eventually(lambda: own_lines() == PRINTED * attempts)
    assert own_lines("--attempt", str(attempts)) == PRINTED
    ledger.cli("export", "--logs", "-f", tmp_path / "export")
    assert own_lines("--ledger", tmp_path / "export") == PRINTED * attempts
