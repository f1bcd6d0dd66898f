"""What the alerter remembers across kills, outages, wipes and hand-overs, on a real NATS."""

import asyncio
import signal
import time

import pytest

from rayledger_alerter.key_value import KeyValueStream
from rayledger_alerter.leader_lock import TICK_SECONDS
from rayledger_alerter.records import AlertState, Cursor
from rayledger_runtime.bus import Bus
from rayledger_runtime.settings import Settings
from tests.support.alerting import ended, incident, soon
from tests.support.alerting import rig as rig
from tests.support.waiting import consistently


def from_saved_state(rig, read):
    async def connected():
        async with Bus.connect(Settings(nats_url=rig.nats.url), "alerter") as bus:
            return await read(KeyValueStream(bus))

    return asyncio.run(connected())


def saved(rig):
    """How many messages each saved alert has yet to send."""
    states = map(AlertState.model_validate_json, from_saved_state(rig, lambda key_values: key_values.under("alert")))
    return {state.key: len(state.outbox) for state in states}


def cursor(rig):
    return Cursor.model_validate_json(from_saved_state(rig, lambda key_values: key_values.get("cursor"))[0])


def delivered(alerter, alert):
    """By the alerter's own account: the receiver has a message a moment before the alerter knows that it has."""
    return f"delivered receiver=hook alert={alert}" in alerter.log()


def test_a_kill_loses_nothing_and_pages_nobody_again(rig):
    good, hung = rig.inbox(), rig.inbox(lambda body: None)
    alerter = rig.alerter(good.as_webhook("good"), hung.as_webhook("hung"))
    standing, blip = incident("a1"), incident("b2")
    rig.publish(standing)
    soon(lambda: hung.requests and saved(rig) == {("good", "a1"): 0, ("hung", "a1"): 1})
    alerter.kill()

    rig.publish(blip, ended(blip))
    hung.answer = lambda body: 200
    alerter.start()
    story = [("firing", "a1"), ("firing", "b2"), ("resolved", "b2")]
    soon(lambda: good.story == hung.story == story)
    assert hung.requests[0].headers["webhook-id"] == hung.requests[1].headers["webhook-id"]

    rig.publish(ended(standing))
    soon(lambda: good.story == [*story, ("resolved", "a1")])


def test_nats_restarts_and_is_wiped(rig):
    hook = rig.inbox(lambda body: 503)
    alerter = rig.alerter(hook.as_webhook())
    first = incident("a1")
    rig.publish(first)
    soon(lambda: hook.requests)
    rig.nats.kill()
    hook.answer = lambda body: 200
    soon(lambda: hook.story == [("firing", "a1")])

    rig.nats.start()
    rig.publish(incident("b2"))
    soon(lambda: len(hook.story) == 2)

    rig.nats.wipe()
    rig.publish(incident("c3"))
    soon(lambda: delivered(alerter, "c3"))
    assert alerter.stop() == 0
    rig.publish(ended(first))
    alerter.start()
    soon(lambda: hook.story == [("firing", "a1"), ("firing", "b2"), ("firing", "c3"), ("resolved", "a1")])


def test_of_two_alerters_one_delivers_and_hands_over(rig):
    hook, added = rig.inbox(), rig.inbox()
    old = rig.alerter(hook.as_webhook())
    rig.alerter(hook.as_webhook(), added.as_webhook("added"))
    rig.publish(incident("a1"))
    soon(lambda: delivered(old, "a1"))
    consistently(lambda: len(hook.taken) == 1 and not added.taken, 0.5)
    old.stop()
    rig.publish(incident("b2"))
    soon(lambda: hook.story == sorted(added.story) == [("firing", "a1"), ("firing", "b2")])


