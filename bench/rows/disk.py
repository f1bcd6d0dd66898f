"""A day's ledger for 60 RayServices and 5,000 RayJobs, worked out from a snapshot and from a few jobs on real Ray."""

import sqlite3
from contextlib import closing

from bench import workloads
from bench.figures import OURS
from bench.operators import Operator
from bench.stage import Bench
from rayledger_core.state.checkpoints import EVENTS_PER_CHECKPOINT
from tests.support import node
from tests.support.jobs import ray_job
from tests.support.manifests import RAY_VERSION, ray_cluster

SERVICES = 60
JOBS = 5000
REAL_JOBS = 4


async def run(bench: Bench) -> None:
    node.load_image(RAY_VERSION)
    async with bench.stage("disk") as stage:
        with stage.operator() as operator:
            await workloads.start_services(stage, SERVICES, workers=3)
            size, events = await used(operator)
        for run in range(bench.runs):
            # A start takes a snapshot, as each day does.
            with stage.operator() as operator:
                before, (size, events) = size, await used(operator)
                snapshot = size - before
                await workloads.churn(stage, [job(f"job-{run}-{number}") for number in range(REAL_JOBS)], at_once=2)
                before, counted, (size, events) = size, events, await used(operator)
            each, its_events = (size - before) / REAL_JOBS, (events - counted) / REAL_JOBS
            snapshots = 1 + JOBS * its_events // EVENTS_PER_CHECKPOINT
            figures = {
                "A snapshot, MB": snapshot / 1e6,
                "A job, KB": each / 1e3,
                "A day, MB": (snapshots * snapshot + JOBS * each) / 1e6,
            }
            bench.figures.add(OURS, 0, figures | {"A job's events": its_events})


def job(name: str) -> workloads.Json:
    """With a submitter, and a head and a worker of its own."""
    spec = {"rayClusterSpec": ray_cluster(workers=1)["spec"], "shutdownAfterJobFinishes": True}
    manifest: workloads.Json = ray_job(name, "echo done", **spec)
    del manifest["spec"]["clusterSelector"]
    return manifest


async def used(operator: Operator) -> tuple[int, int]:
    """Bytes and events."""
    await operator.settle(10)
    with closing(sqlite3.connect(f"file:{operator.ledger}?mode=ro", uri=True)) as ledger:
        [(size,)] = ledger.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    return size, operator.stored()
