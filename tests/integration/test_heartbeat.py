"""What notices that part of the pipeline has stopped, or has lost something. The clocks are shortened."""

import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from rayledger_alerter import delivery_loop, heartbeat, resync, service
from rayledger_reconciler import heartbeat_monitor
from rayledger_runtime import incident_resync
from rayledger_runtime.bus import Bus
from rayledger_runtime.service import cancel
from rayledger_runtime.settings import Settings
from tests.support.alerting import changed, ended, incident, receivers_file
from tests.support.alerting import rig as rig
from tests.support.ledger import soon


@pytest.fixture
async def bus(nats_url):
    async with Bus.connect(Settings(nats_url=nats_url), "reconciler") as bus:
        yield bus


@asynccontextmanager
async def running(job):
    task = asyncio.create_task(job)
    try:
        yield
    finally:
        await cancel(task)
        if not task.cancelled():
            task.result()


async def beating(bus, names):
    while True:
        for name in list(names):
            await bus.client.publish(bus.subjects.heartbeat(name), b"")
        await asyncio.sleep(0.05)


def alerter(nats_url, folder, *receivers, **fields):
    return running(
        service.Alerter(Settings(nats_url=nats_url, alerts=receivers_file(folder, *receivers, **fields))).run()
    )


async def test_the_dead_mans_switch_is_fed_only_while_every_service_sends_heartbeats(rig, bus, tmp_path, monkeypatch):
    monkeypatch.setattr(heartbeat, "SILENT_AFTER", 0.4)
    monkeypatch.setattr(service, "HEARTBEAT_SECONDS", 0.05)
    switch, alive = rig.inbox(), {"watcher", "reconciler", "prober", "store"}
    alertmanager = rig.alertmanager(rig.inbox())
    beat = {"url": switch.url, "to": "oncall", "every": "100ms"}
    async with (
        running(beating(bus, alive)),
        alerter(rig.nats.url, tmp_path, alertmanager.as_receiver(), heartbeat=beat),
    ):
        for name in ("watcher", "store"):
            await soon(lambda: alertmanager.alerts("RayledgerHeartbeat") and switch.taken)
            alive.remove(name)
            await asyncio.sleep(0.8)
            switch.requests.clear()
            await soon(lambda: not alertmanager.alerts("RayledgerHeartbeat"))
            await asyncio.sleep(0.3)
            assert switch.requests == []
            alive.add(name)
    assert (await bus.stream()).last == 0


async def test_a_silence_is_closed_by_the_next_reconciler(bus, monkeypatch):
    for name in ("SILENT_AFTER", "FIRST_HEARTBEAT_WITHIN", "SECOND_CHANCE", "POLL_SECONDS"):
        monkeypatch.setattr(heartbeat_monitor, name, getattr(heartbeat_monitor, name) * 0.02)

    def reconciler():
        return running(heartbeat_monitor.HeartbeatMonitor(bus, "watcher", "watcher-silent").watch())

    async def closed():
        return (gap := (await bus.last("gap")).data).until and gap

    async with reconciler():
        opened = (await soon(lambda: bus.last("gap"))).data
    async with reconciler():
        await asyncio.sleep(0.6)
    assert (await bus.stream()).last == 1
    async with running(beating(bus, ["watcher"])), reconciler():
        assert (await soon(closed)).id == opened.id


async def test_an_opening_and_an_end_that_nats_lost_are_made_good(rig, bus, tmp_path, monkeypatch):
    monkeypatch.setattr(resync, "EVERY_SECONDS", 0.1)
    monkeypatch.setattr(resync, "LOST_AFTER", timedelta(seconds=0.3))
    hook = rig.inbox()
    await bus.publish(bus.event(changed(incident("a1"))))
    async with alerter(rig.nats.url, tmp_path, hook.as_webhook()):
        await soon(lambda: hook.taken)
        await asyncio.sleep(0.6)
        assert hook.story == [("firing", "a1")], "with no reconciler, nothing is known"
        await incident_resync.answer_resyncs(bus, lambda _call: [incident("b2")])
        await soon(lambda: sorted(hook.story[1:]) == [("firing", "b2"), ("resolved", "a1")])
    assert [body["data"]["ending"] for body in hook.taken if body["type"] == "alert.resolved"] == ["unknown"]


async def test_a_first_start_does_not_page_for_history(rig, bus, tmp_path, monkeypatch):
    monkeypatch.setattr(delivery_loop, "NOTIFY_BEFORE_START", timedelta(0))
    hook, past = rig.inbox(), incident("a1")
    for each in (past, ended(past), incident("b2")):
        await bus.publish(bus.event(changed(each)))
    async with alerter(rig.nats.url, tmp_path, hook.as_webhook()):
        await soon(lambda: hook.taken)
        await asyncio.sleep(0.2)
    assert hook.story == [("firing", "b2")]
