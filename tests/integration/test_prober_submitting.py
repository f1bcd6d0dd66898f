"""When the prober sends a Serve config, and what it reports. The dashboard and the API server are stand-ins."""

import asyncio

import pytest

from rayledger_prober import dashboard
from rayledger_proto.decisions import Acted, TermBegan
from rayledger_proto.policy import Policy
from rayledger_proto.probes import HeadProbed
from rayledger_runtime.clock import now
from tests.support.probing import CONFIG, open_world, ref_of, secret, until
from tests.support.stand_ins import APPLICATIONS, hanging, hanging_up, replying, serve_app


@pytest.fixture
async def world(nats_url, tmp_path, monkeypatch):
    async with open_world(nats_url, tmp_path, monkeypatch) as world:
        world.intend()
        yield world


async def submit(world, cause="new-config", **fields):
    return await world.outcome(await world.decide(cause, **fields))


@pytest.mark.parametrize("reach", ["direct", "proxy"])
async def test_it_waits_for_its_lane_then_sends_then_probes_then_reports(world, reach):
    await world.start(reach=reach)
    decision = await world.decide(recorded=None)
    await asyncio.sleep(0.5)
    assert world.ray.puts == []

    await world.publish(Acted(decision=decision, index=0, owner=ref_of(world.cluster), outcome="done"))
    acted = await world.outcome(decision)
    assert acted.outcome == "done"
    assert world.ray.puts == [CONFIG | {"config_id": "c1"}]
    payloads = [event.data for event in world.events]
    before = payloads[payloads.index(acted) - 1]
    assert isinstance(before, HeadProbed) and before.serve.config_id == "c1"


async def test_two_actions_for_one_config_send_it_once(world):
    await world.start()
    first, second = await world.decide(), await world.decide()
    assert (await world.outcome(first)).message == ""
    assert "nothing was sent" in (await world.outcome(second)).message
    assert len(world.ray.puts) == 1


async def test_an_action_that_no_longer_holds_sends_nothing(world):
    await world.start()
    assert (await submit(world, recorded="stale")).outcome == "skipped"
    assert (await submit(world, expires_at=now())).outcome == "stale"
    assert (await submit(world, term="t0")).outcome == "stale"
    assert (await submit(world, incarnation="session_0")).outcome == "stale"
    assert (await submit(world, head=ref_of(world.head).model_copy(update={"uid": "other"}))).outcome == "stale"

    world.ray.apps = {"chat": serve_app("chat", building=True)}
    assert "building" in (await submit(world, "apps-missing")).message

    world.intend(attempt=2)
    assert "another intent" in (await submit(world)).message

    world.intend()
    world.api.put(secret("chat-serve-config", None, c1="{}"))
    assert "does not belong" in (await submit(world)).message

    world.intend()
    world.ray.instead["GET", APPLICATIONS] = replying(503)
    assert (await submit(world)).outcome == "failed"

    waiting = await world.decide(recorded=None)
    await world.publish(TermBegan(term="t2", version="0", policy=Policy()))
    assert (await world.outcome(waiting)).outcome == "stale"
    assert world.ray.puts == []


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [(replying(401), "failed"), (replying(500), "unknown"), (hanging, "unknown"), (hanging_up, "unknown")],
)
@pytest.mark.parametrize("reach", ["direct", "proxy"])
async def test_a_failure_is_never_retried(world, monkeypatch, reply, outcome, reach):
    monkeypatch.setattr(dashboard, "SUBMIT_SECONDS", 1)
    world.ray.instead["PUT", APPLICATIONS] = reply
    await world.start(reach=reach)
    assert (await submit(world)).outcome == outcome
    assert len(world.ray.puts) == 1


async def test_a_rejection_names_the_field_and_no_secret(world):
    world.intend({"applications": [{"name": "chat", "runtime_env": {"env_vars": {"API_KEY": "very-private"}}}]})
    text = "1 validation error for ServeDeploySchema\napplications.0.runtime_env\n  Value error, bad very-private"
    world.ray.instead["PUT", APPLICATIONS] = replying(400, text)
    await world.start()
    acted = await submit(world)
    assert acted.outcome == "rejected"
    assert acted.message.startswith("spec.serveConfigV2.applications[0].runtime_env:")
    assert "very-private" not in acted.message


async def test_a_head_that_restarts_during_the_put_frees_its_successor_at_once(world):
    world.ray.instead["PUT", APPLICATIONS] = hanging
    await world.start()
    sent, queued = await world.decide(), await world.decide()
    await until(lambda: world.ray.puts)
    world.head["status"]["containerStatuses"][0]["restartCount"] = 1
    await world.change(world.head)
    assert (await world.outcome(sent)).outcome == "unknown"
    assert (await world.outcome(queued)).outcome == "stale"
    await world.probed(lambda probe: probe.restarts == 1)


async def test_observe_carries_out_nothing(world):
    await world.start(mode="observe")
    await world.decide()
    await asyncio.sleep(1)
    assert {request.method for request in world.ray.requests} == {"GET"}
