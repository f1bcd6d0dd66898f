"""The steady client must notice what goes wrong, or tests that count its failures prove nothing."""

import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import steady_client
from tests.support.steady_client import KEPT, SHORT, STREAM, SteadyClient
from tests.support.waiting import eventually


class StandIn(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append((self.path, self.client_address))
        fault, streams = self.server.fault, "stream" in self.path
        time.sleep(0.01)
        if fault == "hangs up":
            self.close_connection = True
            return
        self.send_response(500 if fault == "500" else 200)
        for header in {"x-release": "one", "x-cluster": "blue", "content-length": "4"}.items():
            self.send_header(*header)
        self.end_headers()
        if streams and fault == "cuts":
            self.close_connection = True
        elif streams and fault == "holds":
            self.rfile.read()
        else:
            with suppress(OSError):
                self.wfile.write(b"end\n")

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(steady_client, "HOLD_SECONDS", 0.01)
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.seen, server.fault = [], None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def run(server, fault, kinds=(SHORT, KEPT, STREAM)):
    server.fault = fault
    with SteadyClient(f"http://127.0.0.1:{server.server_port}", rate=50, kept=1, stream_seconds=0.2) as client:
        eventually(lambda: all(sum(each.kind == kind for each in client.results) > 2 for kind in kinds), interval=0.02)
    return client


def test_it_says_who_answered_and_keeps_only_the_kept_connection(server):
    client = run(server, None)
    assert not client.failures
    assert {(each.release, each.cluster) for each in client.answers()} == {("one", "blue")}
    assert len({peer for path, peer in server.seen if "hold" in path}) == 1
    assert len({peer for path, peer in server.seen if path == "/"}) > 2


@pytest.mark.parametrize("fault", ["500", "hangs up"])
def test_each_failure_is_counted_and_nothing_is_sent_again(server, fault):
    client = run(server, fault)
    assert not client.answers()
    assert not client.cut_streams
    assert sum(each.kind != STREAM for each in client.failures) == sum("stream" not in path for path, _ in server.seen)


def test_a_stream_that_breaks_off_is_cut(server):
    client = run(server, "cuts")
    assert client.cut_streams == client.failures == [each for each in client.results if each.kind == STREAM]


def test_streams_that_are_open_at_the_end_are_not_counted(server):
    client = run(server, "holds", kinds=[SHORT])
    assert any("stream" in path for path, _ in server.seen)
    assert not [each for each in client.results if each.kind == STREAM]