@pytest.mark.parametrize("unaware", [False, True], ids=["reconnected", "unaware of the outage"])
def test_a_stop_just_after_a_wipe_pages_nobody_again(rig, unaware):
    hook = rig.inbox()
    alerter = rig.alerter(hook.as_webhook())
    first = incident("a1")
    rig.publish(first)
    soon(lambda: saved(rig) == {("hook", "a1"): 0})

    # So that a renewal of the turn is on its way, and is never answered.
    rig.nats.send_signal(signal.SIGSTOP)
    time.sleep(TICK_SECONDS * 1.2)
    if unaware:
        alerter.send_signal(signal.SIGSTOP)
    rig.nats.wipe()
    soon(lambda: unaware or "reconnected" in alerter.log())
    alerter.send_signal(signal.SIGTERM)
    alerter.send_signal(signal.SIGCONT)
    assert alerter.wait() == 0

    rig.publish(ended(first))
    alerter.start()
    soon(lambda: ("resolved", "a1") in hook.story)
    assert hook.story == [("firing", "a1"), ("resolved", "a1")]


def test_a_stop_while_nats_is_away_is_not_held_up(rig):
    alerter = rig.alerter(rig.inbox().as_webhook())
    rig.nats.kill()
    assert alerter.stop(timeout=10) == 0
    assert "stopping without a last save" in alerter.log()


def test_a_standby_leaves_wiped_state_to_the_alerter_that_remembers(rig):
    hook = rig.inbox()
    holder, standby = rig.alerter(hook.as_webhook()), rig.alerter(hook.as_webhook())
    first = incident("a1")
    rig.publish(first)
    soon(lambda: delivered(holder, "a1"))

    holder.send_signal(signal.SIGSTOP)
    rig.nats.wipe()
    soon(lambda: "reconnected" in standby.log())
    time.sleep(TICK_SECONDS * 1.5)
    holder.send_signal(signal.SIGCONT)

    rig.publish(ended(first))
    soon(lambda: ("resolved", "a1") in hook.story)
    assert hook.story == [("firing", "a1"), ("resolved", "a1")]


def test_an_alerter_that_lost_its_lock_saves_nothing_as_it_stops(rig):
    hook = rig.inbox()
    frozen = rig.alerter(hook.as_webhook())
    rig.alerter(hook.as_webhook())
    frozen.send_signal(signal.SIGSTOP)
    rig.publish(incident("a1"))
    soon(lambda: saved(rig) == {("hook", "a1"): 0})
    position = soon(lambda: cursor(rig).position)

    frozen.send_signal(signal.SIGTERM)
    frozen.send_signal(signal.SIGCONT)
    assert frozen.wait() == 0
    assert cursor(rig).position == position


@pytest.mark.full
def test_nothing_is_lost_in_a_storm_of_failures(rig):
    hook = rig.inbox(lambda body: time.sleep(0.01) or (500 if len(hook.requests) % 40 == 39 else 200))
    alerter = rig.alerter(hook.as_webhook())
    incidents = [incident(f"i{n}", name=f"app{n}") for n in range(300)]
    for round, mishap in enumerate([alerter.restart, rig.nats.restart, alerter.restart]):
        batch, before = incidents[round::3], len(hook.requests)
        rig.publish(*batch, *map(ended, batch[::2]))
        soon(lambda before=before: len(hook.requests) > before + 20)
        mishap()
    over = {each.id for round in range(3) for each in incidents[round::3][::2]}
    expected = {each.id: "resolved" if each.id in over else "firing" for each in incidents}
    soon(lambda: {id: change for change, id in hook.story} == expected, 60)
    assert {id for change, id in hook.story if change == "firing"} == expected.keys()
    # How many were delivered since the last save depends on the machine. Each repeat must be known by its id.
    assert len({request.headers["webhook-id"] for request in hook.requests}) == len(set(hook.story))


@pytest.mark.full
def test_an_alerter_that_was_frozen_gives_way(rig):
    hook = rig.inbox()
    frozen = rig.alerter(hook.as_webhook())
    rig.alerter(hook.as_webhook())
    frozen.send_signal(signal.SIGSTOP)
    rig.publish(incident("a1"))
    soon(lambda: hook.taken)
    frozen.send_signal(signal.SIGCONT)
    soon(lambda: "standing by" in frozen.log())
    rig.publish(incident("b2"))
    soon(lambda: ("firing", "b2") in hook.story)
    consistently(lambda: hook.story.count(("firing", "b2")) == 1, 1)
    assert len({request.headers["webhook-id"] for request in hook.requests}) == 2
