"""`helm install --wait` reads kstatus, so it tells whether a Ray object's conditions follow that."""

import pytest
import yaml

from tests.support.chart import helm
from tests.support.manifests import sleeping_cluster

pytestmark = [pytest.mark.full, pytest.mark.exclusive]


def test_helm_waits_for_a_cluster_and_fails_on_a_stalled_one(kube, crds, rayledger, tmp_path):
    # KubeRay's give a new object no status, which counts as ready.
    crds.use("own")
    rayledger()
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: ray, version: 1.0.0}")
    cluster = sleeping_cluster(workers=1)
    group = cluster["spec"]["workerGroupSpecs"][0]
    group["template"]["spec"]["containers"][0]["readinessProbe"]["initialDelaySeconds"] = 8

    def upgrade(timeout):
        (tmp_path / "templates/cluster.yaml").write_text(yaml.safe_dump(cluster))
        flags = ["-n", kube.namespace, "--wait", "--timeout", timeout]
        return helm("upgrade", "--install", "ray", tmp_path, *flags, check=False)

    done = upgrade("2m")
    assert done.returncode == 0, done.stderr
    assert len(kube.pods(ready=True)) == 2

    group["minReplicas"] = group["maxReplicas"] + 1
    done = upgrade("20s")
    assert done.returncode and "Failed" in done.stderr
