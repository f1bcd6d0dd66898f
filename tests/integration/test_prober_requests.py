"""The prober reads Serve's metrics from heads and workers, by either route."""

import pytest
from aiohttp import web

from rayledger_core.ray.requests import figures_of
from rayledger_proto.requests import RequestsProbed
from tests.support.probing import open_world, ray_pod, until
from tests.support.serve_metrics import counted
from tests.support.stand_ins import StandInDashboard

TOKEN = "the-token-of-this-cluster"


class MetricsPort(StandInDashboard):
    def __init__(self):
        super().__init__()
        self.lines = [counted(1000)]

    async def answer(self, request, path):
        self.requests.append(request)
        if self.token and request.headers.get("x-ray-authorization") != f"Bearer {self.token}":
            return web.Response(status=401, text="Unauthorized: Missing authentication token")
        return web.Response(text="\n".join(self.lines))


@pytest.fixture
async def world(nats_url, tmp_path, monkeypatch):
    async with open_world(nats_url, tmp_path, monkeypatch) as world:
        yield world


@pytest.fixture
async def ports(world):
    head, worker = MetricsPort(), MetricsPort()
    async with head.server, worker.server:
        world.worker = ray_pod("chat-worker", world.cluster, "worker")
        world.worker["metadata"]["labels"]["ray.io/group"] = "small"
        groups = []
        for pod, port in ((world.head, head), (world.worker, worker)):
            container = pod["spec"]["containers"][0]
            container["ports"].append({"name": "metrics", "containerPort": port.server.port})
            container["env"].append({"name": "RAY_AUTH_TOKEN", "value": TOKEN})
            groups.append({"groupName": "small", "rayStartParams": {"metrics-export-port": str(port.server.port)}})
            world.api.dashboards[port.server.port] = port
            world.api.put(pod)
        world.cluster["spec"] = {"headGroupSpec": groups[0], "workerGroupSpecs": groups[1:]}
        yield head, worker
        await world.stop()


def periods(world):
    return [each.period for each in world.published(RequestsProbed)]


@pytest.mark.parametrize(("reach", "mode"), [("direct", "manage"), ("proxy", "observe")])
async def test_requests_are_summed_over_pods_and_no_token_is_offered(world, ports, reach, mode):
    head, worker = ports
    await world.start(reach=reach, mode=mode)
    await until(lambda: len(head.requests) > 1 and len(worker.requests) > 1)
    assert not periods(world)
    head.lines, worker.lines = [counted(1004)], [counted(1006), counted(30, status="500")]
    await until(lambda: figures_of(periods(world)).statuses == {"200": 10, "500": 30})
    assert not any("x-ray-authorization" in each.headers for each in (*head.requests, *worker.requests))


async def test_a_token_is_sent_once_ray_asks_for_it(world, ports):
    head, _ = ports
    head.token = TOKEN
    await world.start()
    await until(lambda: len(head.requests) > 2)
    head.lines = [counted(1004)]
    await until(lambda: figures_of(periods(world)).total == 4)
    assert ["x-ray-authorization" in each.headers for each in head.requests[:2]] == [False, True]


async def test_without_the_right_to_tokens_the_pod_is_unread(world, ports):
    head, _ = ports
    head.token = TOKEN
    await world.start(mode="observe")
    [period] = await until(lambda: periods(world))
    assert period.pods == 1 and "--read-tokens" in period.unread["chat-head"]
    assert not any("x-ray-authorization" in each.headers for each in head.requests)


async def test_a_port_that_is_declared_for_serve_is_never_asked(world, ports):
    _, worker = ports
    world.worker["spec"]["containers"][0]["ports"].append({"name": "serve", "containerPort": worker.server.port})
    await world.start()
    [period] = await until(lambda: periods(world))
    assert "something other than Ray's metrics" in period.unread["chat-worker"] and not worker.requests
