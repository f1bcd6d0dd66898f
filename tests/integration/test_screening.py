"""What the store leaves out for a caller with rights in only some namespaces."""

import random
from contextlib import ExitStack

import pytest

from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.probes import ContainerCaptured
from rayledger_runtime.bus import Delivery
from rayledger_store import walking
from rayledger_store.access.screen import Screen
from rayledger_store.access.sight import Sight
from rayledger_store.file import open_ledger
from rayledger_store.queries import EventQuery, ObjectQuery
from rayledger_store.refusal import Refusal
from tests.support.ledger import append, observed, ref
from tests.support.recordings import Rounds
from tests.support.stories import serving
from tests.support.tenants import LOG, two_tenants

ML, NONE = frozenset({"ml"}), frozenset()


@pytest.fixture
def ledger(tmp_path):
    with ExitStack() as stack:

        async def of(events):
            deliveries = [Delivery(each.position, each.event.encode(), each.event.time, 0) for each in events]
            await append(f"sqlite:///{tmp_path}/ledger.db", deliveries)
            return stack.enter_context(open_ledger(tmp_path / "ledger.db", None))

        yield of


def text_of(source, **query):
    return "\n".join(each.raw.decode() for each in walking.records(source, EventQuery(**query)))


def payloads(source, kind):
    events = (each.decode().event.data for each in walking.records(source, EventQuery()))
    return [each for each in events if isinstance(each, kind)]


async def test_no_query_shows_a_word_of_another_namespace(ledger):
    story = two_tenants()
    screen, choose = Screen(await ledger(story.events), Sight("ann", ML, ML)), random.Random(8).choice
    uids = [None, "", "uid-chat", "uid-bank-loans", "uid-bank-head", "uid-gpu-7"]
    places, shown = [None, *(each.position for each in story.events)], 0
    for _ in range(300):
        text = text_of(
            screen,
            **{choose(["uid", "family"]): choose(uids), choose(["first", "last", "after"]): choose(places)},
            topic=choose([None, None, "incident", "checkpoint", "probed", "observed"]),
            order=choose(["oldest", "newest"]),
            limit=choose([1, 2, 1000]),
        )
        assert "bank" not in text
        shown += "chat" in text
    assert shown > 30
    assert {each.name for each in walking.objects(screen, ObjectQuery(limit=1))} == {"chat", "chat-head"}
    # Not even by promising another page.
    assert screen.objects(ObjectQuery(name="bank-loans", limit=1)).model_dump() == {"objects": [], "next": None}


async def test_a_tenant_still_learns_of_gaps_and_of_shared_causes_that_hit_them(ledger):
    screen = Screen(await ledger(two_tenants().events), Sight("ann", ML, ML))
    incidents = {each.incident.id: each.incident for each in payloads(screen, IncidentChanged)}
    assert list(incidents) == ["aaaa", "cccc", "dddd"]
    assert LOG in incidents["aaaa"].cause[1].text
    assert incidents["cccc"].summary == "Node gpu-7 was lost or drained."
    assert [each.text for each in incidents["cccc"].impact] == ["ml/rayservice/chat: no endpoint is left."]
    assert incidents["dddd"].owner.name == "chat"
    assert len(payloads(screen, Gap)) == 1
    assert (screen.head().user, screen.head().namespaces) == ("ann", ("ml",))


async def test_small_pages_lose_nothing_among_other_peoples_events(ledger):
    story, noise = serving(), observed(ref("Pod", "other", namespace="bank"))
    story.add(*[noise] * 250, observed(ref("Pod", "late")), *[noise] * 30, observed(ref("Pod", "last")))
    screen = Screen(await ledger(story.events), Sight("ann", ML, ML))
    for order in ("oldest", "newest"):
        assert text_of(screen, limit=1, order=order) == text_of(screen, order=order)
    assert text_of(screen).count("\n") == 5


@pytest.mark.parametrize("namespaces", [ML, None])
async def test_logs_need_their_own_right(ledger, namespaces):
    screen = Screen(await ledger(two_tenants().events), Sight("ann", namespaces, NONE))
    assert LOG not in text_of(screen)
    incident = payloads(screen, IncidentChanged)[0].incident
    assert [each.text for each in incident.cause] == ["The head exited."]
    assert incident.not_allowed == ("Container logs: you may not get pods/log there.",)
    assert all("pods/log" in each.withheld for each in payloads(screen, ContainerCaptured))


@pytest.mark.parametrize("recording", ["broken-pods-manage", "founding-incidents-manage", "shared-causes-kuberay"])
async def test_no_rule_quotes_a_log_to_someone_who_may_not_read_it(ledger, recording):
    def mark(event):
        if not (isinstance(event.data, ContainerCaptured) and event.data.log):
            return event
        log = "\n".join(f"{line[:20]}CANARY{line[20:]} CANARY" for line in event.data.log.splitlines())
        return event.model_copy(update={"data": event.data.model_copy(update={"log": log})})

    reader = await ledger(Rounds.over(recording, mark).events)
    assert "CANARY" in text_of(reader, topic="incident")
    assert "CANARY" not in text_of(Screen(reader, Sight("ann", None, NONE)))
    homes = reader.namespaces()
    assert not any(home in text_of(Screen(reader, Sight("ann", ML, ML)), topic="incident") for home in homes)


async def test_a_replay_or_an_export_is_refused_rather_than_given_a_part(ledger):
    reader = await ledger(two_tenants().events)
    with pytest.raises(Refusal, match="ann may not list RayClusters in all"):
        Screen(reader, Sight("ann", ML, ML), whole=True)
    with pytest.raises(Refusal, match="ann may not get pods/log in all"):
        text_of(Screen(reader, Sight("ann", None, NONE), whole=True))


async def test_a_ledger_without_logs_is_whole_without_the_right_to_them(ledger):
    reader = await ledger(serving().events)
    assert text_of(Screen(reader, Sight("ann", None, NONE), whole=True)) == text_of(reader) != ""
