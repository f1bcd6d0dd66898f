"""10,000 RayJobs that come and go, beside 2,000 pods that stay."""

import asyncio
import time

from bench import workloads
from bench.figures import OURS
from bench.rows import clusters
from bench.stage import Bench

JOBS = 10_000
HOSTS = 20
# The garbage collector makes 20 requests a second, which clears away two clusters.
OWN_CLUSTER_EVERY = 10


async def run(bench: Bench) -> None:
    tenth, standing = bench.scaled(JOBS // 10), bench.scaled(clusters.CLUSTERS)
    async with bench.stage("jobs") as stage:
        with stage.operator() as operator:
            await clusters.measure(stage, operator, standing)
        for _ in range(bench.runs):
            # Deleting clusters at this pace would meet the default cap.
            with stage.operator(OURS, "--max-deletes-per-minute", "0") as operator:
                started, sizes = time.monotonic(), []
                for first in range(0, 10 * tenth, tenth):
                    await workloads.churn(stage, [job(number, standing) for number in range(first, first + tenth)])
                    sizes.append(operator.megabytes(peak=False))
                    if first in (0, 9 * tenth):
                        figures = {"All done, s": time.monotonic() - started, "Memory then, MB": sizes[-1]}
                        bench.figures.add(OURS, first + tenth, figures | {"Peak memory, MB": operator.megabytes()})
                bench.figures.add(OURS, 10 * tenth, {"Growth in the second half, MB": sizes[-1] - sizes[4]})
                print(f"  MB after each tenth: {' '.join(f'{size:.0f}' for size in sizes)}", flush=True)
            await asyncio.sleep(1)


def job(number: int, standing: int) -> workloads.Json:
    host = None if number % OWN_CLUSTER_EVERY == 0 else f"ray-{number % min(HOSTS, standing)}"
    return workloads.job(f"job-{number}", host)
