"""KubeRay's CRDs, sample manifests and operator, which are kept outside this repository."""

import functools
import gzip
import os
from pathlib import Path

import pytest
import yaml

from tests.support import http
from tests.support.ports import free_port
from tests.support.process import Process
from tests.support.programs import CHECKOUT, unavailable
from tests.support.waiting import eventually

FOLDER = Path(os.environ.get("KUBERAY_DATA") or CHECKOUT.parent / "shared/kuberay")


class KubeRay(Process):
    """The real operator, on one namespace. With `lease` it elects a leader there, which other tests would notice."""

    def __init__(self, folder, namespace, *more_flags, lease=False, program=None, env=None):
        if not (program := program or os.environ.get("KUBERAY_OPERATOR")):
            pytest.skip("needs KubeRay's operator: set KUBERAY_OPERATOR (see docs/development.md)")
        if not os.access(program, os.X_OK):
            pytest.fail(f"KUBERAY_OPERATOR is {program}, which is not a program", pytrace=False)
        self._probes = f"127.0.0.1:{free_port()}"
        flags = {
            "watch-namespace": namespace,
            "enable-leader-election": str(lease).lower(),
            "leader-election-namespace": namespace,
            "metrics-addr": "0",
            "health-probe-bind-address": self._probes,
        }
        command = [program, *(f"--{name}={value}" for name, value in flags.items()), *more_flags]
        super().__init__(command, folder / "kuberay.log", env=env)

    def wait_leading(self):
        """It is ready before it has the Lease and full caches."""
        eventually(lambda: self.log().count("Starting workers") >= 3)

    def is_ready(self):
        return http.request(f"http://{self._probes}/readyz", timeout=5).status == 200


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


def scheduler_of(sample):
    """The --batch-scheduler that a sample's file is written for, if any."""
    known = {"volcano": "volcano", "yunikorn": "yunikorn", "kai-": "kai-scheduler", "plugins": "scheduler-plugins"}
    return next((scheduler for word, scheduler in known.items() if word in sample.name), None)


def read_manifests(file):
    data = file.read_bytes()
    return parse_manifests(gzip.decompress(data) if file.suffix == ".gz" else data)


def parse_manifests(text):
    return [document for document in yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) if document]
