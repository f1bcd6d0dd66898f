"""Gives each run an empty namespace, on a quiet machine."""

import asyncio
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from bench import operators, usage
from bench.figures import OURS, Figures
from bench.stand_ins import StandIns
from bench.stand_ins.node import NAME as NODE
from rayledger_runtime import kube as client
from tests.support.kube import Kube
from tests.support.namespaces import create_namespace, remove_namespaces

SLOT = 0
QUIET_CORES = 0.3
# Owners first, since nobody is left to make their children again.
KINDS = ("rayservice", "rayjob", "raycluster", "job", "pod", "service", "endpointslice", "secret", "event")


@dataclass
class Stage:
    folder: Path
    kube: Kube
    api: client.Kube
    """For whatever is timed or done in bulk, since it keeps its connections."""
    stand_ins: StandIns
    kuberay: str | None

    def operator(self, name: str = OURS, *flags: str) -> AbstractContextManager[operators.Operator]:
        return operators.running(name, self.kube, self.folder, self.kuberay, *flags)


@dataclass
class Bench:
    folder: Path
    runs: int
    scale: float
    kuberay: str | None
    figures: Figures
    cases: list[str]
    at_once: int
    only_kuberay: bool

    @property
    def contenders(self) -> list[str]:
        return [*(() if self.only_kuberay else [OURS]), *(operators.FLAGS if self.kuberay else ())]

    def scaled(self, size: int) -> int:
        return max(1, round(size * self.scale))

    def sized(self, size: int) -> list[tuple[str, int]]:
        """Every contender at this size, and then rayledger at a tenth of it."""
        return [*((name, self.scaled(size)) for name in self.contenders), (OURS, self.scaled(size // 10))]

    @asynccontextmanager
    async def stage(self, title: str) -> AsyncIterator[Stage]:
        folder = Path(tempfile.mkdtemp(prefix=f"{title.replace(' ', '-')}-", dir=self.folder))
        remove_namespaces([SLOT])
        await _quiet()
        with ExitStack() as stack:
            kube, stand_ins = create_namespace(SLOT), StandIns(folder)
            stack.callback(_clear, kube)
            stack.callback(stand_ins.kill)
            stand_ins.start()
            async with client.Kube.connect(None) as api:
                yield Stage(folder, kube, api, stand_ins, self.kuberay)


def _clear(kube: Kube) -> None:
    """The garbage collector would take minutes, at its 20 requests a second."""
    for kind in KINDS:
        while kube.request("GET", kube.path(kind), limit=1).json()["items"]:
            if kind.startswith("ray"):
                for held in (each["metadata"] for each in kube.list(kind) if each["metadata"].get("finalizers")):
                    kube.patch(kind, held["name"], {"metadata": {"finalizers": None}})
            kube.request("DELETE", kube.path(kind), gracePeriodSeconds=0, limit=500)
    remove_namespaces([SLOT])
    kube.delete("node", NODE)


async def _quiet() -> None:
    """Kubernetes's controllers go on for a while after the last run's objects are gone."""
    for _ in range(150):
        before = usage.machine_cpu_seconds()
        await asyncio.sleep(2)
        if usage.machine_cpu_seconds() - before < 2 * QUIET_CORES:
            return
    print("  The machine has stayed busy for five minutes, so these figures are doubtful.", file=sys.stderr)
