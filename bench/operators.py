"""The contenders. Each runs as the same ServiceAccount, whose requests the API server counts."""

import asyncio
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench import usage
from bench.figures import OURS
from tests.support import accounts, http
from tests.support.kube import Kube
from tests.support.kuberay import KubeRay
from tests.support.process import Process
from tests.support.rayledger import Rayledger

DEFAULT, TUNED = "KubeRay", "KubeRay tuned"
FLAGS = {DEFAULT: [], TUNED: ["--reconcile-concurrency=10", "--qps=1000", "--burst=2000"]}
ACCOUNT = "operator"
WRITES = ["create", "update", "patch", "delete", "deletecollection"]
# The first that matches takes a request. All are exempt, so the API server's fairness queues hold nobody back.
FLOWS = {"leases": (["*"], ["leases"]), "writes": (WRITES, ["*"]), "reads": (["*"], ["*"])}


@dataclass
class Operator:
    name: str
    process: Process
    kube: Kube

    def __post_init__(self) -> None:
        self._pids = usage.family(self.process.pid)

    def cpu_seconds(self) -> float:
        return usage.cpu_seconds(*self._pids)

    def megabytes(self, *, peak: bool = True) -> float:
        return usage.megabytes(*self._pids, peak=peak)

    def nats_megabytes(self) -> float:
        return usage.megabytes(*self._pids[1:])

    def requests(self) -> dict[str, float]:
        """The account's `writes` and `reads` so far, and apart from them those for `leases`."""
        metrics = self.kube.request("GET", "/metrics").text
        counts = re.findall(r'flowcontrol_dispatched_requests_total\{flow_schema="bench-(\w+)".*\} (\S+)', metrics)
        return dict.fromkeys(FLOWS, 0.0) | {flow: float(count) for flow, count in counts}

    def stored(self) -> int:
        """The events in rayledger's ledger."""
        return int(http.request(f"{self.process.url}/api/v1/head", timeout=60).json()["events"])

    @property
    def ledger(self) -> Path:
        return Path(self.process.data_dir, "ledger.db")

    async def take_over(self) -> None:
        """Until rayledger manages. It is ready sooner, while it waits out its predecessor's Lease."""
        async with asyncio.timeout(600):
            while not self._manages():
                await asyncio.sleep(0.5)

    def _manages(self) -> bool:
        metrics, ready = (http.request(f"{self.process.url}/{route}", timeout=60) for route in ("metrics", "readyz"))
        return "rayledger_reconciler_active 1" in metrics.text and ready.status == 200

    async def settle(self, seconds: float) -> None:
        """Until rayledger has stored nothing for that long."""
        async with asyncio.timeout(3600):
            stored = -1
            while stored != (stored := self.stored()):
                await asyncio.sleep(seconds)


@contextmanager
def running(name: str, kube: Kube, folder: Path, kuberay: str | None, *flags: str) -> Iterator[Operator]:
    """On the namespace of `kube`, holding a Lease. `flags` are for rayledger."""
    env = {"KUBECONFIG": str(_account(kube, folder))}
    if name == OURS:
        process = Rayledger(folder, kube.namespace, "--reach", "direct", *flags, env=env)
    else:
        process = KubeRay(folder, kube.namespace, *FLAGS[name], lease=True, program=kuberay, env=os.environ | env)
    try:
        process.start()
        if name != OURS:
            process.wait_leading()
        yield Operator(name, process, kube)
    finally:
        process.kill()


def _account(kube: Kube, folder: Path) -> Path:
    accounts.account(kube, ACCOUNT)
    subject = {"kind": "ServiceAccount", "name": ACCOUNT, "namespace": kube.namespace}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
    binding = {"kind": "ClusterRoleBinding", "metadata": {"name": "bench"}, "roleRef": role, "subjects": [subject]}
    kube.apply({"apiVersion": "rbac.authorization.k8s.io/v1", **binding})
    for precedence, (flow, (verbs, resources)) in enumerate(FLOWS.items(), 10):
        anywhere = {"apiGroups": ["*"], "namespaces": ["*"], "clusterScope": True}
        rule = {
            "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"name": ACCOUNT, "namespace": kube.namespace}}],
            "resourceRules": [{"verbs": verbs, "resources": resources, **anywhere}],
        }
        spec = {"matchingPrecedence": precedence, "priorityLevelConfiguration": {"name": "exempt"}, "rules": [rule]}
        schema = {"kind": "FlowSchema", "metadata": {"name": f"bench-{flow}"}, "spec": spec}
        kube.apply({"apiVersion": "flowcontrol.apiserver.k8s.io/v1", **schema})
    return accounts.kubeconfig(kube, ACCOUNT, folder, hours=24)
