"""Each service as a process of its own, as the chart runs them, with 10 and with 250 RayServices."""

import asyncio
from contextlib import ExitStack

from bench import usage, workloads
from bench.stage import Bench, Stage
from tests.support import http
from tests.support.nats import NatsServer
from tests.support.process import Process
from tests.support.rayledger import Server, SplitRayledger

SIZES = (10, 250)
SETTLE_SECONDS = 15
REST_SECONDS = 20


async def run(bench: Bench) -> None:
    async with bench.stage("sizing") as stage:
        with ExitStack() as stack:
            processes, store = start(stack, stage)
            started = 0
            for size in map(bench.scaled, SIZES):
                await workloads.start_services(stage, size, first=started, workers=3)
                started = size
                await asyncio.sleep(SETTLE_SECONDS)
                # The page folds history in the store's memory.
                assert "model-0" in http.request(f"{store}/ui/", timeout=120).text
                for _ in range(bench.runs):
                    await measure(bench, processes, size)


def start(stack: ExitStack, stage: Stage) -> tuple[dict[str, Process], str]:
    folder, nats = stage.folder, NatsServer(stage.folder)
    ledger = SplitRayledger(
        folder, stage.kube.namespace, nats.url, f"sqlite:///{folder}/ledger.db", "--reach", "direct"
    )
    alerter = Server(["serve", "alerter", "--nats-url", nats.url], None, folder / "alerter.log")
    for process in (nats, ledger, alerter):
        stack.callback(process.kill)
        process.start()
    return {each.log_file.stem: each for each in (*ledger.services, alerter, nats)}, ledger.url


async def measure(bench: Bench, processes: dict[str, Process], size: int) -> None:
    before = {name: usage.cpu_seconds(each.pid) for name, each in processes.items()}
    await asyncio.sleep(REST_SECONDS)
    for name, process in processes.items():
        resting = 1000 * (usage.cpu_seconds(process.pid) - before[name]) / REST_SECONDS
        bench.figures.add(name, size, {"Peak memory, MB": usage.megabytes(process.pid), "Millicores at rest": resting})
