"""The watcher records a gap for what it may have missed, even if an unrelated snapshot catches up."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from rayledger_proto.gaps import Gap
from rayledger_proto.observations import SnapshotEnded
from rayledger_runtime.bus import Bus
from rayledger_runtime.clock import now
from rayledger_runtime.service import cancel
from rayledger_runtime.settings import Settings
from rayledger_watcher import reflector
from rayledger_watcher.service import Watcher
from tests.support.ledger import soon
from tests.support.stand_ins import StandInApi


class EmptyCluster(StandInApi):
    """Its watches end at once, and are renewed. `failing` is "watches" or "lists", which then get a 503."""

    def __init__(self):
        self.server, self.failing = RawTestServer(self._answer), ""

    async def _answer(self, request):
        what = "watches" if "watch" in request.query else "lists" if "limit" in request.query else "other"
        if what == self.failing or request.method != "GET":
            return web.Response(status=503)
        if what == "watches":
            return await asyncio.sleep(0.2, web.Response())
        return web.json_response({"items": [], "metadata": {"resourceVersion": "1"}})


@pytest.mark.parametrize("failing", ["watches", "lists", ""])
async def test_a_snapshot_waits_for_interrupted_watches_and_records_failed_lists(
    nats_url, tmp_path, monkeypatch, failing
):
    api, settings = EmptyCluster(), Settings(nats_url=nats_url, data_dir=tmp_path)
    async with api.server, Bus.connect(settings, "test") as bus:
        (tmp_path / "kubeconfig").write_text(api.kubeconfig())
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
        watcher = Watcher(settings)
        running = asyncio.create_task(watcher.run())
        try:
            await soon(lambda: watcher.waiting_for() is None)
            api.failing, blind_from, before = failing, now(), (await bus.stream()).last
            await soon(lambda: failing != "watches" or watcher.waiting_for())
            await bus.request_snapshot("a reconciler took over")
            await soon(lambda: failing != "lists" or watcher.waiting_for())
            if failing == "watches":
                await asyncio.sleep(1)
                assert (await bus.stream()).last == before
            api.failing = ""

            async def has_published_its_marks():
                return (await bus.stream()).last >= before + (3 if failing == "lists" else 2)

            await soon(has_published_its_marks)
            await asyncio.sleep(1)
            gap = await bus.last(Gap.topic)
        finally:
            await cancel(running)
    expected = ("watch-expired", True) if failing == "lists" else None
    assert (gap and (gap.data.cause, gap.data.since <= blind_from)) == expected


class ClusterWithAddOn(EmptyCluster):
    """`refusal` is the status with which it answers for the Gateway API, if any."""

    refusal, refused = 0, 0

    async def _answer(self, request):
        if self.refusal and "gateway.networking.k8s.io" in request.path:
            self.refused += 1
            return web.Response(status=self.refusal)
        return await super()._answer(request)


@pytest.mark.parametrize(("status", "words"), [(404, "does not serve"), (403, "may not list"), (500, "fails to list")])
async def test_the_gateway_api_may_go_and_come_without_a_gap(nats_url, tmp_path, monkeypatch, status, words):
    monkeypatch.setattr(reflector, "ADD_ON_RETRIES", 1)
    api, settings = ClusterWithAddOn(), Settings(nats_url=nats_url, data_dir=tmp_path)
    async with api.server, Bus.connect(settings, "test") as bus:
        (tmp_path / "kubeconfig").write_text(api.kubeconfig())
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))

        async def why_unseen():
            """None while a snapshot is under way."""
            mark = (await bus.last(SnapshotEnded.topic)).data
            return mark.unseen.get("HTTPRoute", "") if isinstance(mark, SnapshotEnded) else None

        async def is_seen():
            return await why_unseen() == ""

        watcher = Watcher(settings)
        running = asyncio.create_task(watcher.run())
        try:
            await soon(lambda: watcher.waiting_for() is None)
            await soon(is_seen)
            api.refusal = status
            assert words in await soon(why_unseen)
            asked = api.refused
            await asyncio.sleep(2)
            assert (api.refused, watcher.waiting_for()) == (asked, None)
            api.refusal = 0
            await soon(is_seen)
            assert await bus.last(Gap.topic) is None
        finally:
            await cancel(running)
