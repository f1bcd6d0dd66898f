"""The store shows each caller what the real API server's RBAC lets them read."""

import asyncio
import json
import os
import subprocess
from contextlib import contextmanager

import pytest

from tests.support import http
from tests.support.accounts import account, kubeconfig, token_of
from tests.support.alerting import changed
from tests.support.canaries import CANARY
from tests.support.ledger import append, observed, ref
from tests.support.ports import free_port
from tests.support.programs import RAYLEDGER
from tests.support.quoting import EXITED, of_the_release
from tests.support.rayledger import Server
from tests.support.tenants import LOG, two_tenants

CLUSTERS = {"apiGroups": ["ray.io"], "resources": ["rayclusters"], "verbs": ["list"]}
SERVICES = CLUSTERS | {"resources": ["rayservices"]}
PODS = {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}
EVERYTHING = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}
LOGS = {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]}


@pytest.fixture
def store(kube, new_namespace, nats_url, supervise, tmp_path):
    database = f"sqlite:///{tmp_path}/ledger.db"
    other = new_namespace()
    story, job = two_tenants(kube.namespace, other.namespace), ref("RayJob", "etl", namespace=kube.namespace)
    failure = next(each for each in of_the_release() if each.kind == "JobFailed")
    story.add(observed(ref("RayCluster", "solo", namespace=kube.namespace), "added"))
    story.add(observed(job, "added", status={"reason": "AppFailed", "jobStatus": "FAILED", "message": EXITED}))
    story.add(changed(failure.model_copy(update={"owner": job, "affected": (job,)})))
    asyncio.run(append(database, story.deliveries()))
    flags = ["serve", "store", "--auth", "kubernetes", "--nats-url", nats_url, "--database-url", database]
    server = supervise(Server(flags, f"{kube.namespace},{other.namespace}", tmp_path / "store.log"))
    server.other = other
    return server


@contextmanager
def bound_everywhere(kube, name, rule):
    account(kube, name)
    role, api = f"{kube.namespace}-{name}", "/apis/rbac.authorization.k8s.io/v1"
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": kube.namespace}],
    }
    made = {"clusterroles": {"rules": [rule]}, "clusterrolebindings": binding}
    try:
        for plural, body in made.items():
            kube.request("POST", f"{api}/{plural}", body | {"metadata": {"name": role}})
        yield
    finally:
        for plural in made:
            kube.request("DELETE", f"{api}/{plural}/{role}")


def run(*arguments, **env):
    done = subprocess.run([RAYLEDGER, *arguments], capture_output=True, text=True, env=os.environ | env, timeout=60)
    return done.returncode, done.stdout + done.stderr


def test_each_caller_sees_what_rbac_allows(kube, store, tmp_path):
    def events(token):
        return http.request(f"{store.url}/api/v1/events", headers={"Authorization": f"Bearer {token}"}, timeout=60)

    account(kube, "nobody")
    account(kube, "viewer", SERVICES)
    account(kube, "debugger", SERVICES, LOGS)
    account(kube, "admin", EVERYTHING, also=[store.other])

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
    code, said = run("export", "-f", tmp_path / "all", "--server", store.url, RAYLEDGER_TOKEN=admin)
    assert code == 2 and "may not list nodes" in said
    with bound_everywhere(kube, "root", EVERYTHING):
        root = token_of(kube, "root", "rayledger")
        code, said = run("export", "-f", tmp_path / "all", "-o", "json", "--server", store.url, RAYLEDGER_TOKEN=root)
    assert code == 0 and json.loads(said)["events"] >= len(two_tenants().events)
    assert viewer not in store.log() and admin not in store.log()


@pytest.mark.full
def test_each_caller_sees_only_their_kinds_and_no_log_data_without_the_right_to_logs(kube, store):
    jobs = CLUSTERS | {"resources": ["rayjobs"]}
    readers = {"clusters": [CLUSTERS], "services": [SERVICES], "jobs": [jobs, PODS], "logs": [jobs, LOGS]}
    tokens, kinds, texts = {}, {}, {}
    for name, rules in readers.items():
        account(kube, name, *rules)
        tokens[name] = token_of(kube, name, "rayledger")

        def get(path, name=name):
            return http.request(f"{store.url}/{path}", headers={"Authorization": f"Bearer {tokens[name]}"}, timeout=60)

        kinds[name] = sorted({each["kind"] for each in get("api/v1/objects").json()["objects"]})
        assert sorted(get("api/v1/head").json()["kinds"]) == kinds[name]
        texts[name] = "".join(get(path).text for path in ("api/v1/events", "ui/", "ui/object?uid=uid-etl"))
    assert list(kinds.values()) == [["RayCluster"], ["RayService"], ["Pod", "RayJob"], ["RayJob"]]
    assert ["JobFailed" in each for each in texts.values()] == [False, False, True, True]
    assert [CANARY in each for each in texts.values()] == [False, False, False, True]
    assert not any(word in texts["clusters"] for word in ("chat", "gpu-7"))

    def ask(name, *words):
        return run(*words, "-n", kube.namespace, "--server", store.url, RAYLEDGER_TOKEN=tokens[name])

    for command in ("why", "show", "timeline"):
        assert ask("clusters", command, "rayjob/etl")[0] == 2
        assert CANARY not in ask("jobs", command, "rayjob/etl")[1]
    assert CANARY in ask("logs", "why", "rayjob/etl")[1]
    said = ask("clusters", "why", "raycluster/solo")[1]
    assert "UNKNOWN" in said and "may not list" in said


def test_a_store_that_cannot_check_tokens_does_not_open_its_ledger_to_the_network(kube, tmp_path):
    account(kube, "store")
    flags = ["--listen", f"0.0.0.0:{free_port()}", "--data-dir", tmp_path]
    for config, cause in [
        (kubeconfig(kube, "store", tmp_path), "system:auth-delegator"),
        (tmp_path / "no", "KUBECONFIG"),
    ]:
        code, said = run("serve", "store", *flags, KUBECONFIG=str(config))
        assert code == 2 and cause in said and "--auth none" in said
