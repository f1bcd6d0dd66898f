"""Telling clusters apart, and keeping off another's ledger and stream. NATS is real; API servers are stand-ins."""

import asyncio
import json
from subprocess import PIPE

import pytest

from rayledger_proto.observations import KubeCluster, SnapshotBegan
from rayledger_runtime.bus import Bus
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.kube.identity import identify, identify_with_retry
from rayledger_runtime.settings import Settings
from rayledger_runtime.stream_cluster import claim_stream, require_own_snapshot
from tests.support.api_servers import ApiServer, encoded, kubeconfig, serving, status
from tests.support.certificates import certificates
from tests.support.ledger import Story, append
from tests.support.ports import free_port
from tests.support.programs import RAYLEDGER

SYSTEM, ROOT = "/api/v1/namespaces/kube-system", "/api/v1/namespaces/ml/configmaps/kube-root-ca.crt"
REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
OTHER = KubeCluster(name="other", uid="uid-of-other")


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return certificates(tmp_path_factory.mktemp("tls"), "IP:127.0.0.1")


@pytest.fixture
async def api(tmp_path, monkeypatch, tls):
    async with serving(ApiServer("a"), tls) as server:
        cluster = {"server": server.url, "certificate-authority-data": encoded(tls.authority)}
        gateway = cluster | {"server": f"{server.url}/clusters/a"}
        (tmp_path / "config").write_text(json.dumps(kubeconfig("a", a=(cluster, {}), gateway=(gateway, {}))))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        yield server


async def identity(context=None, **settings):
    async with Kube.connect(context) as kube:
        return await identify(kube, Settings(namespace="ml", **settings))


async def test_any_rights_give_the_same_cluster(api, tls):
    api.objects[ROOT] = {"data": {"ca.crt": tls.authority.read_text().replace("\n", "\r\n")}}
    full = await identity(cluster_name="prod")
    assert (full.name, full.uid, full.server) == ("prod", "uid-of-a", api.url)
    api.objects |= {SYSTEM: 403, ROOT: 403}
    least = await identity()
    assert (least.name, least.uid, least.ca) == ("a", "", full.ca)
    assert least.ca and not (await identity("gateway")).ca


async def test_a_root_certificate_may_be_rotated(api, tls, tmp_path):
    old, new = tls.authority.read_text(), certificates(tmp_path / "new", "DNS:a").authority.read_text()
    api.objects[SYSTEM], seen = 403, []
    for bundle in (old, new + old, new):
        api.objects[ROOT] = {"data": {"ca.crt": bundle}}
        seen.append(await identity())
    assert [seen[i].differs_from(seen[j]) for i, j in ((0, 1), (1, 2), (0, 2))] == [False, False, True]


@pytest.mark.parametrize("path", [SYSTEM, ROOT])
@pytest.mark.parametrize("code", [401, 429, 500])
async def test_a_passing_error_gives_no_weaker_identity(api, path, code):
    api.objects[path] = code
    with pytest.raises(ApiError):
        await identity()


async def test_a_service_waits_out_such_an_error(api):
    async with Kube.connect(None) as kube:
        api.replies = [status(500), status(500)]
        assert (await identify_with_retry(kube, Settings())).uid == "uid-of-a"


async def test_a_stream_keeps_all_that_it_knows_of_its_cluster_until_it_is_made_anew(nats_url):
    async with Bus.connect(Settings(nats_url=nats_url), "watcher") as bus:
        await claim_stream(bus, KubeCluster(name="a", uid="1", ca="shared"))
        await claim_stream(bus, KubeCluster(name="a", ca="shared"))
        with pytest.raises(UserError, match=r"a \(UID 1\).*a \(UID 2\)"):
            await claim_stream(bus, again := KubeCluster(name="a", uid="2", ca="shared"))
        await bus.jetstream.delete_stream(bus.subjects.stream)
        await claim_stream(bus, again)


def test_a_snapshot_of_another_cluster_is_refused_and_one_of_none_is_not():
    require_own_snapshot(SnapshotBegan(snapshot="s", reason="test"), OTHER)
    with pytest.raises(UserError, match="other"):
        require_own_snapshot(SnapshotBegan(snapshot="s", reason="test", cluster=OTHER), KubeCluster(uid="1"))


async def refusal(api, *arguments):
    """Also holds that nothing was written to Kubernetes."""
    command = RAYLEDGER, *arguments, "--mode", "manage", "--listen", f"127.0.0.1:{free_port()}"
    api.objects[REVIEWS] = {"status": {"allowed": True}}
    api.objects["/apis/coordination.k8s.io/v1/leases"] = {"items": [], "metadata": {"resourceVersion": "1"}}
    process = await asyncio.create_subprocess_exec(*command, stderr=PIPE)
    try:
        said = (await asyncio.wait_for(process.communicate(), 90))[1].decode()
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 2, said
    assert {call.path for call in api.calls if call.method != "GET"} <= {REVIEWS}
    return said


async def test_run_refuses_another_cluster_s_data_folder_before_it_starts_anything(api, tmp_path):
    (data := tmp_path / "data").mkdir()
    story = Story(SnapshotBegan(snapshot="s", reason="test", cluster=OTHER))
    await append(f"sqlite:///{data}/ledger.db", story.deliveries())
    said = await refusal(api, "run", "--data-dir", data)
    assert "other" in said and "--data-dir" in said
    assert not list(data.glob("nats*"))


@pytest.mark.parametrize("service", ["watcher", "reconciler", "prober"])
async def test_a_service_refuses_another_cluster_s_stream(api, nats_url, tmp_path, service):
    async with Bus.connect(Settings(nats_url=nats_url), "watcher") as bus:
        await claim_stream(bus, OTHER)
        said = await refusal(api, "serve", service, "--nats-url", nats_url, "--data-dir", tmp_path)
        assert "other" in said and "--installation" in said
        assert (await bus.stream()).last == 0
