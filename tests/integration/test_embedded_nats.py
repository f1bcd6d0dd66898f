"""The nats-server that `run` starts."""

import os
import signal

from structlog.testing import capture_logs

from bench import usage
from rayledger.embedded_nats import embedded_nats
from rayledger_runtime.bus import Bus
from rayledger_runtime.settings import Settings
from tests.support.ledger import soon
from tests.support.programs import installed


async def test_one_that_crashes_is_started_again_and_its_last_words_are_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(installed("nats")), prepend=os.pathsep)
    others = set(usage.family(os.getpid()))
    with capture_logs() as logged:
        async with embedded_nats(tmp_path) as url, Bus.connect(Settings(nats_url=url), "test") as bus:
            before = await bus.stream()
            [server] = set(usage.family(os.getpid())) - others
            os.kill(server, signal.SIGABRT)
            await soon(lambda: bus.reconnects)
            assert await bus.stream() == before
    kept = tmp_path / "nats" / "server.previous.log"
    assert "SIGABRT" in kept.read_text()
    assert [each["its_log"] for each in logged if "nats-server ended" in each["event"]] == [str(kept)]
