"""The CRDs of cert-manager, Volcano, scheduler-plugins, OpenShift and RayCronJob, kept outside this repository."""

import os
from pathlib import Path

from tests.support.crds import CRD
from tests.support.kube import Kube, condition, name_of
from tests.support.kuberay import read_manifests
from tests.support.node import STATE
from tests.support.programs import CHECKOUT, unavailable
from tests.support.turns import lock
from tests.support.waiting import eventually

FOLDER = Path(os.environ.get("ADD_ON_CRDS") or CHECKOUT.parent / "shared/crds")


def definitions(project):
    """Without the files the test is skipped, or in CI fails."""
    if not (files := sorted((FOLDER / project).glob("*.yaml*"))):
        unavailable(f"needs the CRDs of {project}: set ADD_ON_CRDS (see docs/development.md)")
    return [crd for file in files for crd in read_manifests(file)]


def install_crds(*projects):
    """Each is a folder's name. The CRDs stay, and no controller runs for them."""
    kube = Kube("default")
    with lock(STATE / "add-on-crds.lock"):
        for crd in (crd for project in projects for crd in definitions(project)):
            if kube.find(CRD, name_of(crd)) is None:
                kube.request("POST", kube.path(CRD), crd)
            eventually(lambda crd=crd: condition(kube.get(CRD, name_of(crd)), "Established")["status"] == "True")


def remove_crds(*projects):
    """With all their objects, so only for an `exclusive` test."""
    kube, names = Kube("default"), [name_of(crd) for project in projects for crd in definitions(project)]
    for name in names:
        kube.delete(CRD, name)
    eventually(lambda: all(kube.find(CRD, name) is None for name in names))
