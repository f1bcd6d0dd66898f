"""The Secrets that the chart has made in the cluster, and the TLS that its store has by default."""

import re
import ssl
import subprocess

import pytest

from tests.cluster.test_helm import assert_nothing_was_refused
from tests.cluster.test_helm import release as release
from tests.support import http
from tests.support.accounts import account, kubeconfig
from tests.support.chart import CHART, decoded, helm
from tests.support.kube import is_ready, name_of
from tests.support.manifests import sleeping_cluster
from tests.support.process import Process
from tests.support.programs import CHECKOUT
from tests.support.waiting import eventually

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

FIRST_RELEASE = "520c827"


def secrets(ledger):
    return {name_of(each): each["data"] for each in ledger.kube.list("secret") if each["type"] == "Opaque"}


def assert_a_user_reads_history(kube, ledger, folder):
    kube.apply(sleeping_cluster("x"))
    rule = {"apiGroups": ["ray.io"], "resources": ["rayclusters"], "verbs": ["get", "list"]}
    account(kube, "viewer", rule)
    config = str(kubeconfig(kube, "viewer", folder))
    arguments = "timeline", "raycluster/x", "-n", kube.namespace
    eventually(lambda: "created" in ledger.cli(*arguments, exit_code=None, KUBECONFIG=config).lower(), 180)


def test_a_rendering_that_kubectl_applies_works_and_keeps_its_keys(kube, release, supervise, tmp_path):
    ledger = release()
    ledger.apply(namespaces=[kube.namespace])
    eventually(lambda: sum(map(is_ready, ledger.pods())) == 6, 480)
    assert_a_user_reads_history(kube, ledger, tmp_path)
    assert_nothing_was_refused(ledger)
    before, home = secrets(ledger), ledger.kube.namespace

    store = f"rayledger-store.{home}.svc.cluster.local:8470"
    trusting = ssl.create_default_context(cadata=decoded({"data": before["rayledger-store-certificate"]})["ca.crt"])
    assert http.request(f"https://{store}/api/v1/head", tls=trusting).status == 401
    with pytest.raises(OSError):
        http.request(f"http://{store}/api/v1/head")
    command = ["kubectl", "port-forward", "-n", home, "service/rayledger-store", ":8470"]
    forward = supervise(Process(command, tmp_path / "forward.log"))
    address = eventually(lambda: re.search(r"127\.0\.0\.1:\d+", forward.log()), 60)[0]
    assert 'name="token"' in http.request(f"http://{address}/ui/", timeout=60).text

    pods = set(map(name_of, ledger.pods()))
    ledger.apply()
    assert secrets(ledger) == before and set(map(name_of, ledger.pods())) == pods

    ledger.apply(nats={"subscribers": ["pager"]})
    eventually(lambda: "subscriber-pager" in ledger.passwords, 240)
    after = secrets(ledger)
    del after["rayledger-credentials"]["subscriber-pager"]
    assert after == before


def test_an_upgrade_from_the_first_chart_keeps_the_passwords_and_the_masking_key(kube, release, tmp_path):
    folder = CHART.relative_to(CHECKOUT)
    archive = subprocess.run(["git", "archive", FIRST_RELEASE, folder], cwd=CHECKOUT, capture_output=True, check=True)
    subprocess.run(["tar", "x", "-C", tmp_path], input=archive.stdout, check=True)
    ledger = release()
    ledger.install(wait=False, chart=tmp_path / folder, namespaces=[kube.namespace], singlePod=True)
    before = ledger.passwords
    assert before.keys() == {"masking-key", "single"}

    ledger.install()
    assert ledger.passwords == before
    assert_a_user_reads_history(kube, ledger, tmp_path)
    assert not [each for each in ledger.kube.list("role") if name_of(each).endswith(":keys")]

    helm("rollback", "rayledger", "1", "-n", ledger.kube.namespace)
    assert ledger.passwords == before
    ledger.uninstall()
    assert ledger.passwords == before
