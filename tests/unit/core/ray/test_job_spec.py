"""RayJobs: what is refused, and what the submitter is given."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayledger_core.builders.clusters import job_cluster
from rayledger_core.builders.submitter import submitter_job
from rayledger_core.kube import nested
from rayledger_core.masking import mask
from rayledger_core.ray.model import RayManifest
from rayledger_core.ray.validation import validate
from rayledger_proto.policy import Policy
from tests.support.building import stored
from tests.support.kuberay import kuberay_samples, read_manifests
from tests.support.manifests import ray_cluster

SELECTOR = {"rayClusterSpec": None, "clusterSelector": {"ray.io/cluster": "ray"}}
RULES = "spec.deletionStrategy.deletionRules"


def job(**spec):
    spec = {"entrypoint": "true", "rayClusterSpec": ray_cluster()["spec"]} | spec
    return stored({"kind": "RayJob", "metadata": {"name": "job"}, "spec": spec}, "ml")


def rules(*pairs):
    listed = [{"policy": policy, "condition": {"jobStatus": "FAILED", "ttlSeconds": ttl}} for policy, ttl in pairs]
    return {"deletionStrategy": {"deletionRules": listed}}


def submitter(manifest):
    selects = not RayManifest(manifest).cluster_spec
    cluster = ray_cluster() if selects else job_cluster(manifest, Policy(), name="job-abcde", job_id="id")
    return submitter_job(manifest, stored(cluster, "ml"), Policy(), job_id="id", incarnation="one")


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"entrypoint": " "}, "spec.entrypoint"),
        ({"submissionMode": "Carrier"}, "spec.submissionMode"),
        ({"jobId": "../version"}, "spec.jobId"),
        ({"runtimeEnvYAML": "pip: ["}, "spec.runtimeEnvYAML"),
        ({"entrypointResources": '{"TPU": "one"}'}, "spec.entrypointResources"),
        ({"rayClusterSpec": None}, "spec.rayClusterSpec"),
        ({"activeDeadlineSeconds": 0}, "spec.activeDeadlineSeconds"),
        ({"ttlSecondsAfterFinished": 5}, "spec.ttlSecondsAfterFinished"),
        ({"submissionMode": "InteractiveMode", "backoffLimit": 1}, "spec.backoffLimit"),
        ({"submissionMode": "SidecarMode", "submitterConfig": {}}, "spec.submitterConfig"),
        ({"submitterPodTemplate": {"spec": {"containers": []}}}, "spec.submitterPodTemplate.spec.containers"),
        (SELECTOR | {"backoffLimit": 1}, "spec.backoffLimit"),
        (SELECTOR | rules(("DeleteCluster", 0)), "spec.deletionStrategy"),
        (rules(("DeleteSelf", 1), ("DeleteCluster", 2)), RULES),
        (rules(("DeleteSelf", 1), ("DeleteSelf", 2)), RULES),
        (rules(("DeleteSelf", 1)) | {"shutdownAfterJobFinishes": True}, RULES),
    ],
)
def test_a_fault_is_named(spec, field):
    assert [problem.field for problem in validate(job(**spec)) if problem.blocks] == [field]


def test_kuberays_sample_jobs_are_valid_and_build():
    samples = [each for file in kuberay_samples() for each in read_manifests(file) if each.get("kind") == "RayJob"]
    assert len(samples) > 5
    for sample in samples:
        assert [problem for problem in validate(sample) if problem.blocks] == [], sample["metadata"]
        if sample["spec"].get("submissionMode") != "InteractiveMode":
            assert submitter(stored(sample, "ml"))["spec"]["template"]["spec"]["containers"][0]["command"]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text("ab $(){}'\"\\;&|`\né", min_size=1).filter(str.strip))
def test_any_entrypoint_survives_the_kubelet_and_is_masked_in_the_pod(entrypoint):
    built = submitter(job(entrypoint=entrypoint))
    request = nested.env(built["spec"]["template"]["spec"]["containers"][0])["RAYLEDGER_SECRET_REQUEST"]["value"]
    assert "$" not in request.replace("$$", "")
    assert json.loads(request.replace("$$", "$"))["entrypoint"] == entrypoint
    assert "submission_id" not in json.dumps(mask(built, b"key"))
