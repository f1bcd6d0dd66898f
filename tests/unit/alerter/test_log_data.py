"""Alerts and the alerter's state hold no log data, unless a receiver asks for it."""

from datetime import timedelta

import pytest

from rayledger_alerter.aggregation import Aggregator
from rayledger_alerter.config import Config
from rayledger_alerter.receivers.alertmanager import _body
from rayledger_alerter.receivers.slack import render
from rayledger_alerter.records import AlertState, EpisodeState
from tests.support.canaries import CANARY
from tests.support.ledger import START
from tests.support.quoting import SCENES, of_the_release

LATER = START + timedelta(minutes=1)


def config(**logs):
    receivers = [{"name": name, "type": "slack", "url": "http://a", "logs": each} for name, each in logs.items()]
    return Config.model_validate({"cluster": "prod", "receivers": receivers})


def todays():
    worlds = [scene() for scene in SCENES]
    for world in worlds:
        world.wait(90)
    return [each for world in worlds for each in world.incidents if any(CANARY in it.output for it in each.cause)]


def aggregated(incident, settings):
    aggregator = Aggregator(settings)
    aggregator.apply(incident, START)
    aggregator.advance(LATER)
    return aggregator


def said(aggregator, receiver):
    [alert_state] = [each for each in aggregator.states.values() if each.receiver == receiver]
    [message] = alert_state.outbox
    return [CANARY in each for each in (render(message), str(_body(message.alert, LATER)), message.model_dump_json())]


def state(aggregator):
    return "".join(each.model_dump_json() for each in (*aggregator.episodes.values(), *aggregator.states.values()))


@pytest.mark.parametrize("incidents", [todays, of_the_release])
def test_only_a_receiver_that_asks_is_sent_log_data(incidents):
    for incident in incidents():
        assert CANARY not in state(aggregated(incident, config(chat=False)))
        aggregator = aggregated(incident, config(chat=False, private=True))
        assert (said(aggregator, "chat"), said(aggregator, "private")) == ([False] * 3, [True] * 3)


@pytest.mark.parametrize("incidents", [todays, of_the_release])
def test_saved_state_loses_its_log_data_unless_a_receiver_still_asks(incidents):
    for incident in incidents():
        before, after = aggregated(incident, config(chat=True)), Aggregator(config(chat=False))
        [alert_state], [episode] = before.states.values(), before.episodes.values()
        alert_state.shown = alert_state.alert
        # As the release saved it, which did not know the field.
        saved = AlertState.model_validate_json(alert_state.model_dump_json(exclude={"logs"}))
        after.restore([EpisodeState.model_validate_json(episode.model_dump_json())], [saved])
        assert CANARY not in state(after) and after.changed_states and after.changed_episodes
        after.advance(LATER)
        assert saved.alert.summary == next(iter(aggregated(incident, after.config).states.values())).alert.summary
        assert [each.change for each in saved.outbox] == ["firing"]
