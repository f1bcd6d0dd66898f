"""One process's way to the API server, and through its proxy to Ray. This is where requests and watches go wrong."""

import asyncio
from bisect import bisect_right
from contextlib import suppress

import orjson

from rayledger_runtime.kube import RESOURCES, ApiError, Kube, Reply, Unreachable
from tests.simulation.model.api_server import NAMESPACE

KINDS = {resource.plural: kind for kind, resource in RESOURCES.items()}


def selected(obj, selector):
    labels = obj["metadata"].get("labels", {})
    for term in selector.split(",") if selector else ():
        key, _, value = term.partition("=")
        if not (key[1:] not in labels if key[0] == "!" else labels.get(key) == value if value else key in labels):
            return False
    return True


def refusal(status, message, reason=""):
    return Reply(status, orjson.dumps({"kind": "Status", "message": message, "reason": reason}))


class KubeLink(Kube):
    in_cluster = False

    def __init__(self, world, process):
        self._world, self._process, self._api = world, process, world.api

    async def request(self, method, path, body=None, *, params=None, headers=None, timeout=15, limit=0):
        self._process.require_life()
        if "/proxy/" in path:
            return await self._ask_ray(method, path, body, timeout)
        if path == "/version":
            return Reply(200, b"{}")
        world, random = self._world, self._world.random
        plural, *name = path.replace(f"/namespaces/{NAMESPACE}/", "/").partition("/v1/")[2].split("/")[:2]
        call = method, KINDS[plural], "".join(name), orjson.loads(orjson.dumps(body)), params or {}
        mishap = random.random() if world.spell("api errors") else 1
        writes = method != "GET" and call[1] != "Event"
        if writes and (delay := world.delay_of(method, body)):
            world.loop.call_later(delay, self._serve, *call)
            raise Unreachable(ConnectionResetError("the connection was reset"))
        if mishap < 0.15:
            return refusal(random.choice((429, 500, 503)), "the server cannot take this request now")
        if mishap < 0.25:
            raise Unreachable(ConnectionResetError("the connection was reset"))
        if method == "GET" and not name and not self._api.history[call[1]]:
            return self._serve(*call)
        seconds = random.uniform(0, 4 if world.spell("slow api") else world.latency)
        reply = await self._exchange(seconds, lambda: self._serve(*call), writes=writes)
        if mishap < 0.4:
            raise Unreachable(ConnectionResetError("the connection was reset"))
        return reply

    async def _exchange(self, seconds, serve, *, writes):
        """Once a request has left, it is served whether or not its sender is still there."""
        if writes:
            self._world.crash_point(self._process)
        self._process.require_life()
        reply = self._world.loop.create_future()

        def arrive():
            answer = serve()
            if writes:
                self._world.crash_point(self._process)
            if not reply.done():
                reply.set_result(answer)

        self._world.loop.call_later(seconds, arrive)
        return await reply

    def _serve(self, method, kind, name, body, params):
        try:
            result = self._read(kind, name, params) if method == "GET" else self._write(method, kind, name, body)
        except ApiError as error:
            return refusal(error.status, str(error), error.reason)
        return Reply(200, orjson.dumps(result))

    def _read(self, kind, name, params):
        if not name:
            items = [obj for obj in self._api.all(kind) if selected(obj, params.get("labelSelector"))]
            return {"items": items, "metadata": {"resourceVersion": str(self._api.version)}}
        if (obj := self._api.get(kind, name)) is None:
            raise ApiError(404, f'{RESOURCES[kind]} "{name}" not found', "NotFound")
        return obj

    def _write(self, method, kind, name, body):
        with self._world.invariants.writing(f"{method} {kind}"):
            match method:
                case "POST":
                    return self._api.create(body)
                case "PUT":
                    return self._api.replace(body)
                case "PATCH":
                    return self._api.patch(kind, name, body)
            self._api.delete(kind, name, body["preconditions"])
            return {}

    async def _ask_ray(self, method, path, body, timeout):
        world = self._world
        address, _, route = path.partition("/pods/")[2].partition("/proxy")
        name, _, port = address.partition(":")
        ray = world.kubelet.ray_in(self._api.get("Pod", name))

        def serve():
            if ray is None or ray is not world.kubelet.ray_in(self._api.get("Pod", name)):
                return refusal(503, "error trying to reach service: " + ("EOF" if ray else "dial tcp: refused"))
            if port != "8265":
                return Reply(200 if ray.apps else 503, b"")
            if method != "GET":
                world.invariants.wrote(f"{method} Ray")
            status, content = ray.answer(method, route, body)
            return Reply(status, content.encode() if isinstance(content, str) else orjson.dumps(content))

        seconds = world.spell("slow heads") + (0 if method == "GET" else world.random.uniform(0.05, 2))
        if not seconds or ray is None:
            return serve()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return await self._exchange(seconds, serve, writes=method != "GET")
        raise Unreachable(TimeoutError())

    async def watch(self, kind, namespace, since, labelSelector="", **_selectors):
        """Each kind keeps its own order, and lags by itself."""
        world, history = self._world, self._api.history[kind]
        index = bisect_right(history, int(since), key=lambda change: change[0])
        yield "OPENED", {}
        while True:
            if index == len(history):
                await world.news.wait(kind)
            self._process.require_life()
            await asyncio.sleep(world.spell(f"stale {kind}") + world.random.uniform(0, world.latency))
            if world.spell("expired watches"):
                raise ApiError(410, "too old resource version")
            if world.spell("broken watches"):
                raise Unreachable(ConnectionResetError("the connection was reset"))
            changes, index = history[index:], len(history)
            for _, change, obj in changes:
                if selected(obj, labelSelector):
                    yield change, obj
