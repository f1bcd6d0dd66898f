"""A stand-in for a volume provisioner, which the development cluster lacks.

    dev/cluster exec .venv/bin/python -m tests.support.volumes [NAMESPACE…]

Each claim that names no storage class gets a folder of the node, which is removed once the claim has been deleted.
Sizes and access modes are not enforced, and nothing is ever attached. With no namespace, it serves all of them.
"""

import shutil
import signal
import sys
import time
from datetime import datetime

from tests.support import node
from tests.support.kube import Kube, name_of
from tests.support.process import Process
from tests.support.programs import CHECKOUT

FOLDERS = node.STATE / "volumes"
LABEL = "stand-in-volume"
READY = "the stand-in provisioner is running"


class Provisioner(Process):
    def __init__(self, folder, *namespaces):
        super().__init__([sys.executable, "-m", __name__, *namespaces], folder / "provisioner.log", cwd=CHECKOUT)

    def is_ready(self):
        return READY in self.log()


def folder_of(claim):
    """Where the node keeps a claim's files."""
    return FOLDERS / f"pvc-{claim['metadata']['uid']}"


def _provision(kube, claim):
    folder, spec = folder_of(claim), claim["spec"]
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o777)
    volume = {
        "capacity": spec["resources"]["requests"],
        "accessModes": spec["accessModes"],
        "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
        "hostPath": {"path": str(folder), "type": "Directory"},
    }
    metadata = {"name": folder.name, "labels": {LABEL: "true"}}
    kube.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": volume})


def _wake_scheduler(kube, claim):
    """It can try a pod just before its cache has the binding, and then waits five minutes or for a volume's edit."""
    if time.time() - datetime.fromisoformat(claim["metadata"]["creationTimestamp"]).timestamp() < 30:
        kube.patch("persistentvolume", folder_of(claim).name, {"metadata": {"annotations": {LABEL: str(time.time())}}})


def _reconcile(kube, namespaces):
    for claim in kube.request("GET", "/api/v1/persistentvolumeclaims").json()["items"]:
        served = not namespaces or claim["metadata"]["namespace"] in namespaces
        if served and not claim["spec"].get("storageClassName") and not claim["spec"].get("volumeName"):
            _provision(kube, claim)
        elif served and claim["status"]["phase"] == "Bound" and folder_of(claim).exists():
            _wake_scheduler(kube, claim)
    # Those of every namespace, since a test's provisioner ends before its claims are deleted.
    for volume in kube.list("persistentvolume", LABEL):
        if volume["status"]["phase"] == "Released":
            shutil.rmtree(FOLDERS / name_of(volume), ignore_errors=True)
            kube.delete("persistentvolume", name_of(volume))


def main(namespaces):
    if not node.is_inside():
        sys.exit("run this on the development cluster's node, with dev/cluster exec")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    print(READY, flush=True)
    while True:
        try:
            _reconcile(Kube("default"), namespaces)
        except OSError as error:
            print(f"trying again: {error}", flush=True)
        time.sleep(1)


if __name__ == "__main__":
    main(sys.argv[1:])
