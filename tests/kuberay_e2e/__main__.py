"""Runs KubeRay's end-to-end suites, unmodified, against rayledger. See docs/kuberay-tests.md."""

import argparse
import asyncio
import functools
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.kuberay_e2e import preparation
from tests.kuberay_e2e.attempt import attempt
from tests.kuberay_e2e.cases import run_cases
from tests.kuberay_e2e.results import Results
from tests.kuberay_e2e.suites import Suites, Unusable
from tests.support import node
from tests.support.programs import CHECKOUT


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.kuberay_e2e", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="SUITE[/TEST[/SUBTEST]]", help="what to run; by default, everything"
    )
    parser.add_argument("--source", required=True, type=_path, help="a checkout of KubeRay 1.7.0")
    parser.add_argument("--results", type=_path, default="/var/tmp/rayledger-kuberay-e2e", help="default: %(default)s")
    parser.add_argument("--resume", action="store_true", help="run only the cases that failed or have no result")
    parser.add_argument("--report", action="store_true", help="run nothing, and print the results so far")
    parser.add_argument("--jobs", type=int, choices=range(1, 9), default=1, metavar="N", help="run N tests at once")
    options = parser.parse_intermixed_args()
    try:
        suites = Suites(options.source, options.results / "programs")
        if not node.is_inside():
            suites.compile()
        names = suites.select(options.names)
        if not options.report:
            preparation.check_files(names)
    except Unusable as error:
        parser.error(str(error))
    results = Results(options.results)
    if not options.report:
        if not node.is_inside():
            _enter_cluster(options)
        if not options.resume:
            for name in names:
                results.forget(name)
        preparation.load_images()
        preparation.install_crds(suites, names)
        try:
            asyncio.run(_run(suites, names, results, options.jobs))
        except (KeyboardInterrupt, asyncio.CancelledError):
            print("Interrupted. Go on with --resume.", file=sys.stderr)
    print(f"\n{results.table(names)}")
    return 0 if results.is_accepted(*names) else 1


def _path(text):
    return Path(text).expanduser().resolve()


def _enter_cluster(options):
    """Become the same command on the cluster's network, starting a cluster if none is up."""
    cluster = CHECKOUT / "dev/cluster"
    for image in preparation.IMAGES:
        subprocess.run([cluster, "build", image], check=True)
    command = [
        sys.executable,
        "-m",
        __package__,
        *sys.argv[1:],
        "--source",
        options.source,
        "--results",
        options.results,
    ]
    os.execv(cluster, [cluster, "with", cluster, "exec", *command])


async def _run(suites, names, results, jobs):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    waiting = iter(names)

    async def work():
        for name in waiting:
            await run_cases(name, results, _commit(), functools.partial(attempt, suites))

    async with asyncio.TaskGroup() as tasks:
        for _ in range(jobs):
            tasks.create_task(work())


def _commit():
    describe = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    return subprocess.run(describe, cwd=CHECKOUT, capture_output=True, text=True).stdout.strip()


if __name__ == "__main__":
    sys.exit(main())
