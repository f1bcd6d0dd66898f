"""KubeRay's CRDs and sample manifests, which are test data kept outside this repository."""

import functools
import gzip
import os
from pathlib import Path

import yaml

from tests.support.programs import CHECKOUT, unavailable

FOLDER = Path(os.environ.get("KUBERAY_DATA") or CHECKOUT.parent / "shared/kuberay")


def kuberay_data():
    """The folder with `crds/VERSION/` and `samples/`. Without it the test is skipped, or in CI fails."""
    if not (FOLDER / "crds").is_dir():
        unavailable("needs KubeRay's CRDs and samples: set KUBERAY_DATA (see docs/development.md)")
    return FOLDER


@functools.cache
def kuberay_crds(version="v1.7.0"):
    """That release's CRDs. They are slow to parse and so are shared: do not change them."""
    files = sorted((kuberay_data() / "crds" / version).glob("*.yaml*"))
    if not files:
        unavailable(f"needs KubeRay's {version} CRDs in {FOLDER / 'crds' / version}")
    return [crd for file in files for crd in read_manifests(file)]


def kuberay_samples():
    """The paths of the sample manifests."""
    return sorted((kuberay_data() / "samples").glob("*.yaml"))


def read_manifests(file):
    data = file.read_bytes()
    return parse_manifests(gzip.decompress(data) if file.suffix == ".gz" else data)


def parse_manifests(text):
    return [document for document in yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) if document]
