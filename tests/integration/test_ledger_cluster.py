"""A ledger knows which cluster it is of, and until when that was seen."""

import shutil
from datetime import timedelta

import pytest

from rayledger.stores import open_reader
from rayledger_proto.observations import KubeCluster
from rayledger_runtime.bus import Bus
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.settings import Settings
from rayledger_storage.identity import require_cluster
from rayledger_store import service
from tests.integration import test_store
from tests.integration.test_old_files import FIXTURES
from tests.integration.test_store import publish, versions
from tests.support.ledger import Story, append, observed, ref, running_store, snapshot, soon
from tests.support.outages import succeeding

STAGING = KubeCluster(name="staging", uid="uid-staging", server="https://staging.example")
PRODUCTION = KubeCluster(name="production", uid="uid-production", server="https://production.example")

bus, database_url = test_store.bus, test_store.database_url


def snapshot_of(cluster, *listed):
    began, *rest = snapshot(str(cluster), *listed)
    return [began.model_copy(update={"cluster": cluster}), *rest]


async def test_another_clusters_snapshot_is_not_stored_and_history_is_still_served(bus, nats_url, database_url):
    async with running_store(nats_url=nats_url, database_url=database_url) as store:
        await publish(bus, *snapshot_of(STAGING, observed(ref("RayCluster", "live"), "listed")))
        await store.holds(3)
        await publish(bus, *snapshot_of(PRODUCTION))
        trouble = await soon(store.service.waiting_for)
        assert "staging" in trouble and "production" in trouble
        head = await store.get("head")
        assert (head["events"], head["cluster"]["name"]) == (3, "staging")
        assert (await store.get("objects", name="live"))["objects"][0]["gone_at"] is None


async def test_a_snapshot_that_tells_less_forgets_nothing_and_exports_name_the_cluster(tmp_path):
    renamed = KubeCluster(name="stage", server=STAGING.server)
    await append(f"sqlite:///{tmp_path}/ledger.db", Story(*snapshot_of(STAGING), *snapshot_of(renamed)).deliveries())
    succeeding("--ledger", tmp_path / "ledger.db")("export", "-f", tmp_path / "all.rayledger")
    for name in ("ledger.db", "all.rayledger"):
        with open_reader(None, tmp_path / name, None) as history:
            assert history.head().cluster == STAGING.model_copy(update={"name": "stage"})

    await require_cluster(Settings(data_dir=tmp_path), STAGING)
    await require_cluster(Settings(data_dir=tmp_path, installation="other"), PRODUCTION)
    with pytest.raises(UserError, match=r"stage.*production.*--data-dir"):
        await require_cluster(Settings(data_dir=tmp_path), PRODUCTION)


async def test_a_ledger_that_names_no_cluster_is_adopted(tmp_path):
    ledger = shutil.copy(FIXTURES / "ledger-0001.db", tmp_path / "ledger.db")
    await require_cluster(Settings(data_dir=tmp_path), STAGING)
    await append(f"sqlite:///{ledger}", Story(*snapshot_of(STAGING)).deliveries())
    with pytest.raises(UserError, match="staging"):
        await require_cluster(Settings(data_dir=tmp_path), PRODUCTION)


async def test_one_that_recorded_kube_system_is_adopted_only_by_that_cluster(tmp_path):
    listed = observed(ref("Namespace", "kube-system", STAGING.uid, namespace=""), "listed")
    await append(f"sqlite:///{tmp_path}/ledger.db", Story(*snapshot("old", listed)).deliveries())
    await require_cluster(Settings(data_dir=tmp_path), STAGING)
    with pytest.raises(UserError, match="production"):
        await require_cluster(Settings(data_dir=tmp_path), PRODUCTION)


async def test_the_head_says_until_when_the_cluster_was_seen(bus, nats_url, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(service, "SAVE_SECONDS", 0.05)
    earlier, later = now() - timedelta(minutes=2), now() - timedelta(minutes=1)

    def in_file():
        with open_reader(None, tmp_path / "ledger.db", None) as history:
            return history.head().seen_at

    async with (
        running_store(nats_url=nats_url, data_dir=tmp_path) as store,
        Bus.connect(Settings(nats_url=nats_url), "watcher") as beats,
    ):
        await publish(bus, *versions(3))
        await store.holds(3)
        assert (await store.get("head"))["seen_at"] is None
        await beats.send_heartbeat(at=earlier)
        await soon(lambda: in_file() == earlier)
        # Nothing is diagnosed after the reconciler's last beat, however well the watcher sees.
        await beats.send_heartbeat("reconciler", at=later)
        await beats.send_heartbeat()
        await soon(lambda: in_file() == later)
        assert (await store.get("head"))["seen_at"] == later.isoformat().replace("+00:00", "Z")

    succeeding("--ledger", tmp_path / "ledger.db")("export", "-f", tmp_path / "all.rayledger")
    with open_reader(None, tmp_path / "all.rayledger", None) as history:
        assert history.head().seen_at == later
