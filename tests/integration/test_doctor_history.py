"""What `doctor` says of a ledger's capacity, and of its cluster."""

import asyncio
import json
from datetime import timedelta

import pytest
from structlog.testing import capture_logs

from rayledger.doctor.history import check_history, days_that_fit
from rayledger_proto.observations import KubeCluster, SnapshotBegan
from rayledger_query.ledger import DiskUsage, LedgerHead
from rayledger_runtime.settings import Settings
from tests.support.ledger import START, Story, append, observed, ref, running_store
from tests.support.outages import run


@pytest.mark.parametrize(
    ("megabytes", "hours", "limits", "level", "said"),
    [
        (1024, 48, {}, "warning", "512 MB a day, so about 8 days of history fit in 4096 MB, not the 30"),
        (20, 48, {}, "ok", "about 410 days"),
        (1024, 48, {"limit_bytes": 1 << 35, "retain_days": 30}, "ok", "about 64 days"),
        (1024, 48, {"retain_days": 0}, "ok", "about 8 days"),
        (1024, 48, {"limit_bytes": 0}, "ok", "no size limit"),
        (2, 0, {}, "ok", "too little to go by"),
    ],
)
def test_how_many_days_fit(megabytes, hours, limits, level, said):
    usage, seen_at = DiskUsage(bytes=megabytes << 20, since=START, **limits), START + timedelta(hours=hours)
    head = LedgerHead(
        installation="default", events=1, position=None, hash="", time=START, seen_at=seen_at, usage=usage
    )
    [finding] = days_that_fit(head, Settings())
    assert (finding.level, said in finding.message) == (level, True), finding
    assert level == "ok" or "15360" in finding.remedy


async def record(folder):
    began = SnapshotBegan(snapshot="s", reason="test", cluster=KubeCluster(name="prod", uid="1"))
    await append(f"sqlite:///{folder}/ledger.db", Story(began).wait(86400).add(observed(ref("Pod", "p"))).deliveries())


async def test_a_data_folder_of_another_cluster_is_a_problem(tmp_path):
    await record(tmp_path)
    settings = Settings(data_dir=tmp_path)
    assert [each.level for each in check_history(None, KubeCluster(uid="1"), settings)] == ["ok"]
    problem, _ = check_history(None, KubeCluster(name="test", uid="2"), settings)
    assert (problem.level, "prod" in problem.message, "--data-dir" in problem.remedy) == ("problem", True, True)


async def test_a_running_store_is_judged_by_its_own_limits(tmp_path, nats_url, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    await record(tmp_path)
    async with running_store(nats_url=nats_url, data_dir=tmp_path, retain_megabytes=77) as store:
        flags = "--server", store.url, "--data-dir", tmp_path / "other", "-o", "json"
        # The store runs in this process, so its log would end up in the answer.
        with capture_logs():
            findings = json.loads((await asyncio.to_thread(run, "doctor", *flags))[1])["findings"]
    assert "days of history fit in 77 MB" in findings[-1]["message"]
