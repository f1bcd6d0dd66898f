"""The real KubeRay and rayledger are given KubeRay's samples, and what they store is compared."""

import copy
import json
import re

import pytest

from rayledger_core.kube import nested
from rayledger_core.kube.diffs import changes
from rayledger_core.ray.kinds import RAY_KINDS
from rayledger_core.ray.model import RayManifest, ServiceSpec
from rayledger_core.ray.validation import validate
from tests.support.differences import without_known_differences
from tests.support.kube import name_of
from tests.support.kuberay import KubeRay, kuberay_samples, read_manifests
from tests.support.waiting import eventually

SUFFIX = "[bcdfghjklmnpqrstvwxz2456789]{5}"


def samples():
    """Those that rayledger supports and that make a cluster, renamed so that they can share a namespace."""
    found = [each for file in kuberay_samples() for each in read_manifests(file)]
    ours = [each for each in found if each["kind"] in ("RayCluster", "RayService", "RayJob")]
    # test_gateways.py compares what is made for an incremental upgrade.
    ours = [each for each in ours if not ServiceSpec.at(each, "spec").incremental]
    usable = [
        each
        for each in ours
        if RayManifest(each).cluster_spec and not any(problem.blocks for problem in validate(each))
    ]
    for number, manifest in enumerate(usable):
        manifest["metadata"] = manifest["metadata"] | {"name": f"sample{number:02}"}
        manifest["metadata"].pop("namespace", None)
        manifest["metadata"].pop("generateName", None)
        manifest["spec"].pop("suspend", None)
        for group in groups(manifest):
            # No pod is to run, and this cluster has no runtime classes.
            group["template"]["spec"] |= {"schedulerName": "nobody"}
            group["template"]["spec"].pop("runtimeClassName", None)
    return usable


def groups(manifest):
    spec = nested.at(manifest, *RAY_KINDS[manifest["kind"]].cluster_spec_path)
    return [spec["headGroupSpec"], *spec.get("workerGroupSpecs", ())]


def pods_wanted(manifest):
    return 1 + RayManifest(manifest).cluster_spec.wanted_workers


def give(kube, manifests):
    for manifest in manifests:
        for group in groups(manifest):
            if account := group["template"]["spec"].get("serviceAccountName"):
                kube.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}})
        kube.request("POST", kube.path(manifest["kind"]), manifest | {"apiVersion": "ray.io/v1"})


def stored(kube, kind):
    """By a name that both operators share, without what is random or the API server's own."""
    random = {name_of(each): name_of(each)[:8] for each in kube.list("raycluster")}
    random |= {each["status"]["jobId"]: "job" for each in kube.list("rayjob") if each["status"].get("jobId")}
    found = {}
    for obj in kube.list(kind):
        text = json.dumps(obj).replace(kube.namespace, "NAMESPACE")
        text = re.sub(f"kube-api-access-{SUFFIX}", "kube-api-access", text)
        obj = json.loads(re.sub(f"sample\\d\\d-{SUFFIX}", lambda match: random.get(match[0], match[0]), text))
        metadata, spec = obj["metadata"], obj["spec"]
        labels = metadata["labels"]
        if "ray.io/worker-group-replica-name" in labels:
            labels["ray.io/worker-group-replica-name"] = labels["ray.io/worker-group-replica-name"][:-5]
        place = (labels.get(f"ray.io/{key}", "") for key in ("worker-group-replica-index", "replica-host-index"))
        name = metadata["name"][:-5] + "/".join(place) if kind == "pod" else metadata["name"]
        spec |= {key: spec[key] in ("None", ["None"]) for key in ("clusterIP", "clusterIPs") if key in spec}
        for port in spec.get("ports", ()):
            port["nodePort"] = "nodePort" in port
        owners = [owner | {"uid": ""} for owner in metadata["ownerReferences"]]
        assert name not in found
        found[name] = {"labels": labels, "annotations": metadata.get("annotations", {}), "owners": owners, "spec": spec}
    return found


@pytest.mark.full
def test_pods_and_services_differ_only_as_the_compatibility_page_says(
    kube, new_namespace, rayledger, supervise, tmp_path
):
    theirs, manifests = new_namespace(), samples()
    supervise(KubeRay(tmp_path, theirs.namespace))
    rayledger()
    for each in (kube, theirs):
        give(each, copy.deepcopy(manifests))
    wanted = sum(map(pods_wanted, manifests))
    for each in (kube, theirs):
        eventually(lambda each=each: len(each.list("pod")) == wanted, 120, interval=3)

    unexplained = []
    for kind in ("pod", "service"):
        ours, kuberays = stored(kube, kind), stored(theirs, kind)
        assert ours.keys() == kuberays.keys()
        for name in ours:
            pair = without_known_differences(kuberays[name], ours[name])
            unexplained += [f"{kind}/{name} {path}: {old!r} != {new!r}" for path, old, new in changes(*pair)]
        print(f"compared {len(ours)} {kind}s of {len(manifests)} samples")
    assert len(manifests) > 30
    assert unexplained == []
