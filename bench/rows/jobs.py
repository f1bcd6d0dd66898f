"""10,000 RayJobs that come and go, beside 2,000 pods that stay. Then rayledger is killed, and started again."""

import time

from bench import workloads
from bench.figures import OURS
from bench.operators import Operator
from bench.rows import clusters
from bench.stage import Bench, Stage

JOBS = 10_000
HOSTS = 20
# The garbage collector makes 20 requests a second, which clears away two clusters.
OWN_CLUSTER_EVERY = 10
# Deleting clusters at this pace would meet the default cap.
FLAGS = ("--max-deletes-per-minute", "0")


async def run(bench: Bench) -> None:
    tenth, standing = bench.scaled(JOBS // 10), bench.scaled(clusters.CLUSTERS)
    async with bench.stage("jobs") as stage:
        with stage.operator() as operator:
            await clusters.measure(stage, operator, standing)
        for run in range(bench.runs + 1):
            started = time.monotonic()
            with stage.operator(OURS, *FLAGS) as operator:
                await operator.take_over()
                if run:
                    restart = {"Restart, s": time.monotonic() - started, "Its peak, MB": operator.megabytes()}
                    bench.figures.add(OURS, 10 * tenth, restart | {"NATS's part, MB": operator.nats_megabytes()})
                if run < bench.runs:
                    await measure(bench, stage, operator, tenth, standing)


async def measure(bench: Bench, stage: Stage, operator: Operator, tenth: int, standing: int) -> None:
    started, stored, sizes = time.monotonic(), operator.stored(), []
    for first in range(0, 10 * tenth, tenth):
        await workloads.churn(stage, [job(number, standing) for number in range(first, first + tenth)])
        sizes.append(operator.megabytes(peak=False))
        print(f"  {first + tenth} jobs: {sizes[-1]:.0f} MB, {operator.stored() - stored} events", flush=True)
        if first in (0, 9 * tenth):
            figures = {"All done, s": time.monotonic() - started, "Memory then, MB": sizes[-1]}
            bench.figures.add(OURS, first + tenth, figures | {"Peak memory, MB": operator.megabytes()})
    bench.figures.add(OURS, 10 * tenth, {"Growth in the second half, MB": sizes[-1] - sizes[4]})


def job(number: int, standing: int) -> workloads.Json:
    host = None if number % OWN_CLUSTER_EVERY == 0 else f"ray-{number % min(HOSTS, standing)}"
    return workloads.job(f"job-{number}", host)
