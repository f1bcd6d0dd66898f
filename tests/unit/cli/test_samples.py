"""Every one of KubeRay's samples passes `rayledger check`, and is built."""

import json

from rayledger_core.builders.clusters import job_cluster
from rayledger_core.ray.kinds import RAY_KINDS
from rayledger_core.ray.model import RayManifest
from rayledger_core.ray.validation import validate
from rayledger_proto.policy import Policy
from tests.support.building import build_all, stored
from tests.support.kuberay import kuberay_samples, read_manifests, scheduler_of
from tests.unit.cli.test_check import run


def test_every_sample_passes_the_check():
    result = run("-o", "json", *kuberay_samples())
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["checked"] >= len(kuberay_samples()) == 54
    assert "unsupported" not in result.stdout


def test_every_sample_is_built():
    kinds = set()
    for file in kuberay_samples():
        policy = Policy(batch_scheduler=scheduler_of(file) or "none")
        manifests = [stored(each) for each in read_manifests(file) if each["kind"] in RAY_KINDS]
        assert manifests, file.name
        for manifest in manifests:
            assert [problem for problem in validate(manifest) if problem.blocks] == [], file.name
            # A job with a clusterSelector makes only its submitter, which test_job_spec.py builds.
            if not (spec := RayManifest(manifest).cluster_spec):
                continue
            is_job = manifest["kind"] == "RayJob"
            owner = stored(job_cluster(manifest, policy, name="job-bcdfg", job_id="job")) if is_job else manifest
            built = [each["kind"] for each in build_all(owner, policy)]
            assert built.count("Pod") == 1 + len(spec.groups), file.name
            kinds.update(built)
    assert kinds >= {"Certificate", "Issuer", "NetworkPolicy", "PersistentVolumeClaim", "PodGroup"}
