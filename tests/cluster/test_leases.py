"""`manage` keeps healing through a slow API server and a deleted namespace, and a lapse does not end a stand-down."""

import signal
import time

import pytest

from rayledger_runtime.lease import DURATION
from tests.cluster.test_second_operator import assert_stood_down, write_as
from tests.support import http
from tests.support.clusters import GROUP, await_ready, change
from tests.support.kube import name_of
from tests.support.manifests import sleeping_cluster
from tests.support.tcp_proxy import proxied_api
from tests.support.waiting import consistently, eventually

pytestmark = [pytest.mark.full, pytest.mark.timeout(400)]
HEAD = "ray.io/node-type=head"
WAITING_JOB = {"submissionMode": "InteractiveMode", "rayClusterSpec": sleeping_cluster()["spec"]}


def assert_heals(kube):
    (head,) = eventually(lambda: kube.pods(HEAD))
    kube.delete("pod", name_of(head), grace=0)
    started = time.monotonic()
    eventually(lambda: [pod for pod in kube.pods(HEAD) if pod["metadata"]["uid"] != head["metadata"]["uid"]], 90)
    print(f"a new head after {time.monotonic() - started:.0f} s")


def states(ledger, kind):
    return [each["state"] for each in ledger.json("incidents", "-A", exit_code=None) if each["kind"] == kind]


def test_with_two_seconds_of_latency_it_keeps_the_lease_and_heals(kube, rayledger, tmp_path):
    with proxied_api(tmp_path) as (proxy, env):
        ledger = rayledger(env=env)
        kube.apply(sleeping_cluster())
        await_ready(kube, 0)
        proxy.latency = 2
        consistently(lambda: "lost the Lease" not in ledger.log(), DURATION)
        assert_heals(kube)
        assert "lost the Lease" not in ledger.log()

        assert ledger.stop() == 0
        ledger.start()
        assert_heals(kube)


def test_a_deleted_namespace_is_reported_and_the_other_managed_also_after_a_restart(kube, new_namespace, rayledger):
    other = new_namespace()
    ledger = rayledger("-n", other.namespace)
    kube.apply(sleeping_cluster())
    await_ready(kube, 0)
    # Its finalizer must not hold up the deletion.
    other.apply({"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "job"}, "spec": WAITING_JOB})
    eventually(lambda: other.get("rayjob", "job")["metadata"].get("finalizers"))
    other.delete("namespace", other.namespace)
    eventually(lambda: not other.find("namespace", other.namespace), 120)
    eventually(lambda: f"does not manage namespace {other.namespace}" in http.request(f"{ledger.url}/readyz").text)
    assert_heals(kube)
    eventually(lambda: states(ledger, "NamespaceLost") == ["open"])

    assert ledger.stop() == 0
    ledger.start()
    assert_heals(kube)
    assert states(ledger, "NamespaceLost") == ["open"]


def test_a_stand_down_outlasts_a_freeze_and_a_crash(kube, rayledger):
    def stays_down():
        assert_stood_down(kube, ledger)
        consistently(lambda: len(kube.pods()) == 1, 5)
        assert states(ledger, "SecondOperator") == ["open"]

    ledger = rayledger()
    kube.apply(sleeping_cluster())
    await_ready(kube, 0)
    write_as(kube, "kuberay-operator", "after the hand-over")
    assert_stood_down(kube, ledger)
    change(kube, f"{GROUP}/replicas", 2)

    ledger.send_signal(signal.SIGSTOP)
    time.sleep(DURATION + 1)
    ledger.send_signal(signal.SIGCONT)
    eventually(lambda: ledger.log().count("took the Lease") == 2)
    stays_down()

    ledger.restart(wait=False)
    eventually(lambda: ledger.log().count("took the Lease") == 3, 90)
    stays_down()

    assert ledger.stop() == 0
    ledger.start()
    await_ready(kube, 2)
