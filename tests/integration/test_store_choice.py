"""A command answers from this machine's store only if that is of the context's cluster. API servers are stand-ins."""

import asyncio
import json
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from rayledger import stores
from rayledger_proto.observations import KubeCluster, SnapshotBegan
from rayledger_query.http_ledger import NoStore
from rayledger_runtime.errors import UserError
from tests.support.api_servers import ApiServer, kubeconfig, serving, status
from tests.support.ledger import Story, append, running_store
from tests.support.outages import run


@pytest.fixture
async def w(tmp_path, monkeypatch, nats_url):
    monkeypatch.setenv("KUBECONFIG", str(file := tmp_path / "config"))
    async with AsyncExitStack() as stack:
        a, b = [await stack.enter_async_context(serving(ApiServer(name))) for name in "ab"]

        async def start(current, cluster):
            file.write_text(json.dumps(kubeconfig(current, a=({"server": a.url}, {}), b=({"server": b.url}, {}))))
            began = SnapshotBegan(snapshot="s", reason="test", cluster=cluster)
            await append(f"sqlite:///{tmp_path}/ledger.db", Story(began).deliveries())
            store = await stack.enter_async_context(running_store(nats_url=nats_url, data_dir=tmp_path))
            monkeypatch.setattr(stores, "DEFAULT_SERVER", store.url)
            return store.url

        yield SimpleNamespace(a=a, b=b, start=start, of_a=KubeCluster(name="first", uid="uid-of-a", server=a.url))


async def chosen(context=None, server=None):
    def find():
        with stores.running_store(server, None, context) as store:
            return store.where

    return await asyncio.to_thread(find)


async def test_a_context_that_does_not_exist_gets_no_answer(w):
    url = await w.start("a", w.of_a)
    for flags in ([], ["--server", url]):
        code, out, err = await asyncio.to_thread(run, "incidents", "-A", "--open", "--context", "no-such", *flags)
        assert (code, out, "no-such" in err) == (2, "", True)


async def test_a_named_context_gets_only_its_own_cluster_s_store(w):
    url = await w.start("b", w.of_a)
    assert await chosen("a") == await chosen("a", url) == url
    with pytest.raises(NoStore, match="of the cluster first, but the context 'b' leads to another"):
        await chosen("b")
    with pytest.raises(UserError, match="leads to another"):
        await chosen("b", url)


async def test_so_does_the_current_context(w):
    url = await w.start("b", w.of_a)
    with pytest.raises(NoStore, match=r"of the cluster first.*--server") as absence:
        await chosen()
    assert absence.value.expected
    assert await chosen(server=url) == url


async def test_the_current_cluster_s_own_store_is_found_past_another_s(w):
    await w.start("b", w.of_a)
    pointer = {"namespace": "ops", "service": "rayledger-store:api", "reader": "reader"}
    w.b.objects["/api/v1/namespaces/kube-public/configmaps/rayledger-default"] = {"data": pointer}
    assert await chosen() == "service/rayledger-store -n ops"


@pytest.mark.parametrize("current", ["a", ""])
async def test_the_usual_case_needs_no_api_server(w, current):
    url = await w.start(current, w.of_a)
    assert (await chosen(), w.a.calls) == (url, [])


async def test_a_store_that_reached_the_cluster_by_another_address(w):
    url = await w.start("a", w.of_a.model_copy(update={"server": "in-cluster"}))
    assert await chosen() == url
    w.a.replies = [status(503) for _ in range(9)]
    with pytest.raises(NoStore, match="may lead to another"):
        await chosen()


async def test_a_store_that_names_no_cluster_does_not_answer_for_a_named_context(w):
    url = await w.start("a", None)
    assert await chosen() == url
    with pytest.raises(NoStore, match="does not say which cluster"):
        await chosen("a")
