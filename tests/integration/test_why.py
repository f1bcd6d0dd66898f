"""`incidents` and `why`, over a ledger of a made-up outage."""

import asyncio
import json
import subprocess

import pytest

from rayledger.rendering.explanation import print_explanation
from rayledger_proto.policy import Policy
from rayledger_query.why import explain_without_history
from tests.support.ledger import Story, append
from tests.support.ports import free_port
from tests.support.programs import RAYLEDGER
from tests.support.scenes import World, app

DURING, BEFORE = "2026-03-01T16:00:30Z", "2026-03-01T15:30:00Z"
FIELDS = "id kind namespace object state severity opened_at resolved_at summary remedy caused_by evidence"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """chat was down for a minute from 16:00, search still is, with terminal escapes in its log."""
    world = World(capture_logs=True).serve("chat").serve("search")
    world.restart("chat-a-head", 137, "OOMKilled")
    world.wait(10)
    world.probe()
    world.wait(50)
    world.probe(hello=app())
    world.wait(60)
    for name in [name for name in world.objects if name.startswith("chat")]:
        world.delete(name)
    world.restart("search-a-head", log="Error: \x1b]0;owned\x07")
    story = Story()
    story.events = world.events
    file = tmp_path_factory.mktemp("why") / "ledger.db"
    asyncio.run(append(f"sqlite:///{file}", story.deliveries()))

    def run(*arguments, exit_code=0):
        done = subprocess.run([RAYLEDGER, *arguments, "--ledger", file], capture_output=True, text=True, timeout=60)
        assert done.returncode == exit_code, done.stderr
        return done.stdout or done.stderr

    return run


def test_incidents_are_listed_with_the_promised_fields(run):
    past, present = json.loads(run("incidents", "-o", "json"))
    assert set(FIELDS.split()) <= past.keys()
    assert (past["object"], past["namespace"], past["state"]) == ("rayservice/chat", "ml", "resolved")
    assert (present["resolved_at"], present["caused_by"]) == (None, None)
    assert "OOMKilled" in run("why", past["id"][:4])
    assert "OOMKilled" in run("show", "pod/chat-a-head", "--at", past["cause"][0]["evidence"][0])


def test_incidents_can_be_narrowed(run):
    assert "rayservice/chat" not in run("incidents", "--open")
    assert "rayservice/search" not in run("incidents", "--until", DURING)
    assert run("incidents", "-n", "other").splitlines()[-1].startswith("No incidents in")


def test_why_tells_how_it_was_at_any_time(run):
    assert run("why", "rayservice/chat", "--at", BEFORE).startswith("OK")
    during = run("why", "pod/chat-a-worker", "--at", DURING)
    assert during.startswith("DOWN 30s") and "Waiting will not help" in during and "inferred" in during
    warning, after = run("why", "rayservice/chat").split("\n", 1)
    assert warning.startswith("NOT CURRENT since 2026-03-01")
    assert after.startswith("DELETED") and "RECOVERED after 1m" in after and "Fix now" not in after


def test_a_log_cannot_command_the_terminal(run):
    text = run("why", "rayservice/search")
    assert "owned" in text and "\x1b" not in text


def test_what_cannot_be_found_is_one_line(run):
    assert "did you mean chat" in run("why", "rayservice/chats", exit_code=2)
    assert "KIND/NAME" in run("why", "chat", exit_code=2)


def test_a_store_that_was_named_is_not_done_without():
    command = [RAYLEDGER, "why", "rayservice/chat", "--server", f"127.0.0.1:{free_port()}"]
    assert "no store answers" in subprocess.run(command, capture_output=True, text=True, timeout=60).stderr


def test_one_look_finds_a_lost_head_and_admits_that_it_has_no_history(capsys):
    earlier = World().serve()
    earlier.restart("chat-a-head", 137, "OOMKilled")
    earlier.wait(600)
    world = earlier.seen_afresh()
    world.probe()
    world.view.history.incidents.clear()

    print_explanation(explain_without_history(world.view, world.view.objects.get("chat"), world.now, Policy()))

    text = capsys.readouterr().out
    assert text.startswith("DOWN 10m") and "OOMKilled" in text and "no history" in text
