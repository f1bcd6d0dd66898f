"""Runs the benchmarks and prints medians and ratios. Start it with `make bench`."""

import argparse
import asyncio
import os
import signal
import sys
import tempfile
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

from bench.figures import Figures
from bench.releases.cases import CASES
from bench.stage import Bench
from tests.support import node
from tests.support.crds import Crds
from tests.support.turns import turn

ROWS = ("help", "heal", "clusters", "hung", "rest", "jobs", "history", "disk", "sizing", "releases")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)}; default: all")
    parser.add_argument("--runs", type=int, default=3, help="of each measurement; default: 3")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size and duration, for a quick look")
    parser.add_argument("--kuberay", default=os.environ.get("KUBERAY_OPERATOR"), help="default: $KUBERAY_OPERATOR")
    releases = parser.add_argument_group("for the row `releases`")
    releases.add_argument(
        "--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE", help=", ".join(CASES)
    )
    releases.add_argument("--at-once", type=int, default=1, help="how many cases run side by side; default: 1")
    releases.add_argument("--only-kuberay", action="store_true", help="leave rayledger out")
    releases.add_argument("--share", action="store_true", help="do not keep tests off the cluster meanwhile")
    given = parser.parse_args()
    if unknown := [row for row in given.rows if row not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; the rows are {', '.join(ROWS)}")
    if given.runs < 1 or given.scale <= 0 or given.at_once < 1:
        parser.error("--runs, --scale and --at-once must be above 0")
    if (given.only_kuberay or given.share) and given.rows != ["releases"]:
        parser.error("--only-kuberay and --share are for the row `releases` alone")
    if given.only_kuberay and not given.kuberay:
        parser.error("--only-kuberay needs KubeRay's operator; set KUBERAY_OPERATOR")
    if given.kuberay and not (Path(given.kuberay).is_file() and os.access(given.kuberay, os.X_OK)):
        parser.error(f"{given.kuberay} is not a program; name KubeRay's operator, built as docs/development.md says")
    if not node.is_inside():
        parser.error("this must run on the development cluster's node; use `make bench`")
    return given


def main() -> None:
    given, folder = arguments(), Path(tempfile.mkdtemp(prefix="rayledger-bench-"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"Logs are in {folder}.", file=sys.stderr)
    if not given.kuberay:
        print("KUBERAY_OPERATOR is not set, so rayledger runs alone.", file=sys.stderr)
    with nullcontext() if given.share else turn(node.STATE, exclusive=True):
        Crds(exclusive=not given.share).use("v1.7.0")
        for row in given.rows or ROWS:
            bench = Bench(
                folder,
                given.runs,
                given.scale,
                given.kuberay,
                Figures(),
                given.cases,
                given.at_once,
                given.only_kuberay,
            )
            try:
                asyncio.run(import_module(f"bench.rows.{row}").run(bench))
            finally:
                print(f"\n## {row}\n\n{bench.figures.table()}", flush=True)


main()
