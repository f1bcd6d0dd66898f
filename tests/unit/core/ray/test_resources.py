import pytest

from rayledger_core.ray import resources
from rayledger_core.ray.model import RayManifest
from tests.support.building import GROUP, WORKER_RAY, plain_cluster


def test_limits_stand_in_for_missing_requests():
    totals = resources.desired_resources(RayManifest(plain_cluster({f"{GROUP}/replicas": 0})).cluster_spec)
    assert totals == {"desiredCPU": "1", "desiredMemory": "1G", "desiredGPU": "0", "desiredTPU": "0"}


def test_totals_count_every_host():
    sizes = {"requests": {"cpu": "250m"}, "limits": {"cpu": 2, "nvidia.com/gpu": 1, "google.com/tpu": "4"}}
    totals = resources.desired_resources(
        RayManifest(plain_cluster({f"{GROUP}/numOfHosts": 3, f"{WORKER_RAY}/resources": sizes})).cluster_spec
    )
    assert totals == {"desiredCPU": "2500m", "desiredMemory": "1G", "desiredGPU": "6", "desiredTPU": "24"}


@pytest.mark.parametrize("custom", ['"{\\"a\\": 2}"', "'{\"a\": 2}'"])
def test_ray_resources_come_from_parameters_and_limits(custom):
    limits = {"cpu": "500m", "memory": "1Ki", "nvidia.com/mig-1g.5gb": 1, "google.com/tpu": 4}
    cluster = plain_cluster({f"{GROUP}/rayStartParams/resources": custom, f"{WORKER_RAY}/resources/limits": limits})
    found = resources.ray_resources(RayManifest(cluster).cluster_spec.groups[0])
    assert found == {"CPU": 1, "memory": 1024, "GPU": 1, "TPU": 4, "a": 2}
