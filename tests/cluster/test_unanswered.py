"""A request that NATS does not answer is asked again, wherever it was made. It ends no service."""

import sys

from tests.support import http, unanswered
from tests.support.alerting import receivers_file
from tests.support.alerting import rig as rig
from tests.support.manifests import sleeping_cluster
from tests.support.rayledger import Rayledger
from tests.support.waiting import eventually


def test_every_service_starts_and_works_though_each_kind_of_request_goes_unanswered(kube, supervise, rig, tmp_path):
    hook = rig.inbox()
    flags = "--alerts", receivers_file(tmp_path, hook.as_webhook()), "--subscriber", "pager"
    server = Rayledger(tmp_path, kube.namespace, *flags, "--nats-wait-seconds", "60")
    server.command[:1] = [sys.executable, "-m", unanswered.__name__]
    supervise(server)
    cluster = sleeping_cluster("ray")
    group = cluster["spec"]["workerGroupSpecs"][0]
    group["minReplicas"] = group["maxReplicas"] + 1
    kube.apply(cluster)
    eventually(lambda: [status for status, _ in hook.story] == ["firing"])

    assert server.stop() == 0
    group["minReplicas"] = 0
    kube.apply(cluster)
    server.start()
    eventually(lambda: hook.story[-1][0] == "resolved")
    eventually(kube.pods)
    eventually(lambda: "downtime" in {gap["cause"] for gap in http.request(f"{server.url}/api/v1/gaps").json()["gaps"]})

    lost = " ".join(line for line in server.log().splitlines() if line.startswith(unanswered.SAID))
    for service in ("watcher", "reconciler", "prober", "store", "alerter"):
        assert f"rayledger_{service}." in lost
    assert "Traceback" not in server.log()
