"""`rayledger --help`."""

from bench.commands import timed
from bench.figures import OURS
from bench.stage import Bench


async def run(bench: Bench) -> None:
    timed("--help")
    for _ in range(bench.runs):
        bench.figures.add(OURS, 0, {"--help, s": timed("--help").seconds})
