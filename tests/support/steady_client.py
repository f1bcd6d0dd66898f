"""A steady client for the app of `release_app`: short requests, busy kept-alive connections and long streams.

It never sends a request twice. Like urllib3, it only replaces a kept connection that it finds closed before it sends.
"""

import select
import socket
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

SHORT, KEPT, STREAM = "short", "kept-alive", "stream"
# A kept connection sends its next request at once, so it is the app's wait that sets the pace.
HOLD_SECONDS = 0.5


@dataclass(frozen=True)
class Result:
    kind: str
    sent: float
    """By `time.time()`, as `ended` is, so that both can be compared with a ledger."""
    ended: float
    status: int | None
    release: str | None
    cluster: str | None
    error: str | None
    """None if the whole answer came, with status 200."""

    @property
    def cut(self):
        return self.kind == STREAM and self.status == 200 and self.error is not None

    def __str__(self):
        sent = time.strftime("%T", time.gmtime(self.sent))
        outcome = f"{self.error or 'answered'} after {self.ended - self.sent:.1f} s"
        return f"{sent} {self.kind}: {outcome}" + (f", from {self.release} on {self.cluster}" if self.cluster else "")


class SteadyClient:
    """Sends while it is entered. Leaving waits for short requests, and drops open streams without counting them.

    `rate` is short requests a second, each on a new connection and whatever became of the last. `kept` is a number of
    connections. `streams` are open at once, with their starts spread evenly. `timeout` is the longest silence.
    """

    def __init__(self, url, *, rate=5, kept=2, streams=4, stream_seconds=120, timeout=10, headers=None):
        self.results = []
        self._address, self._headers, self._timeout = urlsplit(url).netloc, headers or {}, timeout
        self._stream_seconds = stream_seconds
        self._stop, self._no_more_streams, self._dropping = threading.Event(), threading.Event(), threading.Event()
        self._open = {SHORT: {}, STREAM: {}}
        self._senders = [threading.Thread(target=self._keep_busy) for _ in range(kept)]
        if rate:
            self._senders.append(threading.Thread(target=self._every, args=(1 / rate, SHORT, "/", self._stop)))
        if streams:
            every = (stream_seconds / streams, STREAM, f"/?stream={stream_seconds}", self._no_more_streams)
            self._senders.append(threading.Thread(target=self._every, args=every))

    def __enter__(self):
        for sender in self._senders:
            sender.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._no_more_streams.set()
        for sender in self._senders:
            sender.join()
        self._dropping.set()
        for thread, connection in self._open[STREAM].items():
            while thread.is_alive():
                with suppress(OSError, AttributeError):
                    connection.sock.shutdown(socket.SHUT_RDWR)
                thread.join(0.1)
        for thread in self._open[SHORT]:
            thread.join()

    @property
    def failures(self):
        """Cut streams are among them."""
        return [result for result in self.results if result.error]

    @property
    def cut_streams(self):
        return [result for result in self.results if result.cut]

    def answers(self, kind=None, *, since=0):
        """The successes, in the order in which they ended."""
        return [each for each in self.results if not each.error and kind in (None, each.kind) and each.sent >= since]

    def finish_streams(self):
        """Starts no more streams, and waits for the open ones. Other requests go on."""
        self._no_more_streams.set()
        for thread in self._open[STREAM]:
            thread.join()

    def _every(self, seconds, kind, path, stop):
        due = time.monotonic()
        while not stop.wait(max(0, due - time.monotonic())):
            due = max(due + seconds, time.monotonic())
            connection = self._connection()
            thread = threading.Thread(target=self._once, args=(connection, kind, path))
            thread.start()
            still_open = {each: held for each, held in self._open[kind].items() if each.is_alive()}
            self._open[kind] = still_open | {thread: connection}

    def _once(self, connection, kind, path):
        with closing(connection):
            result = self._send(connection, kind, path)
        if not (kind == STREAM and self._dropping.is_set()):
            self.results.append(result)

    def _keep_busy(self):
        with closing(self._connection()) as connection:
            while not self._stop.is_set():
                if connection.sock and select.select([connection.sock], [], [], 0)[0]:
                    connection.close()
                self.results.append(result := self._send(connection, KEPT, f"/?hold={HOLD_SECONDS}"))
                if result.error:
                    self._stop.wait(max(0, result.sent + HOLD_SECONDS - time.time()))

    def _connection(self):
        return HTTPConnection(self._address, timeout=self._timeout)

    def _send(self, connection, kind, path):
        sent, status, release, cluster, error = time.time(), None, None, None, None
        try:
            connection.request("GET", path, headers=self._headers)
            reply = connection.getresponse()
            status, release, cluster = reply.status, reply.getheader("x-release"), reply.getheader("x-cluster")
            body = reply.read()
            if status != 200:
                error = f"status {status}"
            elif kind == STREAM and not body.endswith(b"end\n"):
                error = "ended early"
        except (OSError, HTTPException) as problem:
            connection.close()
            error = type(problem).__name__
        return Result(kind, sent, time.time(), status, release, cluster, error)


def serve_url(kube, service="ray"):
    """By address, which spares the cluster's DNS a look-up for each request."""
    return f"http://{kube.get('service', f'{service}-serve-svc')['spec']['clusterIP']}:8000"
