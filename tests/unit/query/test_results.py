"""Queries called as a library: they return what is known and what is in doubt, and print nothing."""

import asyncio
from datetime import timedelta

import pytest

from rayledger_proto.gaps import Gap
from rayledger_query.authorization.authorized_ledger import AuthorizedLedger
from rayledger_query.authorization.permissions import Permissions
from rayledger_query.incidents import list_incidents
from rayledger_query.lookup import ObjectSelector, find_objects
from rayledger_query.postmortem import postmortem
from rayledger_query.reader import LedgerReader
from rayledger_query.show import NoVersion, object_at
from rayledger_query.timeline import timelines
from rayledger_query.times import TimeRange
from rayledger_query.watch import updates_after, updates_until
from rayledger_query.why import explain_incident, explain_object
from rayledger_runtime.errors import UserError
from rayledger_storage.file import open_ledger
from tests.support.ledger import Story, append
from tests.support.scenes import World, app

CHAT = ObjectSelector("RayService", "chat")
WATCHER_DOWN = "the watcher is not running"


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    """chat lost its head and recovered, search lost its head and is still down, and then the watcher stopped."""
    world = World().serve("chat").serve("search")
    world.restart("chat-a-head", 137, "OOMKilled")
    world.wait(10)
    world.probe()
    world.wait(50)
    world.probe(hello=app())
    world.wait(600)
    world.restart("search-a-head")
    world.wait(60)
    world.publish(Gap(id="g", cause="downtime", message=WATCHER_DOWN, since=world.now))
    story, file = Story(), tmp_path_factory.mktemp("query") / "ledger.db"
    story.events = world.events
    asyncio.run(append(f"sqlite:///{file}", story.deliveries()))
    with open_ledger(file, None) as opened:
        yield opened


@pytest.fixture
def reader(ledger):
    return LedgerReader(ledger, live=False)


def test_every_answer_says_that_rayledger_cannot_see_and_nothing_is_printed(reader, capsys):
    listed = list_incidents(reader, TimeRange())
    results = [
        listed,
        explain_object(reader, CHAT),
        explain_incident(reader, listed.incidents[0].id),
        timelines(reader, CHAT, TimeRange()),
        object_at(reader, CHAT, reader.present()),
        postmortem(reader, listed.incidents[0].id, TimeRange()),
    ]
    assert {(each.reliability.is_doubtful, each.reliability.blind.reason) for each in results} == {(True, WATCHER_DOWN)}
    assert capsys.readouterr() == ("", "")


def test_an_answer_about_the_time_before_a_gap_is_not_in_doubt(reader):
    assert not list_incidents(reader, TimeRange(until=reader.present() - timedelta(minutes=5))).reliability.is_doubtful


def test_an_object_that_did_not_exist_yet_is_an_answer_and_not_an_error(reader):
    version = object_at(reader, CHAT, reader.beginning() - timedelta(days=1)).version
    assert isinstance(version, NoVersion) and "did not exist" in version.problem


@pytest.mark.parametrize(
    ("kind", "name", "remedy"),
    [
        ("RayService", "chta", "did you mean chat?"),
        ("RayJob", "chat", "did you mean rayservice/chat?"),
        ("Secret", "token", "rayledger does not record that kind"),
    ],
)
def test_an_unknown_object_comes_with_a_remedy(reader, kind, name, remedy):
    with pytest.raises(UserError) as raised:
        find_objects(reader, ObjectSelector(kind, name))
    assert (raised.value.problem, raised.value.remedy) == (f"the ledger has no {kind.lower()}/{name}", remedy)


def test_behind_the_authorization_filter_other_namespaces_do_not_exist(ledger):
    other = frozenset({"other"})
    reader = LedgerReader(AuthorizedLedger(ledger, Permissions("ann", other, other)), live=False)
    assert list_incidents(reader, TimeRange()).incidents == []
    with pytest.raises(UserError, match="no rayservice/chat, nor any other"):
        explain_object(reader, CHAT)


def test_watching_starts_with_the_open_incidents_or_with_every_change_since_a_time(reader):
    last, every_change = reader.head().position, list(updates_after(reader, None))
    assert [each.incident.owner.name for each in updates_until(reader, last, None)] == ["search"]
    assert list(updates_until(reader, last, reader.beginning())) == every_change
    assert list(updates_after(reader, every_change[0].position)) == every_change[1:]


async def test_a_warning_from_before_the_last_snapshot_still_counts_in_the_verdict(tmp_path):
    def want_too_many(service):
        service["spec"]["rayClusterConfig"]["workerGroupSpecs"][0]["minReplicas"] = 11

    world = World().serve("chat")
    world.change("chat", want_too_many, spec=True)
    world.wait(600)
    world.snapshot()
    world.probe(hello=app())
    asked = world.now + timedelta(seconds=5)
    world.wait(10)
    world.probe(hello=app())
    story = Story()
    story.events = world.events
    await append(f"sqlite:///{tmp_path}/ledger.db", story.deliveries())
    with open_ledger(tmp_path / "ledger.db", None) as opened:
        answer = explain_object(LedgerReader(opened, live=False), CHAT, asked)
    assert {each.severity for each in answer.incidents if each.state == "open"} == {"warning"}
    assert answer.health.state == "DEGRADED"
