"""Plays the cases of the corpus that follow an incident's advice. With RECORD_CORPUS set, it plays and saves any."""

import os
from contextlib import closing

import pytest

from tests.corpus.labels import all_cases
from tests.corpus.scene import Scene
from tests.support.accounts import kubeconfig
from tests.support.chart import of_kind, render
from tests.support.kube import Kube, name_of

RECORDING = bool(os.environ.get("RECORD_CORPUS"))
OBSERVER = "corpus-observer"


def default_rights(folder):
    """The environment of a program that may do just what the chart's watcher and prober may, by default."""
    roles = [each for each in of_kind(render(), "ClusterRole") if "reader" not in name_of(each)]
    common = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": OBSERVER}}
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": OBSERVER},
        "subjects": [{"kind": "ServiceAccount", "name": OBSERVER, "namespace": "default"}],
    }
    (kube := Kube("default")).apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": OBSERVER}},
        common | {"kind": "ClusterRole", "rules": [rule for role in roles for rule in role["rules"]]},
        common | {"kind": "ClusterRoleBinding"} | binding,
    )
    return {"KUBECONFIG": str(kubeconfig(kube, OBSERVER, folder))}


@pytest.mark.full
@pytest.mark.timeout(900)
@pytest.mark.parametrize("case", [each for each in all_cases() if RECORDING or each.advice], ids=lambda each: each.name)
def test_case(case, kube, rayledger, ray_image, evidence, tmp_path):
    for image in ("2.61.0", "2.41.0", "2.9.3", "redis"):
        ray_image(image)
    ledgers = {"manage": rayledger("--reach", "direct", "--capture-logs", wait=False)}
    if RECORDING:
        ledgers["observe"] = rayledger("--reach", "direct", mode="observe", env=default_rights(tmp_path), wait=False)
    for each in ledgers.values():
        each.wait_ready()
    with closing(Scene(case, kube, ledgers, saves=RECORDING)) as scene:
        case.run(scene)
        scene.conclude()
