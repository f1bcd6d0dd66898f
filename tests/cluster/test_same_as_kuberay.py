"""The real KubeRay and rayledger are given KubeRay's samples, and what they store is compared."""

import copy
import json
import re

import pytest

from rayledger_core.kube import nested
from rayledger_core.kube.diffs import changes
from rayledger_core.ray.kinds import PLUGINS_POD_GROUP, RAY_KINDS, VOLCANO_POD_GROUP
from rayledger_core.ray.model import RayManifest, ServiceSpec
from tests.cluster.test_handover import plan
from tests.support.add_on_crds import install_crds
from tests.support.differences import without_known_differences
from tests.support.issuer import StandInIssuer
from tests.support.kube import condition, name_of
from tests.support.kuberay import KubeRay, kuberay_samples, read_manifests, scheduler_of
from tests.support.serving import assert_replays
from tests.support.traces import from_api
from tests.support.waiting import consistently, eventually

SUFFIX = "[bcdfghjklmnpqrstvwxz2456789]{5}"
GATES = "--feature-gates=" + ",".join(
    f"{gate}=true"
    for gate in (
        "RayClusterMTLS",
        "RayClusterNetworkPolicy",
        "GCSFaultToleranceEmbeddedStorage",
        "RayClusterHistoryServer",
    )
)
KINDS_OF = {
    "gated": ("Certificate", "Issuer", "NetworkPolicy", "PersistentVolumeClaim"),
    "volcano": (VOLCANO_POD_GROUP,),
    "scheduler-plugins": (PLUGINS_POD_GROUP,),
    "yunikorn": (),
    "kai-scheduler": (),
}
"""What the samples of each feature make beside pods and Services. test_add_ons.py compares the Route."""


def feature_of(file):
    if any(word in file.name for word in ("embedded-gcs", "historyserver", "mtls", "network-policy")):
        return "gated"
    return scheduler_of(file) or "plain"


def samples(feature):
    """Those that make a cluster, renamed so that they can share a namespace."""
    found = [each for file in kuberay_samples() if feature_of(file) == feature for each in read_manifests(file)]
    ours = [each for each in found if each["kind"] in ("RayCluster", "RayService", "RayJob")]
    # test_gateways.py compares what is made for an incremental upgrade.
    ours = [each for each in ours if not ServiceSpec.at(each, "spec").incremental]
    usable = [each for each in ours if RayManifest(each).cluster_spec]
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
        text = re.sub("-ca-secret-[0-9a-f]{8}", "-ca-secret", text)
        obj = json.loads(re.sub(f"sample\\d\\d-{SUFFIX}", lambda match: random.get(match[0], match[0]), text))
        metadata, spec = obj["metadata"], obj["spec"]
        labels = metadata.get("labels", {})
        if "ray.io/worker-group-replica-name" in labels:
            labels["ray.io/worker-group-replica-name"] = labels["ray.io/worker-group-replica-name"][:-5]
        place = (labels.get(f"ray.io/{key}", "") for key in ("worker-group-replica-index", "replica-host-index"))
        name = metadata["name"][:-5] + "/".join(place) if kind == "pod" else metadata["name"]
        spec |= {key: spec[key] in ("None", ["None"]) for key in ("clusterIP", "clusterIPs") if key in spec}
        for port in spec.get("ports", ()):
            port["nodePort"] = "nodePort" in port
        assert name not in found
        found[name] = comparable(obj)
    return found


def comparable(obj):
    metadata = obj["metadata"]
    owners = [owner | {"uid": ""} for owner in metadata.get("ownerReferences", ())]
    return {field: metadata.get(field, {}) for field in ("labels", "annotations")} | {
        "owners": owners,
        "spec": obj["spec"],
    }


def job_from(cluster, name, **spec):
    """A RayJob with that sample's cluster and labels."""
    fields = {"entrypoint": "true", "rayClusterSpec": copy.deepcopy(cluster["spec"]), **spec}
    return {"kind": "RayJob", "metadata": cluster["metadata"] | {"name": name}, "spec": fields}


def await_pods(kube, manifests):
    wanted = sum(map(pods_wanted, manifests))
    eventually(lambda: len(kube.list("pod")) == wanted, 180, interval=3)


def differences(ours, theirs, *kinds):
    unexplained = []
    for kind in kinds:
        our, their = stored(ours, kind), stored(theirs, kind)
        assert our and our.keys() == their.keys(), kind
        for name in our:
            pair = without_known_differences(kind, their[name], our[name])
            unexplained += [f"{kind}/{name} {path}: {old!r} != {new!r}" for path, old, new in changes(*pair)]
        print(f"compared {len(our)} of {kind}")
    print(*unexplained, sep="\n")
    return unexplained


