"""A TCP proxy on the loopback address, between the program and the test cluster's API server, that can fail."""

import asyncio
import os
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import yaml


class TcpProxy:
    def __init__(self, upstream):
        self.latency = 0
        """Seconds by which everything that the server sends is late."""
        self._upstream, self._refusing, self._dropping = upstream, False, False
        self._open, self._dead = set(), set()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._relay, "127.0.0.1"))
        self.port = self._server.sockets[0].getsockname()[1]
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()

    def refuse(self):
        """Resets every connection, and each new one."""
        self._refusing = True
        self._loop.call_soon_threadsafe(self._reset)

    def drop_open(self):
        """Nothing passes again on the connections that are open, and they stay open. New ones work."""
        self._loop.call_soon_threadsafe(self._dead.update, self._open)

    def drop_all(self):
        self._dropping = True
        self.drop_open()

    def mend(self):
        self._refusing = self._dropping = False

    def close(self):
        async def end():
            self._server.close()
            self._reset()
            for task in (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(end(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _reset(self):
        for client in self._open:
            client.transport.abort()

    async def _relay(self, reader, client):
        self._open.add(client)
        if self._dropping:
            self._dead.add(client)
        with suppress(OSError, asyncio.CancelledError):
            if not self._refusing:
                replies, server = await asyncio.open_connection(*self._upstream)
                try:
                    await asyncio.gather(self._pipe(reader, server, client), self._pipe(replies, client, client))
                finally:
                    server.close()
        self._open.discard(client)
        client.transport.abort()

    async def _pipe(self, reader, writer, client):
        def forward(data):
            if client not in self._dead and not writer.is_closing():
                writer.write(data) if data else writer.close()

        while True:
            data = await reader.read(1 << 16)
            if self.latency and writer is client:
                self._loop.call_later(self.latency, forward, data)
            else:
                forward(data)
            if not data:
                return


@contextmanager
def proxied_api(folder):
    """Yields the proxy, and the environment of a program that goes through it."""
    kubeconfig = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
    cluster = kubeconfig["clusters"][0]["cluster"]
    api = urlsplit(cluster["server"])
    proxy = TcpProxy((api.hostname, api.port))
    try:
        cluster |= {"server": f"https://127.0.0.1:{proxy.port}", "tls-server-name": api.hostname}
        (file := folder / "proxied.kubeconfig").write_text(yaml.safe_dump(kubeconfig))
        yield proxy, {"KUBECONFIG": str(file)}
    finally:
        proxy.close()
