"""Each service's memory and CPU, by RayServices: `dev/cluster exec .venv/bin/python -m bench.sizing 10 250`."""

import os
import re
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from bench.stand_ins.node import NAME as NODE
from rayledger_proto.base import Json
from tests.support import http, node
from tests.support.crds import DEFAULT, Crds
from tests.support.kube import Kube, is_ready
from tests.support.manifests import ray_service
from tests.support.namespaces import create_namespace, remove_namespaces
from tests.support.nats import NatsServer
from tests.support.process import Process
from tests.support.rayledger import Server, SplitRayledger
from tests.support.turns import turn
from tests.support.waiting import eventually

WORKERS = 3
SETTLE_SECONDS = 15
REST_SECONDS = 30


def cpu_seconds(process: Process) -> float:
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(process: Process) -> int:
    [kilobytes] = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(kilobytes) >> 10


def service(number: int) -> Json:
    manifest: Json = ray_service(f"model-{number}", workers=WORKERS)
    cluster = manifest["spec"]["rayClusterConfig"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        group["template"]["spec"]["nodeName"] = NODE
    return manifest


def start(stack: ExitStack, kube: Kube, folder: Path) -> tuple[dict[str, Process], str]:
    nats = NatsServer(folder)
    ledger = SplitRayledger(folder, kube.namespace, nats.url, f"sqlite:///{folder}/ledger.db", "--reach", "direct")
    alerter = Server(["serve", "alerter", "--nats-url", nats.url], None, folder / "alerter.log")
    for process in (
        Process([sys.executable, "-m", "bench.stand_ins"], folder / "stand-ins.log"),
        nats,
        ledger,
        alerter,
    ):
        stack.callback(process.kill)
        process.start()
    return {each.log_file.stem: each for each in (*ledger.services, alerter, nats)}, ledger.url


def measure(kube: Kube, processes: dict[str, Process], store: str, count: int) -> None:
    started = time.monotonic()
    for number in range(len(kube.list("rayservice")), count):
        kube.apply(service(number))
    eventually(lambda: all(map(is_ready, kube.list("rayservice"))), 60 + 2 * count, interval=5)
    print(f"{count} RayServices, {len(kube.pods())} pods, ready after {time.monotonic() - started:.0f} s")
    time.sleep(SETTLE_SECONDS)
    before, events = {name: cpu_seconds(each) for name, each in processes.items()}, stored(store)
    time.sleep(REST_SECONDS)
    resting = {name: (cpu_seconds(each) - before[name]) / REST_SECONDS for name, each in processes.items()}
    print(f"{events} events stored, and {stored(store) - events} more at rest")
    # The page folds history in the store's memory.
    assert "model-0" in http.request(f"{store}/ui/", timeout=120).text
    print(f"{'':<12}{'peak MiB':>10}{'CPU s so far':>16}{'millicores at rest':>20}")
    for name, process in processes.items():
        print(f"{name:<12}{peak_megabytes(process):>10}{before[name]:>16.1f}{1000 * resting[name]:>20.0f}")


def stored(store: str) -> int:
    return int(http.request(f"{store}/api/v1/head").json()["events"])


def main(counts: list[int]) -> None:
    with ExitStack() as stack:
        slots = stack.enter_context(turn(node.STATE, exclusive=True))
        Crds(exclusive=True).use(DEFAULT)
        kube = create_namespace(slots[0])
        stack.callback(kube.delete, "node", NODE)
        stack.callback(remove_namespaces, slots)
        folder = Path(tempfile.mkdtemp(prefix="rayledger-sizing-"))
        print(f"logs are in {folder}")
        processes, store = start(stack, kube, folder)
        for count in sorted(counts):
            measure(kube, processes, store, count)


if __name__ == "__main__":
    if not node.is_inside() or not "".join(sys.argv[1:]).isdecimal():
        sys.exit(__doc__)
    main(list(map(int, sys.argv[1:])))
