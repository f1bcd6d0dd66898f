"""The images and CRDs that the suites expect a cluster to have."""

import subprocess

from tests.kuberay_e2e.suites import Unusable
from tests.support import add_on_crds, node
from tests.support.kube import Kube
from tests.support.turns import lock
from tests.support.waiting import eventually

RAY_IMAGE = "local/kuberay-e2e:2.61.0"
# For each image of `dev/cluster image`: its name, and the names in the suites that it stands in for.
IMAGES = {
    "kuberay-e2e": (RAY_IMAGE, "rayproject/ray:2.51.0", "rayproject/ray:2.52.0"),
    "redis": ("library/redis:7", "library/redis:7.4", "library/redis:7.4.0"),
    "network-tools": ("local/network-tools:1", "rancher/curl:latest", "istio/iptables:1.27-2026-02-26T19-02-11"),
}
TLS_TESTS = "e2e/TestRayClusterTLS"


def check_files(names):
    if _need_cert_manager(names) and not (folder := add_on_crds.FOLDER / "cert-manager").is_dir():
        raise Unusable(f"{TLS_TESTS}* need cert-manager's CRDs in {folder}: set ADD_ON_CRDS (see docs/development.md)")


def _need_cert_manager(names):
    return any(name.startswith(TLS_TESTS) for name in names)


def load_images():
    with lock(node.STATE / "kuberay-e2e-images.lock"):
        loaded = subprocess.check_output(["ctr", "images", "list", "--quiet"], text=True).split()
        for image, names in IMAGES.items():
            full_names = [f"docker.io/{name}" for name in names]
            if set(full_names) - set(loaded):
                node.cluster("image", image)
                subprocess.run(["ctr", "images", "tag", "--force", *full_names], check=True, stdout=subprocess.DEVNULL)


def install_crds(suites, names):
    """Add those of the checkout that the cluster lacks. Other tests may be using those that it has."""
    if _need_cert_manager(names):
        add_on_crds.install_crds("cert-manager")
    kube = Kube("default")

    def served():
        return kube.kubectl("api-resources", "--api-group=ray.io", "-o", "name").split()

    files = (suites.operator / "config/crd/bases").glob("ray.io_*.yaml")
    wanted = {f"{file.stem.removeprefix('ray.io_')}.ray.io": file for file in files}
    for name in wanted.keys() - served():
        kube.kubectl("apply", "--server-side", "-f", str(wanted[name]))
        eventually(lambda name=name: name in served())
