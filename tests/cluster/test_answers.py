"""What `why`, `incidents` and the page say of a real cluster, while they can see it and once they cannot."""

import subprocess
import time

import pytest

from tests.support import http
from tests.support.manifests import sleeping_cluster
from tests.support.programs import RAYLEDGER
from tests.support.waiting import eventually

pytestmark = pytest.mark.full


@pytest.mark.timeout(600)
def test_answers_name_the_cluster_and_admit_what_is_not_seen(kube, split_rayledger):
    ledger = split_rayledger("--cluster-name", "prod-eu")
    kube.apply(sleeping_cluster())

    def why():
        return ledger.cli("why", "raycluster/ray", exit_code=None)

    # Its head runs no Ray.
    eventually(lambda: ledger.json("why", "raycluster/ray")["state"] == "unconfirmed", 180, interval=3)
    assert "cluster prod-eu" in why() and "prod-eu" in http.request(f"{ledger.url}/ui/").text
    glance = [RAYLEDGER, "why", "raycluster/ray", "-n", kube.namespace, "--installation", "absent"]
    said = subprocess.run(glance, capture_output=True, text=True, timeout=120).stdout
    assert "one look" in said and "   cluster " in said and "not recorded" not in said

    def page():
        return http.request(f"{ledger.url}/ui/").text

    for name in ("watcher", "prober", "reconciler"):
        eventually(lambda: "CANNOT SEE" not in page(), 90, interval=1)
        getattr(ledger, name).kill()
        killed_at = time.monotonic()
        eventually(lambda: "CANNOT SEE since" in page(), 30, interval=1)
        print(f"a dead {name} shows after {time.monotonic() - killed_at:.0f} s")
        assert why().startswith("CANNOT SEE since")
        assert ledger.json("why", "raycluster/ray")["state"] == "unknown"
        assert ledger.cli("incidents", exit_code=None).startswith("CANNOT SEE since")
        getattr(ledger, name).start(wait=False)
