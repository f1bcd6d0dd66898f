"""The way to the API server through a proxy that the environment names. Both are stand-ins."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from rayledger_runtime.kube import Kube


@pytest.mark.parametrize(("exempt", "reached"), [("", "proxy"), ("127.0.0.1", "server")])
async def test_the_environment_s_proxy_is_used_unless_the_server_is_exempt(tmp_path, monkeypatch, exempt, reached):
    def answering(name):
        async def answer(_request):
            return web.json_response({"name": name})

        return RawTestServer(answer)

    async with answering("server") as server, answering("proxy") as proxy:
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.port}"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        for name, value in (("http_proxy", f"http://127.0.0.1:{proxy.port}"), ("no_proxy", exempt)):
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        async with Kube.connect(None) as kube:
            assert (await kube.request("GET", "/version")).checked() == {"name": reached}
