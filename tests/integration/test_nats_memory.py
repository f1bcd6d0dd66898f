"""A read of one topic makes NATS load every block of the stream that has a match, as fast as the disk gives them."""

import os
from contextlib import aclosing

from bench import usage
from rayledger.embedded_nats import embedded_nats
from rayledger_runtime.bus import Bus, follow
from rayledger_runtime.settings import Settings
from tests.support.chart import of_kind, render
from tests.support.nats import NatsServer
from tests.support.programs import installed

MEGABYTES = 1000
CEILING = 400


async def read_one_topic_of_a_full_stream(url):
    async with Bus.connect(Settings(nats_url=url), "alerter") as bus:
        for _ in range(MEGABYTES):
            await bus.jetstream.publish(bus.subjects.of("observed", "ml"), bytes(1_000_000))
            await bus.jetstream.publish(bus.subjects.of("incident", "ml"), b"{}")
        read = 0
        async with aclosing(follow(bus, None, topic="incident")) as batches:
            while read < MEGABYTES:
                read += len(await anext(batches))
        await bus.jetstream.delete_stream(bus.subjects.stream)


async def test_the_charts_server_stays_well_inside_its_limit(tmp_path):
    containers = [each["spec"]["template"]["spec"]["containers"][0] for each in of_kind(render(), "Deployment")]
    [container] = [each for each in containers if each["name"] == "nats"]
    assert container["resources"]["limits"]["memory"] == "512Mi"
    env = {each["name"]: each["value"] for each in container["env"] if "value" in each}
    server = NatsServer(tmp_path, "nats-current", env=env).start()
    try:
        await read_one_topic_of_a_full_stream(server.url)
        assert usage.megabytes(server.pid) < CEILING
    finally:
        server.kill()


async def test_so_does_the_one_that_run_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(installed("nats-current")), prepend=os.pathsep)
    others = set(usage.family(os.getpid()))
    async with embedded_nats(tmp_path) as url:
        await read_one_topic_of_a_full_stream(url)
        [server] = set(usage.family(os.getpid())) - others
        assert usage.megabytes(server) < CEILING
