"""Narrowing, pruning and a full disk, under `rayledger run` on real pods."""

import json
import os

import pytest

from tests.support import http
from tests.support.clusters import GROUP, await_ready, change
from tests.support.disks import mounted
from tests.support.kube import name_of
from tests.support.manifests import sleeping_cluster
from tests.support.outages import run, succeeding
from tests.support.rayledger import Rayledger
from tests.support.waiting import consistently, eventually

pytestmark = pytest.mark.full


def test_narrowed_and_pruned_history_replays(kube, new_namespace, rayledger, tmp_path):
    other = new_namespace()
    ledger = rayledger("--retain-megabytes", "1", namespace=f"{kube.namespace},{other.namespace}")
    hopeless = sleeping_cluster("hopeless")
    hopeless["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0] |= {
        "image": "local/absent:1",
        "imagePullPolicy": "Never",
    }
    kube.apply(sleeping_cluster(workers=1), hopeless)
    other.apply(sleeping_cluster("confidential", workers=1))
    await_ready(kube, 1)
    (incident,) = eventually(lambda: [each for each in ledger.json("incidents") if "hopeless" in each["object"]], 60)
    change(kube, f"{GROUP}/replicas", 2)
    await_ready(kube, 2)

    ledger.cli("export", "-n", kube.namespace, "-f", tmp_path / "ours")
    ours = succeeding("--ledger", tmp_path / "ours")
    replayed = json.loads(ours("replay", "-o", "json"))
    assert (replayed["decisions"] > 0, replayed["skipped"]) == (True, 0)
    assert "local/absent:1" in ours("why", "raycluster/hopeless")
    assert run("timeline", "raycluster/confidential", "--ledger", tmp_path / "ours")[0] == 2

    kube.delete("raycluster", "hopeless")
    for _ in range(14):
        kube.patch("raycluster", "ray", {"metadata": {"annotations": {"noise": os.urandom(80_000).hex()}}})
        kube.patch("raycluster", "ray", {"metadata": {"annotations": {"noise": None}}})
    eventually(lambda: (pruned := ledger.json("verify")["pruned"]) and pruned["kept"], 90, interval=3)
    change(kube, f"{GROUP}/replicas", 1)
    await_ready(kube, 1)
    assert ledger.json("replay")["decisions"] > 0
    assert "local/absent:1" in ledger.cli("postmortem", incident["id"])
    assert "replicas: 1" in ledger.cli("show", "raycluster/ray")


def test_a_full_disk_harms_no_workload_and_passes(kube, supervise, tmp_path):
    with mounted(tmp_path / "data", megabytes=200) as disk:
        ledger = supervise(Rayledger(tmp_path, kube.namespace, "--stream-max-megabytes", "32"))
        kube.apply(sleeping_cluster(workers=1))
        await_ready(kube, 1)
        pods = set(map(name_of, kube.pods()))

        # The ledger stops early, which leaves NATS the room to carry on.
        disk.fill(leaving=8 << 20)
        eventually(lambda: "disk is full" in http.request(f"{ledger.url}/readyz").text)
        assert "rayledger_store_writable 0" in http.request(f"{ledger.url}/metrics").text
        change(kube, f"{GROUP}/replicas", 2)
        await_ready(kube, 2)

        disk.empty()
        ledger.wait_ready()
        eventually(lambda: "replicas 1 -> 2" in ledger.cli("timeline", "raycluster/ray"))
        assert "cannot write the ledger" in ledger.log()
        assert "Gap" not in ledger.cli("timeline", "raycluster/ray")

        # With no room at all, nats-server hangs until `run` starts it again.
        disk.fill()
        change(kube, f"{GROUP}/replicas", 3)
        consistently(lambda: ledger.running and pods <= set(map(name_of, kube.pods(ready=True))), 3)

        disk.empty()
        await_ready(kube, 3)
        assert ledger.json("verify")["ok"]
        ledger.kill()
