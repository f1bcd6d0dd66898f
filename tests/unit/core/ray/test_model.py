"""The typed model reads any JSON, and stays that JSON."""

from functools import cached_property

import orjson
import pytest

from rayledger_core.kube import diffs, yamltext
from rayledger_core.ray import model
from rayledger_core.ray.model import ClusterSpec, JobSpec, JobStatus, RayManifest, ServiceStatus

PARTS = [model.ClusterSpec, model.ClusterStatus, model.ServiceSpec, ServiceStatus, JobSpec, JobStatus, model.GroupSpec]


def attributes(part):
    kind = type(part)
    names = [name for name in dir(kind) if isinstance(getattr(kind, name), cached_property)]
    return {name: getattr(part, name) for name in names}


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("junk", [None, 1.5])
def test_a_null_or_a_wrong_type_reads_as_absent(part, junk):
    class Junk(part):
        def get(self, key):
            return junk

    assert attributes(Junk()) == attributes(part()) != {}


def test_a_boolean_is_no_number_and_a_number_no_boolean():
    spec = JobSpec({"backoffLimit": True, "suspend": 1, "submissionMode": ""})
    assert (spec.backoff_limit, spec.suspend, spec.mode) == (0, False, "K8sJobMode")


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [({}, 0), ({"replicas": 9, "maxReplicas": 4}, 4), ({"minReplicas": 2}, 2), ({"replicas": 3, "suspend": True}, 0)],
)
def test_wanted_replicas_are_clamped(fields, wanted):
    assert ClusterSpec({"workerGroupSpecs": [fields]}).groups[0].wanted_replicas == wanted


def test_a_group_keeps_its_place_among_malformed_ones():
    [group] = ClusterSpec({"workerGroupSpecs": [None, {"groupName": "gpu", "replicas": 2, "numOfHosts": 4}]}).groups
    assert (group.name, group.index, group.wanted_pods) == ("gpu", 1, 8)


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("RayCluster", {"rayVersion": "2.52.0"}),
        ("RayService", {"rayClusterConfig": {"rayVersion": "2.52.0"}}),
        ("RayJob", {"rayClusterSpec": {"rayVersion": "2.52.0"}}),
    ],
)
def test_every_kind_has_its_cluster_spec(kind, spec):
    assert RayManifest({"kind": kind, "spec": spec}).cluster_spec.ray_version == "2.52.0"


def test_a_part_is_parsed_once():
    manifest = RayManifest({"kind": "RayCluster", "spec": {"workerGroupSpecs": [{}]}})
    assert manifest.cluster_spec.groups is manifest.cluster_spec.groups


def test_unknown_fields_pass_through():
    raw = {"jobId": "a", "fromALaterRelease": {"b": [1]}}
    status = JobStatus(raw)
    assert status.job_id == "a"
    assert orjson.loads(orjson.dumps(status)) == yamltext.load(yamltext.dump(status)) == raw
    assert diffs.same(status, raw) and diffs.as_yaml(status) == diffs.as_yaml(raw)
