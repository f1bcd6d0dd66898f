from datetime import timedelta

import pytest

from rayledger_core.kube import durations, quantities
from rayledger_core.ray import names, specs
from rayledger_core.ray import resources as provisions
from tests.support.building import GROUP, WORKER_RAY, plain_cluster


@pytest.mark.parametrize(
    ("given", "canonical"),
    [(1, "1"), (0.5, "500m"), ("1024Mi", "1Gi"), ("1.5Gi", "1536Mi"), ("1000M", "1G"), ("2e3", "2k"), ("0Gi", "0")],
)
def test_a_quantity_has_one_canonical_form(given, canonical):
    assert quantities.total([(given, 1)]) == canonical


@pytest.mark.parametrize("junk", ["", "1GB", "1e999999999", True, None, float("nan"), [1]])
def test_junk_is_not_a_quantity(junk):
    assert quantities.parse(junk) is None


def test_limits_stand_in_for_missing_requests():
    totals = provisions.desired_resources(plain_cluster({f"{GROUP}/replicas": 0})["spec"])
    assert totals == {"desiredCPU": "1", "desiredMemory": "1G", "desiredGPU": "0", "desiredTPU": "0"}


def test_totals_count_every_host():
    resources = {"requests": {"cpu": "250m"}, "limits": {"cpu": 2, "nvidia.com/gpu": 1, "google.com/tpu": "4"}}
    totals = provisions.desired_resources(
        plain_cluster({f"{GROUP}/numOfHosts": 3, f"{WORKER_RAY}/resources": resources})["spec"]
    )
    assert totals == {"desiredCPU": "2500m", "desiredMemory": "1G", "desiredGPU": "6", "desiredTPU": "24"}


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [({}, 0), ({"replicas": 9, "maxReplicas": 4}, 4), ({"minReplicas": 2}, 2), ({"replicas": 3, "suspend": True}, 0)],
)
def test_wanted_replicas_are_clamped(fields, wanted):
    assert specs.groups({"workerGroupSpecs": [fields]})[0].wanted_replicas == wanted


@pytest.mark.parametrize("custom", ['"{\\"a\\": 2}"', "'{\"a\": 2}'"])
def test_ray_resources_come_from_parameters_and_limits(custom):
    limits = {"cpu": "500m", "memory": "1Ki", "nvidia.com/mig-1g.5gb": 1, "google.com/tpu": 4}
    cluster = plain_cluster({f"{GROUP}/rayStartParams/resources": custom, f"{WORKER_RAY}/resources/limits": limits})
    found = provisions.ray_resources(cluster["spec"]["workerGroupSpecs"][0])
    assert found == {"CPU": 1, "memory": 1024, "GPU": 1, "TPU": 4, "a": 2}


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("1h30m", 5400), ("1.5s", 1.5), ("250ms", 0.25), ("-1m", -60)]
)
def test_durations(text, seconds):
    assert durations.parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["", "1y", "1.5", "h", "1m30", "9" * 18 + "h"])
def test_what_is_not_a_duration(text):
    with pytest.raises(ValueError, match="duration"):
        durations.parse_duration(text)


def test_long_names_are_cut_as_kuberay_cuts_them():
    name = "abc1" + "x" * 49
    assert names.autoscaler_role(name) == "r" + "x" * 49
    assert names.head_pod_prefix(name) == name[:50] + "-head-"
    assert names.worker_pod_prefix("ray", "smallGroup") == "ray-smallgroup-worker-"
    assert len(names.redis_cleanup_job(name)) == 63


def test_a_suffix_depends_only_on_its_parts():
    assert names.suffix("uid", 1) == names.suffix("uid", 1) != names.suffix("uid", 2)
    assert len(names.suffix()) == 5
