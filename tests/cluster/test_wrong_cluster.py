"""Impersonation and a cluster's identity, under a real API server's RBAC."""

import pytest
import yaml

from rayledger_runtime.kube import Kube
from rayledger_runtime.kube.identity import identify
from rayledger_runtime.settings import Settings
from tests.support.accounts import account
from tests.support.node import STATE

pytestmark = pytest.mark.full


async def test_an_impersonated_account_has_only_its_own_rights_and_knows_the_same_cluster(kube, tmp_path, monkeypatch):
    account(kube, "viewer", {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]})
    settings = Settings(namespace=kube.namespace)
    async with Kube.connect(None) as admin:
        full = await identify(admin, settings)
    config = yaml.safe_load((STATE / "admin.conf").read_text())
    config["users"][0]["user"]["as"] = f"system:serviceaccount:{kube.namespace}:viewer"
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    async with Kube.connect(None) as viewer:
        assert [await viewer.allowed(verb, "Pod", kube.namespace) for verb in ("list", "delete")] == [True, False]
        least = await identify(viewer, settings)
    assert full.uid == kube.request("GET", "/api/v1/namespaces/kube-system").json()["metadata"]["uid"]
    assert (least.uid, least.ca) == ("", full.ca)
    assert least.ca
