"""nats-server 2.9.10 crashes if it is asked what a stream holds while it is making that stream."""

import asyncio
from contextlib import AsyncExitStack, suppress

import pytest
from nats.js.errors import NotFoundError

from rayledger_alerter.key_value import KeyValueStream
from rayledger_runtime.bus import Bus
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.settings import Settings
from tests.support.nats import BUILDS

READS = {
    "the last heartbeat": ("heartbeat_stream", Bus.last_heartbeat),
    "the last event": ("stream", lambda bus: bus.last("gap")),
    "a key of the alerter": ("alerter_stream", lambda bus: KeyValueStream(bus).get("turn")),
    "the keys of the alerter": ("alerter_stream", lambda bus: KeyValueStream(bus).under("alert")),
}


@pytest.mark.parametrize("nats_build", BUILDS)
@pytest.mark.parametrize("what", READS)
async def test_one_service_reads_a_stream_while_another_makes_it(nats_server, what):
    name, read = READS[what]

    async def read_until(made, bus):
        while not made.done():
            with suppress(NotFoundError):
                assert not (found := await read(bus)) or found == (b"", 0)

    async with AsyncExitStack() as stack:
        settings = Settings(nats_url=nats_server.url)
        maker, *readers = [await stack.enter_async_context(Bus.connect(settings, "test")) for _ in range(4)]
        stream = getattr(maker.subjects, name)
        with suppress(*BUS_ERRORS):
            await maker.jetstream.delete_stream(stream)
        created = 0
        for _ in range(200):
            made = asyncio.create_task(maker.jetstream.add_stream(name=stream))
            outcomes = await asyncio.gather(made, *(read_until(made, bus) for bus in readers), return_exceptions=True)
            assert nats_server.running
            assert outcomes[1:] == [None] * len(readers)
            # The server may refuse a stream while it is still removing the last one's folder.
            if made.exception() is None:
                created += 1
                await maker.jetstream.delete_stream(stream)
        assert created > 150
