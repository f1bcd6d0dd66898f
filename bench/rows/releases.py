"""Real Ray under a steady client: what callers get during good and bad releases."""

import asyncio
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import mean
from uuid import uuid4

from bench.figures import OURS
from bench.operators import DEFAULT, TUNED
from bench.releases.cases import CASES
from bench.releases.service import Service
from bench.stage import Bench
from tests.support import node
from tests.support.kube import Kube
from tests.support.kuberay import KubeRay
from tests.support.manifests import RAY_VERSION
from tests.support.namespaces import create_namespace, describe, remove_namespaces
from tests.support.rayledger import Rayledger
from tests.support.traefik import Traefik


async def run(bench: Bench) -> None:
    node.load_image(RAY_VERSION)
    room = asyncio.Semaphore(bench.at_once)

    async def in_turn(case: str, who: str) -> None:
        async with room:
            await measure(bench, case, who)

    # With one service, tuning KubeRay changes nothing.
    contenders = [who for who in bench.contenders if who != TUNED]
    runs = [(case, who) for _ in range(bench.runs) for case in bench.cases for who in contenders]
    ran = (in_turn(case, who) for case, who in runs if who == OURS or CASES[case].with_kuberay)
    if errors := [error for error in await asyncio.gather(*ran, return_exceptions=True) if error]:
        raise BaseExceptionGroup("some cases gave no figures", errors)


async def measure(bench: Bench, case: str, who: str) -> None:
    folder = Path(tempfile.mkdtemp(prefix=f"{case}-{who}-", dir=bench.folder))
    loads = [os.getloadavg()[0]]
    sampling = asyncio.create_task(sample(loads))
    with ExitStack() as stack:
        stack.callback(sampling.cancel)
        kube = stack.enter_context(namespace(folder))
        gateway = Traefik(folder, kube.namespace) if CASES[case].canary else None
        if who == DEFAULT:
            operator = KubeRay(folder, kube.namespace, program=bench.kuberay)
        else:
            operator = Rayledger(folder, kube.namespace, "--reach", "direct")
        for process in filter(None, (gateway, operator)):
            stack.callback(process.kill)
            await asyncio.to_thread(process.start)
        print(f"  {time.strftime('%T')} {case} begins for {who}, in {kube.namespace}.", file=sys.stderr)
        try:
            figures = await CASES[case].run(Service(kube, folder, gateway))
        finally:
            if who == OURS:
                await asyncio.to_thread(operator.cli, "export", "-f", str(folder / "ledger.rayledger"))
        if who == OURS:
            replay = await asyncio.to_thread(operator.json, "replay", exit_code=None)
            figures["differences in replay"] = replay["differences"]
        figures["load average"] = mean(loads)
        bench.figures.add(who, 0, {f"{case}: {name}": value for name, value in figures.items()})


@contextmanager
def namespace(folder: Path) -> Iterator[Kube]:
    slot = f"bench-{uuid4().hex[:6]}"
    kube = create_namespace(slot)
    try:
        yield kube
    finally:
        try:
            (folder / "namespace.txt").write_text(describe(kube))
        finally:
            remove_namespaces([slot])


async def sample(loads: list[float]) -> None:
    while True:
        await asyncio.sleep(5)
        loads.append(os.getloadavg()[0])
