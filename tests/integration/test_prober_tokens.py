"""Where Ray's token is sent, and where it is not. Ray and the API server are stand-ins."""

import copy

import pytest

from rayledger_proto.observations import ObjectObserved
from tests.support.probing import ago, open_world, ref_of, resource, until
from tests.support.stand_ins import APPLICATIONS, hanging_up

TOKEN = "open-sesame"


@pytest.fixture
async def world(nats_url, tmp_path, monkeypatch):
    async with open_world(nats_url, tmp_path, monkeypatch) as world:
        world.ray.token = TOKEN
        world.head["spec"]["containers"][0]["env"] = [{"name": "RAY_AUTH_TOKEN", "value": TOKEN}]
        yield world


def with_token(world):
    return sum("x-ray-authorization" in request.headers for request in world.ray.requests)


def end_ray(world, state="terminated"):
    ended = {"terminated": {"exitCode": 137, "finishedAt": ago(1)}, "waiting": {"reason": "CrashLoopBackOff"}}
    world.head["status"]["containerStatuses"][0] |= {"state": {state: ended[state]}, "ready": False}


async def lose_node(world):
    node = resource("Node", "n1", status={"conditions": [{"type": "Ready", "status": "Unknown"}]})
    node["metadata"]["namespace"] = ""
    await world.publish(ObjectObserved(change="modified", ref=ref_of(node), version="1", body=node))


@pytest.mark.parametrize("fate", ["terminated", "waiting", "node lost", "marked unready by the node controller"])
async def test_nothing_goes_to_the_address_of_a_head_that_is_not_running(world, fate):
    world.head["spec"]["nodeName"] = "n1"
    world.intend()
    await world.start()
    await world.probed(lambda probe: probe.serve)
    if fate == "node lost":
        await lose_node(world)
    elif fate in ("terminated", "waiting"):
        end_ray(world, fate)
    else:
        world.head["status"]["conditions"] = [
            {"type": "Ready", "status": "False"},
            {"type": "ContainersReady", "status": "True"},
        ]
    await world.change(world.head)
    assert (await world.probed(lambda probe: probe.failure)).failure == "unreachable"
    asked = len(world.ray.requests)
    assert (await world.outcome(await world.decide())).outcome != "done"
    await world.snapshot()
    assert (len(world.ray.requests), world.ray.puts) == (asked, [])


async def test_an_address_that_answers_again_gets_no_token_while_the_view_lags(world):
    await world.start()
    await world.probed(lambda probe: probe.serve)
    world.ray.instead = {("GET", path): hanging_up for path in ("/api/version", APPLICATIONS)}
    await world.probed(lambda probe: probe.failure)
    end_ray(world)
    sent, asked = with_token(world), world.ray.count("/api/version")
    world.ray.instead = {}
    await until(lambda: world.ray.count("/api/version") > asked + 3)
    assert with_token(world) == sent


async def test_a_head_with_authentication_off_is_asked_without_the_token_and_the_other_way_round(world):
    world.ray.token, world.ray.refuses_tokens = None, True
    world.intend()
    await world.start()
    assert (await world.probed()).failure is None
    assert (await world.outcome(await world.decide())).outcome == "done"
    assert (with_token(world), len(world.ray.puts)) == (1, 1)

    world.ray.token, world.ray.refuses_tokens, world.ray.session = TOKEN, False, "session_2"
    await world.probed(lambda probe: probe.incarnation == "session_2")


async def test_ray_is_found_behind_a_proxy_that_a_mesh_has_put_first(world):
    running = copy.deepcopy(world.head["status"]["containerStatuses"][0])
    world.head["spec"]["containers"].insert(0, {"name": "mesh"})
    world.head["status"]["containerStatuses"].insert(0, running | {"name": "mesh", "restartCount": 4})
    await world.start()
    probe = await world.probed()
    assert (probe.failure, probe.restarts) == (None, 0)
