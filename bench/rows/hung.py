"""200 RayServices, a tenth with hung dashboards. Others lose their apps, and wait for their config."""

import asyncio
import random
import time

from bench import workloads
from bench.figures import percentile
from bench.stage import Bench, Stage

SERVICES = 200
LOSSES = 100
PAUSE = 0.3
# rayledger backs off from a head that keeps losing its apps, which is not what is measured here.
BETWEEN_RUNS = 20


async def run(bench: Bench) -> None:
    for name, size in bench.sized(SERVICES):
        async with bench.stage(f"hung {name}") as stage:
            with stage.operator(name) as operator:
                await workloads.start_services(stage, size)
                chance, heads = random.Random(1), await workloads.head_addresses(stage)
                chance.shuffle(heads)
                hung, healthy = heads[: size // 10], heads[size // 10 :]
                for address in hung:
                    stage.stand_ins.hang(address)
                for _ in range(bench.runs):
                    await asyncio.sleep(BETWEEN_RUNS)
                    waits = await lose_apps(stage, chance.sample(healthy, min(LOSSES, len(healthy))), chance)
                    figures = {"Config resent, p50, s": percentile(waits, 0.5), "p99, s": percentile(waits, 0.99)}
                    bench.figures.add(name, size, figures | {"Peak memory, MB": operator.megabytes()})


async def lose_apps(stage: Stage, heads: list[str], chance: random.Random) -> list[float]:
    """At random moments, so that none falls in step with an operator's polling."""
    before = len(stage.stand_ins.resends())
    for address in heads:
        stage.stand_ins.lose_apps(address)
        await asyncio.sleep(chance.uniform(0, 2 * PAUSE))
    deadline = time.monotonic() + workloads.PATIENCE
    while len(waits := stage.stand_ins.resends()[before:]) < len(heads):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{len(heads) - len(waits)} heads were never sent their config again")
        await asyncio.sleep(1)
    return waits
