"""Cut off from the real API server in several ways, rayledger says so within 30 s and records from when."""

import os
import signal
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from rayledger_proto.gaps import Gap
from tests.support import http
from tests.support.accounts import account, kubeconfig
from tests.support.kube import name_of
from tests.support.manifests import sleeping_cluster
from tests.support.tcp_proxy import proxied_api
from tests.support.waiting import consistently, eventually

pytestmark = pytest.mark.full
HEAD = "ray.io/node-type=head"
WATCHING = {"apiGroups": ["", "ray.io", "discovery.k8s.io"], "resources": ["*"], "verbs": ["get", "list", "watch"]}


def gaps(ledger):
    said = (Gap(**gap) for gap in http.request(f"{ledger.url}/api/v1/gaps").json()["gaps"])
    return [gap for gap in {gap.id: gap for gap in said}.values() if gap.cause != "prober-silent"]


def lose_the_head(kube):
    (head,) = kube.pods(HEAD)
    kube.delete("pod", name_of(head), grace=0)
    return name_of(head), datetime.now(UTC)


def assert_recovers(kube, ledger, lost_at, head, deleted_at):
    eventually(lambda: [pod for pod in kube.pods(HEAD, ready=True) if name_of(pod) != head], 180)
    eventually(lambda: (found := gaps(ledger)) and all(gap.until for gap in found), 90)
    (gap,) = (gap for gap in gaps(ledger) if gap.until > lost_at)
    assert lost_at - timedelta(seconds=22) < gap.since <= lost_at and deleted_at < gap.until
    # A snapshot may come before the watch is resumed.
    told = [each for each in ledger.json("timeline", "raycluster/ray") if each["kind"] in ("head-deleted", "missing")]
    assert told and all(each["noticed"] for each in told)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("cut", ["refuse", "drop_all", "drop_open"])
def test_a_cut_is_a_gap_from_the_last_proof(kube, rayledger, tmp_path, cut):
    with proxied_api(tmp_path) as (proxy, env):
        ledger = rayledger(env=env)
        kube.apply(sleeping_cluster())
        eventually(lambda: kube.pods(HEAD, ready=True), 120)
        getattr(proxy, cut)()
        lost_at = datetime.now(UTC)
        head, deleted_at = lose_the_head(kube)
        eventually(lambda: gaps(ledger), 30, interval=0.5)
        print(f"{cut}: a gap after {(datetime.now(UTC) - lost_at).total_seconds():.0f} s")
        if cut != "drop_open":
            assert gaps(ledger)[-1].until is None
            assert ledger.cli("why", "raycluster/ray").startswith("CANNOT SEE")
            assert ledger.cli("incidents", exit_code=None).startswith("CANNOT SEE")
            assert http.request(f"{ledger.url}/readyz").status == 503
        proxy.mend()
        assert_recovers(kube, ledger, lost_at, head, deleted_at)


@pytest.mark.timeout(600)
def test_a_pause_is_a_gap_from_the_last_proof(kube, rayledger):
    ledger = rayledger()
    kube.apply(sleeping_cluster())
    eventually(lambda: kube.pods(HEAD, ready=True), 120)
    with Path(f"/proc/{ledger.pid}/task/{ledger.pid}/children").open() as children:
        frozen = [ledger.pid, *map(int, children.read().split())]
    lost_at = datetime.now(UTC)
    try:
        for pid in frozen:
            os.kill(pid, signal.SIGSTOP)
        head, deleted_at = lose_the_head(kube)
        time.sleep(40)
    finally:
        for pid in frozen:
            os.kill(pid, signal.SIGCONT)
    assert_recovers(kube, ledger, lost_at, head, deleted_at)


@pytest.mark.timeout(600)
def test_two_seconds_of_latency_leave_no_gap(kube, rayledger, tmp_path):
    with proxied_api(tmp_path) as (proxy, env):
        ledger = rayledger(mode="observe", env=env)
        proxy.latency = 2
        consistently(lambda: not gaps(ledger), 45, interval=3)


@pytest.mark.timeout(600)
def test_losing_the_rights_in_one_namespace_leaves_the_other_recorded(kube, new_namespace, rayledger, tmp_path):
    other = new_namespace()
    account(kube, "observer", WATCHING, also=[other])
    other.apply(sleeping_cluster("theirs"))
    env = {"KUBECONFIG": str(kubeconfig(kube, "observer", tmp_path))}
    ledger = rayledger("-n", other.namespace, mode="observe", env=env)

    def why_theirs():
        return ledger.cli("why", "raycluster/theirs", "-n", other.namespace, exit_code=None)

    other.delete("rolebinding", "observer")
    eventually(lambda: f"namespace {other.namespace} is not recorded" in ledger.log(), 60)
    ledger.restart()
    kube.apply(sleeping_cluster("ours"))
    eventually(lambda: "ours" in ledger.cli("timeline", "raycluster/ours", exit_code=None), 60)
    assert "UNKNOWN" in (answer := why_theirs()) and "may not" in answer
    assert all(gap.until for gap in gaps(ledger))

    account(kube, "observer", WATCHING, also=[other])
    # No operator gives it a head, which may be an incident by now.
    eventually(lambda: why_theirs().startswith(("STARTING", "DEGRADED", "WARNING")), 90, interval=3)
    assert "DELETED" not in why_theirs()
