"""1,000 RayServices to which nothing happens for five minutes."""

import asyncio
import time

from bench import workloads
from bench.figures import OURS
from bench.operators import Operator
from bench.stage import Bench

SERVICES = 1000
SECONDS = 300
SETTLED_AFTER = 20


async def run(bench: Bench) -> None:
    for size, seconds in ((SERVICES, SECONDS), (SERVICES // 10, SECONDS // 5)):
        async with bench.stage("rest") as stage:
            with stage.operator() as operator:
                await workloads.start_services(stage, bench.scaled(size))
                # Kubernetes is still making EndpointSlices when the last service is ready.
                await operator.settle(SETTLED_AFTER)
                for _ in range(bench.runs):
                    bench.figures.add(OURS, bench.scaled(size), await measure(operator, bench.scaled(seconds)))


async def measure(operator: Operator, seconds: float) -> dict[str, float]:
    before, stored = operator.requests(), operator.stored()
    cpu, started = operator.cpu_seconds(), time.monotonic()
    await asyncio.sleep(seconds)
    cores = (operator.cpu_seconds() - cpu) / (time.monotonic() - started)
    return {
        "Cores": cores,
        "API writes but the Lease's": operator.requests()["writes"] - before["writes"],
        "Events stored": operator.stored() - stored,
        "Peak memory, MB": operator.megabytes(),
    }
