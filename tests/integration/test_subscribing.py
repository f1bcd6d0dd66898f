"""The ways to follow incidents: NATS itself, `watch`, and the dry run."""

import asyncio
import json
import subprocess
import sys

import nats
import pytest
from cloudevents.core.formats.json import JSONFormat

from rayledger.embedded_nats import embedded_nats
from rayledger_runtime.bus import Bus
from rayledger_runtime.settings import Settings
from tests.support.alerting import changed, check_schema, ended, history, incident, receivers_file
from tests.support.alerting import rig as rig
from tests.support.ledger import append, soon
from tests.support.process import Process
from tests.support.programs import CHECKOUT, RAYLEDGER, installed
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def nats_on_path(monkeypatch):
    monkeypatch.setenv("PATH", str(installed("nats")), prepend=":")


def printed(process):
    return [line for line in process.log().splitlines() if line.startswith("{")]


async def test_the_example_catches_up_after_it_and_rayledger_were_both_stopped(tmp_path, evidence):
    async with embedded_nats(tmp_path) as url, Bus.connect(Settings(nats_url=url), "reconciler") as bus:
        address = (tmp_path / "subscriber-url").read_text().strip()
        example = Process([sys.executable, CHECKOUT / "examples/subscriber.py", address], tmp_path / "example.log")
        evidence["example"] = example.log
        try:
            example.start()
            await bus.publish(bus.event(changed(incident("a1"))))
            await soon(lambda: printed(example))
            await asyncio.sleep(0.3)
        finally:
            example.kill()
    async with embedded_nats(tmp_path) as url, Bus.connect(Settings(nats_url=url), "reconciler") as bus:
        await bus.publish(bus.event(changed(incident("b2", namespace="search"))))
        try:
            example.start()
            await soon(lambda: len(printed(example)) >= 2)
        finally:
            example.kill()
    events = [JSONFormat().read(None, line) for line in printed(example)]
    assert [event.get_data()["incident"]["id"] for event in events] == ["a1", "b2"]
    assert events[1].get_subject() == "search/rayservice/chat"
    assert events[1].get_source() == "/rayledger/default/reconciler"
    check_schema(json.loads(printed(example)[0]))


async def test_a_subscriber_may_not_publish_or_purge(tmp_path):
    refusals = asyncio.Queue()
    async with embedded_nats(tmp_path) as url, Bus.connect(Settings(nats_url=url), "reconciler") as bus:
        await bus.publish(bus.event(changed(incident())))
        file = tmp_path / "subscriber-url"
        assert file.stat().st_mode & 0o777 == 0o600
        client = await nats.connect(file.read_text().strip(), error_cb=refusals.put)
        stream = bus.subjects.stream
        subjects = (
            bus.subjects.of("incident", "ml"),
            bus.subjects.heartbeat("watcher"),
            f"$JS.API.STREAM.PURGE.{stream}",
        )
        for subject in subjects:
            await client.publish(subject, b"{}")
            assert "permissions violation" in str(await asyncio.wait_for(refusals.get(), 5))
        await client.close()
        state = await bus.stream()
        assert (state.first, state.last) == (1, 1)


async def test_a_stream_from_before_a_topic_existed_gains_it(nats_url):
    client = await nats.connect(nats_url)
    await client.jetstream().add_stream(name="rayledger_default", subjects=["rayledger.default.observed.>"])
    await client.close()
    settings = Settings(nats_url=nats_url)
    async with Bus.connect(settings, "reconciler") as bus, Bus.connect(settings, "store"):
        await asyncio.wait_for(bus.publish(bus.event(changed(incident()))), 5)


def test_watch_shows_what_is_open_and_outlasts_the_store(rig, tmp_path):
    past, standing = incident("a1"), incident("b2", summary="two\nlines\x1b[2J")
    rig.publish(past, ended(past), standing, incident("c3", namespace="search"))
    store = rig.store()
    command = [RAYLEDGER, "watch", "--server", store.url]
    lines = rig.start(Process([*command, "-n", "ml", "-o", "json"], tmp_path / "json.log"))
    text = rig.start(Process([*command, "--since", "1h"], tmp_path / "text.log"))
    eventually(lambda: printed(lines) and "c3" in text.log())
    assert "two\\nlines\\x1b[2J" in text.log()
    assert "resolved   critical a1 rayservice/chat -n ml" in text.log()

    store.kill()
    eventually(lambda: "Waiting" in lines.log())
    rig.publish(ended(standing))
    store.start()
    eventually(lambda: len(printed(lines)) == 2)
    seen = [(line["id"], line["change"], line["object"]) for line in map(json.loads, printed(lines))]
    assert seen == [("b2", "opened", "rayservice/chat"), ("b2", "resolved", "rayservice/chat")]


@pytest.mark.parametrize("output", ["text", "json"])
def test_the_dry_run_counts_pages(tmp_path, output):
    earlier, outage, effect = incident("a1"), incident("b2"), incident("c3", caused_by="b2")
    timed = (0, earlier), (3600, outage), (3601, effect), (3700, ended(outage)), (3700, ended(effect))
    story = history(*timed, (3800, incident("d4", severity="info")), (7200, incident("e5", severity="warning")))
    asyncio.run(append(f"sqlite:///{tmp_path}/ledger.db", story.deliveries()))
    receivers = [{"name": name, "type": "slack", "url": {"env": "NOT_SET"}} for name in ("pager", "chat")]
    routes = [{"to": "pager", "severity": "critical"}, {"to": "chat"}, {"to": "chat", "namespace": "serach"}]
    file = receivers_file(tmp_path, *receivers, routes=routes, wait="5s")
    flags = "--alerts", file, "--ledger", tmp_path / "ledger.db", "--since", "2026-03-01T14:30:00Z", "-o", output
    done = subprocess.run([RAYLEDGER, "alerts", *flags], capture_output=True, text=True, check=True)
    assert "No recorded incident matches routes[2]" in done.stderr
    if output == "json":
        assert json.loads(done.stdout)["pages"] == 2
    else:
        assert "would have paged 2 times, for these:" in done.stdout
        assert "By receiver: pager 1, chat 2" in done.stdout
