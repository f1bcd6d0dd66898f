"""The suites' way to the API server, which holds back each new namespace until it has an operator.

Without that wait, a case that expects nothing to happen could pass while rayledger was still starting.
"""

import asyncio
import re
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import yaml

from tests.support.kube import credentials

CREATES_NAMESPACE = re.compile(rb"POST /api/v1/namespaces[ ?]")
# The suites leave the name to the API server. This finds it in JSON and in protobuf.
NAMESPACE = re.compile(rb"test-ns-[a-z0-9]{5}")


@asynccontextmanager
async def relay(kubeconfig, prepare):
    """Write a kubeconfig whose client learns the name of a namespace that it made only after `await prepare(name)`."""
    url, tls = credentials()
    api = urlsplit(url)

    async def connect(from_client, to_client):
        from_api, to_api = await asyncio.open_connection(api.hostname, api.port, ssl=tls)
        creating = False

        async def request(data):
            nonlocal creating
            creating = creating or bool(CREATES_NAMESPACE.match(data))

        async def reply(data):
            nonlocal creating
            if creating and (name := NAMESPACE.search(data)):
                creating = False
                await prepare(name[0].decode())

        await asyncio.gather(_copy(from_client, to_api, request), _copy(from_api, to_client, reply))

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    config = {
        "clusters": [{"name": "relay", "cluster": {"server": "http://{}:{}".format(*server.sockets[0].getsockname())}}],
        "contexts": [{"name": "relay", "context": {"cluster": "relay"}}],
        "current-context": "relay",
    }
    kubeconfig.write_text(yaml.safe_dump(config))
    try:
        yield
    finally:
        server.close()
        kubeconfig.unlink()


async def _copy(reader, writer, inspect):
    try:
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                await inspect(data)
                writer.write(data)
                await writer.drain()
    finally:
        writer.close()
