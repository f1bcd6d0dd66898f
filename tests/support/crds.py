"""Which Ray CRDs the cluster has."""

import os
import subprocess
import time

from tests.support.kube import Kube, condition, name_of
from tests.support.kuberay import FOLDER, kuberay_crds, parse_manifests
from tests.support.node import STATE
from tests.support.programs import RAYLEDGER
from tests.support.turns import lock
from tests.support.waiting import eventually

# In CI, missing data must fail the run.
DEFAULT = "v1.7.0" if FOLDER.is_dir() or os.environ.get("CI") else "own"
CRD = "customresourcedefinition"
# Parsing KubeRay's CRDs takes seconds, so this file says which are installed.
INSTALLED = STATE / "crds"


class Crds:
    def __init__(self, *, exclusive):
        self._exclusive = exclusive
        self._kube = Kube("default")

    def use(self, source):
        """Switch to a KubeRay version, to "own" (`rayledger crds`) or to None. Existing objects are kept."""
        assert self._exclusive or source == DEFAULT, "a test that changes the CRDs must be marked `exclusive`"
        with lock(STATE / "crds.lock"):
            if source == DEFAULT and INSTALLED.exists() and INSTALLED.read_text() == self._fingerprint(source):
                return
            self._install(_definitions(source))
            INSTALLED.write_text(self._fingerprint(source))

    def _present(self):
        only_metadata = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
        items = self._kube.request("GET", self._kube.path(CRD), headers=only_metadata).json()["items"] or []
        return {name_of(item): item["metadata"] for item in items if name_of(item).endswith(".ray.io")}

    def _fingerprint(self, source):
        """RayCronJob's CRD is an add-on, which a test may install beside others that are running."""
        present = (metadata for name, metadata in self._present().items() if name != "raycronjobs.ray.io")
        return repr([source, *((metadata["uid"], metadata["generation"]) for metadata in present)])

    def _install(self, definitions):
        kube, present = self._kube, self._present()
        wanted = {name_of(definition): definition for definition in definitions}
        for name in present.keys() - wanted.keys():
            kube.delete(CRD, name)
        for name, definition in wanted.items():
            if name in present:
                kube.patch(CRD, name, [{"op": "replace", "path": "/spec", "value": definition["spec"]}])
            else:
                kube.request("POST", kube.path(CRD), definition)
        eventually(lambda: self._present().keys() == wanted.keys())
        for name in wanted:
            eventually(lambda name=name: condition(kube.get(CRD, name), "Established")["status"] == "True")
        time.sleep(1)  # The API server adopts a changed schema shortly after storing it, and gives no sign.


def _definitions(source):
    if source is None:
        return []
    if source == "own":
        return parse_manifests(subprocess.run([RAYLEDGER, "crds"], stdout=subprocess.PIPE, check=True).stdout)
    return kuberay_crds(source)
