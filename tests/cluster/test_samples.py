"""The API server's verdict on what we build. Nothing here is stored: every request is a dry run."""

import pytest
import yaml

from rayledger.crds import render
from rayledger_core.ray import names
from rayledger_core.ray.spec_hashes import fingerprints
from tests.support.add_on_crds import install_crds
from tests.support.building import build_all, featureful_cluster, ray_samples, stored
from tests.support.kube import ApiError, condition
from tests.support.waiting import eventually


def dry_run(kube, manifest, *, strict=True):
    if manifest["kind"] == "PodDisruptionBudget":
        path = f"/apis/policy/v1/namespaces/{kube.namespace}/poddisruptionbudgets"
    elif manifest["kind"].startswith("Ray"):
        path = f"/apis/{manifest['apiVersion']}/namespaces/{kube.namespace}/{manifest['kind'].lower()}s"
    else:
        path = kube.path(manifest["kind"])
    return kube.request("POST", path, manifest, dryRun="All", fieldValidation="Strict" if strict else "Ignore").json()


def create_account(kube, pod):
    """Admission looks the account up, even in a dry run."""
    if name := pod["spec"].get("serviceAccountName"):
        kube.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})


def test_the_api_server_accepts_all_that_is_built_from_the_samples(kube, crds):
    install_crds("cert-manager")
    refusals = []
    for file, manifest in [*ray_samples(), ("featureful", featureful_cluster())]:
        for built in build_all(stored(manifest, kube.namespace)):
            if built["kind"] == "Pod":
                create_account(kube, built)
            try:
                dry_run(kube, built)
            except ApiError as error:
                if (built["kind"], error.status) != ("ServiceAccount", 409):
                    refusals.append(f"{file}: {error}")
    assert refusals == []


@pytest.fixture
def own_group(kube):
    """Installs our CRDs under an API group of this test's own, so that they can stand beside KubeRay's."""
    group = f"{kube.namespace}.example.com"
    definitions = list(yaml.safe_load_all(render()))
    for definition in definitions:
        definition["spec"]["group"] = group
        del definition["spec"]["names"]["categories"]
        definition["metadata"]["name"] = f"{definition['spec']['names']['plural']}.{group}"
    kind = "customresourcedefinition"
    try:
        kube.apply(*definitions)
        eventually(
            lambda: all(condition(kube.get(kind, names.of(d)), "Established")["status"] == "True" for d in definitions)
        )
        yield group
    finally:
        for definition in definitions:
            kube.delete(kind, names.of(definition))


@pytest.mark.exclusive
@pytest.mark.full
def test_a_sample_has_the_same_fingerprints_under_kuberays_crds_and_ours(kube, crds, own_group):
    for file, manifest in ray_samples():
        manifest["metadata"]["namespace"] = kube.namespace
        theirs = dry_run(kube, manifest | {"apiVersion": "ray.io/v1"}, strict=False)
        ours = dry_run(kube, manifest | {"apiVersion": f"{own_group}/v1"})
        assert fingerprints(theirs) == fingerprints(ours) == fingerprints(manifest), file
