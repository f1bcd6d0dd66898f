"""Loopback stand-ins for Ray's dashboard and for the few reads that the prober makes of the API server.

They say what a test tells them to. What real Ray says is checked in tests/cluster.
"""

import asyncio
import json
import re

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from rayledger_runtime.kube import path_of

APPLICATIONS = "/api/serve/applications/"


def serve_app(name, status="RUNNING", *, building=False, message="", config=None):
    replica = {"state": "RUNNING", "node_ip": "127.0.0.1"}
    deployment = {"status": "HEALTHY", "target_num_replicas": 1, "replicas": [replica]}
    return {
        "status": "DEPLOYING" if building else status,
        "message": message,
        "last_deployed_time_s": 1772373000.5,
        "source": "declarative",
        "deployed_app_config": config or {"name": name, "import_path": f"{name}:app"},
        "deployments": {} if building else {"reply": deployment},
    }


class StandInDashboard:
    """Also answers for the Serve proxy. `instead[method, path]` is an async function that replaces a reply."""

    def __init__(self):
        self.server = RawTestServer(self._answer)
        self.session = "session_1"
        self.token = None
        self.refuses_tokens = False
        """As Ray 2.61 does with authentication off."""
        self.apps = {}
        self.config_id = None
        self.healthy = True
        self.instead = {}
        self.requests = []
        self.puts = []
        self.version = "2.61.0"
        self.files = {}
        """The bytes of each log file, by name."""

    def count(self, path):
        return sum(request.path.endswith(path) for request in self.requests)

    def details(self):
        volatile = {"controller_health_metrics": {"loops": len(self.requests)}}
        return web.json_response({"applications": self.apps, "applied_config_id": self.config_id, **volatile})

    async def _answer(self, request):
        return await self.answer(request, request.path)

    async def answer(self, request, path):
        self.requests.append(request)
        if request.method == "PUT":
            self.puts.append(await request.json())
        if replacement := self.instead.get((request.method, path)):
            return await replacement(request)
        if path == "/-/healthz":
            return web.Response(status=200 if self.healthy else 503)
        if self.token and request.headers.get("x-ray-authorization") != f"Bearer {self.token}":
            return web.Response(status=401, text="Unauthorized")
        if self.refuses_tokens and "x-ray-authorization" in request.headers:
            return web.Response(status=401, text="Unauthorized")
        if path == "/api/version":
            return web.json_response({"ray_version": self.version, "session_name": self.session})
        if path == "/api/v0/logs/file":
            return self._log_file(request.query)
        if path != APPLICATIONS:
            return web.Response(status=404)
        if request.method == "GET":
            return self.details()
        config = self.puts[-1]
        self.config_id = config["config_id"]
        self.apps = {app["name"]: serve_app(app["name"], building=True, config=app) for app in config["applications"]}
        return web.Response()

    def _log_file(self, query):
        """In the form that this version of Ray sends."""
        text, lines = self.files.get(query.get("filename")), int(query.get("lines", 1000))
        framed = self.version == "2.9.3" or (self.version == "2.41.0" and query.get("format") != "text")
        if text is None:
            error = "0Closing HTTP stream" if framed else "[get_logs] Fetch log error: no such file"
            return web.Response(status=500 if self.version == "2.61.0" else 200, text=error)
        if lines >= 0 and len(parts := text.rsplit(b"\n", lines + text.endswith(b"\n"))) > lines + text.endswith(b"\n"):
            text = text[len(parts[0]) + 1 :]
        blocks = (b"1" * framed + text[at : at + 65536] for at in range(0, len(text), 65536))
        return web.Response(body=b"".join(blocks))


def replying(status, text="", **options):
    async def reply(_):
        return web.Response(status=status, text=text, **options)

    return reply


async def hanging(_):
    await asyncio.Future()


async def hanging_up(request):
    request.transport.close()
    return web.Response()


class StandInApi:
    def __init__(self):
        self.server = RawTestServer(self._answer)
        self.objects = {}
        self.logs = {}
        """By (pod, container, previous)."""
        self.dashboards = {}
        self.forbidden = []
        """Parts of paths."""
        self.paths = []

    def put(self, obj):
        self.objects[path_of(obj["kind"], obj["metadata"]["namespace"], obj["metadata"]["name"])] = obj

    def kubeconfig(self):
        return json.dumps(
            {
                "current-context": "stand-in",
                "contexts": [{"name": "stand-in", "context": {"cluster": "stand-in", "user": "stand-in"}}],
                "clusters": [{"name": "stand-in", "cluster": {"server": f"http://127.0.0.1:{self.server.port}"}}],
                "users": [{"name": "stand-in", "user": {"token": "stand-in"}}],
            }
        )

    async def _answer(self, request):
        path = request.path
        self.paths.append(path)
        if any(part in path for part in self.forbidden):
            return _status(403, "forbidden")
        if proxied := re.search(r"/pods/[^/]+:(\d+)/proxy(/.*)", path):
            if dashboard := self.dashboards.get(int(proxied[1])):
                return await dashboard.answer(request, proxied[2])
            return _status(503, "error trying to reach service: dial tcp 127.0.0.1: connect: connection refused")
        if logged := re.search(r"/pods/([^/]+)/log$", path):
            log = self.logs.get((logged[1], request.query["container"], request.query["previous"] == "true"))
            return _status(400, "no such container") if log is None else web.Response(text=log)
        found = {} if path == "/version" else self.objects.get(path)
        return _status(404, "not found") if found is None else web.json_response(found)


def _status(code, message):
    return web.json_response({"kind": "Status", "code": code, "message": message}, status=code)
