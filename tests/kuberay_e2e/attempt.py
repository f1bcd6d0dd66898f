"""One run of a suite's program, with a rayledger for each namespace that it makes."""

import asyncio
import os
from contextlib import ExitStack

from tests.kuberay_e2e import go_tests
from tests.kuberay_e2e.downloads import stand_in_downloads
from tests.kuberay_e2e.preparation import RAY_IMAGE, TLS_TESTS
from tests.kuberay_e2e.relay import relay
from tests.support.issuer import StandInIssuer
from tests.support.kube import Kube
from tests.support.manifests import RAY_VERSION
from tests.support.namespaces import remove_namespace
from tests.support.rayledger import Rayledger
from tests.support.volumes import Provisioner

# The environment overrides these.
SETTINGS = {
    "KUBERAY_TEST_RAY_IMAGE": RAY_IMAGE,
    "KUBERAY_TEST_RAY_VERSION": RAY_VERSION,
    "KUBERAY_TEST_EMBEDDED_GCS_FT": "true",
    "KUBERAY_TEST_TIMEOUT_SHORT": "2m",
    "KUBERAY_TEST_TIMEOUT_MEDIUM": "4m",
}
# By the start of the names of the tests that need them.
STAND_INS = {TLS_TESTS: StandInIssuer, "e2e/TestRayClusterEmbeddedGCS": Provisioner}


async def attempt(suites, name, flags, folder):
    """Whether it succeeded. The folder gets its output, its pods' logs, and each rayledger's log and ledger."""
    suite = name.split("/")[0]
    kubeconfig = folder / "kubeconfig"
    env = SETTINGS | os.environ | {"KUBECONFIG": str(kubeconfig), "KUBERAY_TEST_OUTPUT_DIR": str(folder)}
    namespaces = _Namespaces(name, folder)
    try:
        async with relay(kubeconfig, lambda namespace: asyncio.to_thread(namespaces.prepare, namespace)):
            with (folder / "output.log").open("w") as log:
                command = [suites.program(suite), *go_tests.FLAGS, *flags]
                go = await asyncio.create_subprocess_exec(
                    *command, cwd=suites.folder(suite), env=env, stdout=log, stderr=log
                )
            try:
                return await go.wait() == 0
            finally:
                if go.returncode is None:
                    go.kill()
    finally:
        await asyncio.to_thread(namespaces.close)


class _Namespaces(ExitStack):
    """A test has one namespace at a time, so a new one ends what served the last."""

    def __init__(self, name, folder):
        super().__init__()
        self._name, self._folder = name, folder

    def prepare(self, namespace):
        self.close()
        kube, folder = Kube(namespace), self._folder / namespace
        folder.mkdir()
        self.callback(remove_namespace, kube)
        if self._name.startswith("e2erayservice/"):
            self.enter_context(stand_in_downloads(kube, folder))
        stand_ins = [stand_in for start, stand_in in STAND_INS.items() if self._name.startswith(start)]
        for process in (kind(folder, namespace) for kind in (*stand_ins, Rayledger)):
            self.callback(process.kill)
            process.start()
