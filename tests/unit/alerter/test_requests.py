"""Alerts say what callers got."""

from rayledger_alerter.config import Config
from rayledger_alerter.receivers.alertmanager import _body
from rayledger_alerter.receivers.slack import render
from rayledger_alerter.records import Message
from rayledger_alerter.text import compose_alert
from tests.support.scenes import World, app
from tests.support.serve_scenes import call


def test_an_alert_has_the_figures_and_its_end_the_final_count():
    world = World().serve()
    world.restart("chat-a-head")
    world.probe(hello=app("DEPLOYING", running=0, deployment="UPDATING"))
    call(world, 50, ok=0, failed=40, status="503")
    world.probe(hello=app())
    call(world, 20, ok=25)
    call(world, 120, ok=0)
    (incident,) = world.incidents

    config = Config.model_validate(
        {"cluster": "prod", "receivers": [{"name": "a", "type": "slack", "url": "http://a"}]}
    )
    alert = compose_alert(incident, [], {"alert": "a"}, config, logs=False)
    assert (alert.requests.total, alert.requests.failed) == (250, 200) and "80% of 250 requests failed" in alert.impact
    assert _body(alert, world.now)["annotations"]["requests"] == "80% of 250 requests failed"
    assert "80% of 250 requests failed" in render(Message(id="m", change="resolved", alert=alert, queued_at=world.now))
