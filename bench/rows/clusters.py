"""500 RayClusters of a head and three workers, from the first being applied until all are ready."""

import asyncio
import time

from bench import usage, workloads
from bench.operators import Operator
from bench.stage import Bench, Stage
from rayledger_proto.base import Json

CLUSTERS = 500
WORKERS = 3


async def run(bench: Bench) -> None:
    for _ in range(bench.runs):
        for name, size in bench.sized(CLUSTERS):
            async with bench.stage(f"clusters {name}") as stage:
                with stage.operator(name) as operator:
                    bench.figures.add(name, size, await measure(stage, operator, size))


def is_ready(cluster: Json) -> bool:
    status = cluster.get("status", {})
    return status.get("state") == "ready" and status.get("readyWorkerReplicas") == WORKERS


async def measure(stage: Stage, operator: Operator, size: int) -> dict[str, float]:
    manifests = [workloads.cluster(f"ray-{number}", WORKERS) for number in range(size)]
    before, cpu, machine = operator.requests(), operator.cpu_seconds(), usage.machine_cpu_seconds()
    started = time.monotonic()
    await asyncio.gather(workloads.until(stage, "RayCluster", size, is_ready), workloads.create(stage, manifests))
    seconds, cpu, machine = (
        time.monotonic() - started,
        operator.cpu_seconds() - cpu,
        usage.machine_cpu_seconds() - machine,
    )
    # Events and last touches to the status may follow readiness, and count too.
    after = before
    while after["writes"] != (after := operator.requests())["writes"]:
        await asyncio.sleep(3)
    return {
        "All ready, s": seconds,
        "API writes": after["writes"] - before["writes"],
        "API reads": after["reads"] - before["reads"],
        "The operator's CPU, s": cpu,
        "Everything else's CPU, s": machine - cpu,
        "Peak memory, MB": operator.megabytes(),
    }
