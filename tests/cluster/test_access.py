"""The store shows each caller what the real API server's RBAC lets them read."""

import asyncio
import json
import os
import subprocess

import pytest

from tests.support import http
from tests.support.accounts import account, kubeconfig, token_of
from tests.support.ledger import append
from tests.support.ports import free_port
from tests.support.programs import RAYLEDGER
from tests.support.rayledger import Server
from tests.support.tenants import LOG, two_tenants

CLUSTERS = {"apiGroups": ["ray.io"], "resources": ["rayclusters"], "verbs": ["list"]}
LOGS = {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]}


@pytest.fixture
def store(kube, new_namespace, nats_url, supervise, tmp_path):
    database = f"sqlite:///{tmp_path}/ledger.db"
    other = new_namespace()
    asyncio.run(append(database, two_tenants(kube.namespace, other.namespace).deliveries()))
    flags = ["serve", "store", "--auth", "kubernetes", "--nats-url", nats_url, "--database-url", database]
    server = supervise(Server(flags, f"{kube.namespace},{other.namespace}", tmp_path / "store.log"))
    server.other = other
    return server


def run(*arguments, **env):
    done = subprocess.run([RAYLEDGER, *arguments], capture_output=True, text=True, env=os.environ | env, timeout=60)
    return done.returncode, done.stdout + done.stderr


def test_each_caller_sees_what_rbac_allows(kube, store, tmp_path):
    def events(token):
        return http.request(f"{store.url}/api/v1/events", headers={"Authorization": f"Bearer {token}"}, timeout=60)

    account(kube, "nobody")
    account(kube, "viewer", CLUSTERS)
    account(kube, "debugger", CLUSTERS, LOGS)
    account(kube, "admin", CLUSTERS, LOGS, also=[store.other])

    assert http.request(f"{store.url}/api/v1/events").status == 401
    assert events("made.up.token").status == 401
    assert events(token_of(kube, "admin", "another-service")).status == 401
    refused = events(token_of(kube, "nobody"))
    assert refused.status == 403 and "nobody may not list rayclusters.ray.io" in refused.text
    for audience in ([], ["rayledger"]):
        seen = {name: events(token_of(kube, name, *audience)).text for name in ("viewer", "debugger", "admin")}
        assert all("The head exited." in text for text in seen.values())
        assert [LOG in text for text in seen.values()] == [False, True, True]
        assert ["bank" in text or store.other.namespace in text for text in seen.values()] == [False, False, True]

    viewer, admin = (token_of(kube, name, "rayledger") for name in ("viewer", "admin"))
    code, said = run("why", "aaaa", "--server", store.url, RAYLEDGER_TOKEN=viewer)
    assert code == 0 and "you may not get pods/log" in said and f"only these namespaces: {kube.namespace}" in said
    code, said = run("incidents", "-A", "--server", store.url)
    assert code == 2 and "RAYLEDGER_TOKEN" in said
    code, said = run("export", "-f", tmp_path / "all", "--server", store.url, RAYLEDGER_TOKEN=viewer)
    assert code == 2 and "needs the whole ledger" in said and not (tmp_path / "all").exists()
    code, said = run("export", "-f", tmp_path / "all", "-o", "json", "--server", store.url, RAYLEDGER_TOKEN=admin)
    assert code == 0 and json.loads(said)["events"] >= len(two_tenants().events)
    assert viewer not in store.log() and admin not in store.log()


def test_a_store_that_cannot_check_tokens_does_not_open_its_ledger_to_the_network(kube, tmp_path):
    account(kube, "store")
    flags = ["--listen", f"0.0.0.0:{free_port()}", "--data-dir", tmp_path]
    for config, cause in [
        (kubeconfig(kube, "store", tmp_path), "system:auth-delegator"),
        (tmp_path / "no", "KUBECONFIG"),
    ]:
        code, said = run("serve", "store", *flags, KUBECONFIG=str(config))
        assert code == 2 and cause in said and "--auth none" in said