@pytest.mark.full
def test_pods_and_services_differ_only_as_the_compatibility_page_says(
    kube, new_namespace, rayledger, supervise, tmp_path
):
    theirs, manifests = new_namespace(), samples("plain")
    supervise(KubeRay(tmp_path, theirs.namespace))
    rayledger()
    for each in (kube, theirs):
        give(each, copy.deepcopy(manifests))
    for each in (kube, theirs):
        await_pods(each, manifests)
    assert len(manifests) > 30
    assert differences(kube, theirs, "pod", "service") == []


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize("feature", KINDS_OF)
def test_what_an_optional_feature_makes_is_the_same_is_recorded_and_is_taken_over_unchanged(
    feature, kube, new_namespace, rayledger, supervise, tmp_path
):
    theirs, manifests, kinds = new_namespace(), samples(feature), KINDS_OF[feature]
    install_crds("cert-manager", "volcano", "scheduler-plugins")
    flags = [] if feature == "gated" else [f"--batch-scheduler={feature}"]
    if feature == "gated":
        supervise(StandInIssuer(tmp_path, kube.namespace, theirs.namespace))
    # KubeRay runs no RayJob of the default mode under the other two.
    if feature in ("gated", "volcano", "yunikorn"):
        manifests += [job_from(each, f"sample{number}") for number, each in enumerate(manifests, 90)]
    kuberay = supervise(KubeRay(tmp_path, theirs.namespace, GATES, *flags))
    operator, observer = rayledger(*flags), rayledger(mode="observe", namespace=theirs.namespace)
    for each in (kube, theirs):
        give(each, copy.deepcopy(manifests))
    for each in (kube, theirs):
        await_pods(each, manifests)
    unexplained = differences(kube, theirs, "pod", "service", *kinds)
    assert_replays(operator)

    made = {obj["metadata"]["uid"]: kind for kind in kinds for obj in theirs.list(kind)}
    eventually(lambda: made.items() <= {(each["uid"], each["kind"]) for each in owned_objects(observer)})
    assert kuberay.stop() == 0
    for each in (operator, observer):
        each.kill()
    before, report = versions(theirs, kinds), plan(theirs, *flags)
    successor = rayledger(*flags, namespace=theirs.namespace)
    eventually(lambda: all(map(is_taken_over, theirs.list("raycluster"))), 120, interval=1)
    consistently(lambda: versions(theirs, kinds) == before or pytest.fail(report + successor.cli("timeline")), 6)
    assert unexplained == []


def owned_objects(ledger):
    return [each for each in from_api(ledger.url, "objects") if each["parent_uid"]]


def versions(kube, kinds):
    """A pod may be annotated, but not replaced."""
    found = {(kind, name_of(obj)): obj["metadata"]["resourceVersion"] for kind in kinds for obj in kube.list(kind)}
    return found | {("Pod", name_of(pod)): pod["metadata"]["uid"] for pod in kube.pods()}


def is_taken_over(cluster):
    return condition(cluster, "Reconciling")


@pytest.mark.full
def test_a_cron_jobs_job_is_the_same(kube, new_namespace, rayledger, supervise, tmp_path):
    install_crds("kuberay")
    theirs, job = new_namespace(), job_from(samples("plain")[0], "", suspend=True, shutdownAfterJobFinishes=True)
    spec = {"schedule": "* * * * *", "timeZone": "Europe/Oslo", "jobTemplate": job["spec"]}
    supervise(KubeRay(tmp_path, theirs.namespace, "--feature-gates=RayCronJob=true"))
    rayledger()
    observer = rayledger(mode="observe", namespace=theirs.namespace)
    for each in (kube, theirs):
        each.apply({"apiVersion": "ray.io/v1", "kind": "RayCronJob", "metadata": {"name": "nightly"}, "spec": spec})

    def names(each):
        return {name_of(job) for job in each.list("rayjob")}

    name = min(eventually(lambda: names(kube) & names(theirs), 150, interval=1))
    ours, kuberays = (comparable(each.get("rayjob", name)) for each in (kube, theirs))
    assert list(changes(*without_known_differences("rayjob", kuberays, ours))) == []
    eventually(lambda: name in {each["name"] for each in owned_objects(observer)})
