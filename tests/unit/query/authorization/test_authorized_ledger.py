"""What the store leaves out for a caller with rights to only some namespaces, kinds or logs."""

import random
from contextlib import ExitStack
from typing import ClassVar

import pytest

from rayledger_core.ray.kinds import WATCHED_KINDS
from rayledger_proto.actions import PatchStatus
from rayledger_proto.base import Payload
from rayledger_proto.decisions import Acted, Checkpoint, Decided, TermBegan
from rayledger_proto.envelope import PAYLOADS
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.observations import ObjectObserved, SnapshotEnded
from rayledger_proto.policy import Policy, Rival, Unmanaged
from rayledger_proto.probes import ContainerCaptured
from rayledger_query import pagination
from rayledger_query.authorization.authorized_ledger import AuthorizedLedger, Forbidden
from rayledger_query.authorization.permissions import Permissions
from rayledger_query.authorization.redaction import NO_OWNER, redacted
from rayledger_query.authorization.visibility import RULES
from rayledger_query.ledger import EventQuery, ObjectQuery
from rayledger_runtime.bus import Delivery
from rayledger_runtime.settings import Settings
from rayledger_storage.file import open_ledger
from rayledger_watcher.watch_specs import stages
from tests.support.alerting import changed
from tests.support.canaries import CANARY, printing
from tests.support.ledger import START, Story, append, observed, ref
from tests.support.quoting import EXITED, an_entrypoint_that_a_shell_expanded, of_the_release
from tests.support.recordings import Rounds
from tests.support.stories import serving
from tests.support.tenants import LOG, two_tenants

KINDS = list(WATCHED_KINDS)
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
    return "\n".join(each.raw.decode() for each in pagination.records(source, EventQuery(**query)))


def payloads(source, kind):
    events = (each.decode().event.data for each in pagination.records(source, EventQuery()))
    return [each for each in events if isinstance(each, kind)]


async def test_no_query_shows_a_word_of_another_namespace(ledger):
    story = two_tenants()
    filtered, choose = AuthorizedLedger(await ledger(story.events), Permissions("ann", ML, ML)), random.Random(8).choice
    uids = [None, "", "uid-chat", "uid-bank-loans", "uid-bank-head", "uid-gpu-7"]
    places, shown = [None, *(each.position for each in story.events)], 0
    for _ in range(300):
        text = text_of(
            filtered,
            **{choose(["uid", "family"]): choose(uids), choose(["first", "last", "after"]): choose(places)},
            topic=choose([None, None, "incident", "checkpoint", "probed", "observed"]),
            order=choose(["oldest", "newest"]),
            limit=choose([1, 2, 1000]),
        )
        assert "bank" not in text
        shown += "chat" in text
    assert shown > 30
    assert {each.name for each in pagination.objects(filtered, ObjectQuery(limit=1))} == {"chat", "chat-head"}
    # Not even by promising another page.
    assert filtered.objects(ObjectQuery(name="bank-loans", limit=1)).model_dump() == {"objects": [], "next": None}


async def test_a_tenant_still_learns_of_gaps_and_of_shared_causes_that_hit_them(ledger):
    filtered = AuthorizedLedger(await ledger(two_tenants().events), Permissions("ann", ML, ML))
    incidents = {each.incident.id: each.incident for each in payloads(filtered, IncidentChanged)}
    assert list(incidents) == ["aaaa", "cccc", "dddd"]
    assert LOG in incidents["aaaa"].cause[1].text
    assert incidents["cccc"].summary == "Node gpu-7 was lost or drained."
    assert [each.text for each in incidents["cccc"].impact] == ["ml/rayservice/chat: no endpoint is left."]
    assert incidents["dddd"].owner.name == "chat"
    assert len(payloads(filtered, Gap)) == 1
    assert (filtered.head().user, filtered.head().namespaces) == ("ann", ("ml",))


async def test_small_pages_lose_nothing_among_other_peoples_events(ledger):
    story, noise = serving(), observed(ref("Pod", "other", namespace="bank"))
    story.add(*[noise] * 250, observed(ref("Pod", "late")), *[noise] * 30, observed(ref("Pod", "last")))
    filtered = AuthorizedLedger(await ledger(story.events), Permissions("ann", ML, ML))
    for order in ("oldest", "newest"):
        assert text_of(filtered, limit=1, order=order) == text_of(filtered, order=order)
    assert text_of(filtered).count("\n") == 5


@pytest.mark.parametrize("namespaces", [ML, None])
async def test_logs_need_their_own_right(ledger, namespaces):
    filtered = AuthorizedLedger(await ledger(two_tenants().events), Permissions("ann", namespaces, NONE))
    assert LOG not in text_of(filtered)
    incident = payloads(filtered, IncidentChanged)[0].incident
    assert [each.text for each in incident.cause] == ["The head exited."]
    assert incident.not_allowed == ("Container logs: you may not get pods/log there.",)
    assert all("pods/log" in each.withheld for each in payloads(filtered, ContainerCaptured))


@pytest.mark.parametrize("recording", ["broken-pods-manage", "a-long-day-kuberay", "shared-causes-kuberay"])
async def test_no_event_shows_log_data_to_someone_who_may_not_read_it(ledger, recording):
    reader = await ledger(Rounds.over(recording, printing).events)
    assert CANARY in text_of(reader, topic="incident") and CANARY in text_of(reader, topic="observed")
    assert CANARY not in text_of(AuthorizedLedger(reader, Permissions("ann", None, NONE)))
    homes = frozenset(reader.namespaces())
    assert CANARY in text_of(AuthorizedLedger(reader, Permissions("ann", homes, homes)))
    assert not any(
        home in text_of(AuthorizedLedger(reader, Permissions("ann", ML, ML)), topic="incident") for home in homes
    )


async def test_nor_do_the_releases_incidents_decisions_or_checkpoints(ledger):
    job, basis = ref("RayJob", "etl"), changed(of_the_release()[0]).basis
    patch = PatchStatus(lane="status", because="it failed", target=job, status={"message": EXITED}, version="1")
    decided = Decided(owner=job, generation=1, version="1", basis=basis, policy=Policy(), inputs="", actions=[patch])
    marks = {"began": basis.position, "ended": basis.position, "part": 0, "parts": 1}
    story = Story(*map(changed, of_the_release()), decided)
    story.add(Acted(decision="d", index=0, owner=job, outcome="rejected", message=f"Ray answered 400: {CANARY}"))
    story.add(Checkpoint(term="t", policy=Policy(), entries={"past/history/x": {"message": EXITED}}, **marks))
    reader = await ledger(story.events)
    assert all(CANARY in line for line in text_of(reader).splitlines())
    shown = text_of(AuthorizedLedger(reader, Permissions("ann", None, NONE)))
    assert CANARY not in shown and len(shown.splitlines()) == len(story.events) - 1


async def test_what_a_shell_put_into_an_entrypoint_is_log_data(ledger):
    world = an_entrypoint_that_a_shell_expanded()
    world.wait(90)
    (new,) = world.open
    quoting = tuple(each.model_copy(update={"text": f"{each.text} {each.output}", "output": ""}) for each in new.cause)
    old = new.model_copy(update={"cause": quoting, "output_separated": False})
    reader = await ledger(Story(*(each.event.data for each in world.events), changed(old)).events)
    assert CANARY in text_of(reader, topic="probed") and CANARY in text_of(reader, topic="incident")
    assert CANARY not in text_of(AuthorizedLedger(reader, Permissions("ann", None, NONE)))


def listing(*kinds, places=ML):
    return Permissions("ann", places, NONE, dict.fromkeys(kinds, places))


@pytest.mark.parametrize("recording", ["founding-incidents-manage", "shared-causes-kuberay"])
async def test_a_reader_sees_only_the_kinds_that_they_may_list(ledger, recording):
    reader, chance = await ledger(Rounds.over(recording).events), random.Random(2)
    recorded = {each.kind for each in pagination.objects(reader, ObjectQuery())}
    for kinds in (["RayCluster"], ["RayService"], ["RayJob", *chance.sample(KINDS, 5)]):
        filtered = AuthorizedLedger(reader, listing(*kinds, places=None))
        assert {each.kind for each in pagination.objects(filtered, ObjectQuery())} == recorded & set(kinds)
        about = {each.about.kind for each in payloads(filtered, Payload) if each.about} - {NO_OWNER.kind}
        assert about == recorded & set(kinds)
        assert {ref.kind for each in payloads(filtered, IncidentChanged) for ref in each.incident.affected} <= set(
            kinds
        )
        assert [kind for kind in KINDS if filtered.head().may_read(kind, "ml")] == sorted(set(kinds), key=KINDS.index)


async def test_a_lost_node_is_not_named_to_someone_who_may_list_neither_nodes_nor_pods(ledger):
    filtered = AuthorizedLedger(await ledger(two_tenants().events), listing("RayService"))
    assert "gpu-7" not in text_of(filtered) and "chat-head" not in text_of(filtered)
    lost = next(each.incident for each in payloads(filtered, IncidentChanged) if each.incident.kind == "NodeLost")
    assert (lost.owner.name, lost.summary) == ("chat", "A node was lost or drained.")


def test_a_role_that_does_not_know_of_raycronjobs_sees_shared_incidents_in_full():
    changes = (each.event.data for each in two_tenants().events if isinstance(each.event.data, IncidentChanged))
    lost = next(each.incident for each in changes if each.incident.kind == "NodeLost")
    for lacking, in_full in (("RayCronJob", True), ("RayJob", False)):
        allowed = Permissions("ann", None, None, dict.fromkeys(set(KINDS) - {lacking}))
        assert (redacted(lost, allowed) is lost) == in_full


async def test_the_settings_and_snapshots_name_no_other_namespace(ledger):
    rival = Rival(owner=ref("RayService", "loans", namespace="bank"), written=ref("Pod", "p"), at=START)
    policy = Policy(rivals=[rival], unmanaged=[Unmanaged(namespace="bank", reason="deleted", message="", at=START)])
    reasons = {"unseen": {"Job": "not in bank"}, "unseen_in": {"bank": {"Job": ""}}, "lost_namespaces": {"bank": ""}}
    basis = changed(of_the_release()[0]).basis
    story = Story(
        TermBegan(term="t", version="0", policy=policy),
        SnapshotEnded(snapshot="s", counts={"Pod": 7}, **reasons),
        Decided(owner=ref("RayJob", "a"), generation=1, version="1", basis=basis, policy=policy, inputs="", actions=[]),
    )
    shown = text_of(AuthorizedLedger(await ledger(story.events), Permissions("ann", ML, ML)))
    assert "bank" not in shown and len(shown.splitlines()) == 3


def test_every_type_of_event_and_every_watched_kind_says_who_may_see_it():
    assert set(RULES) == set(PAYLOADS.values())
    assert {each.kind for stage in stages(Settings()) for each in stage} == set(KINDS)


async def test_a_type_that_does_not_say_who_may_see_it_is_hidden(ledger, monkeypatch):
    class Novel(ObjectObserved):
        event_type: ClassVar[str] = "io.rayledger.observed.novel.v1"

    monkeypatch.setitem(PAYLOADS, Novel.event_type, Novel)
    reader = await ledger(Story(Novel(**dict(observed(ref("Pod", "p")))), observed(ref("Secret", "s"))).events)
    assert len(text_of(AuthorizedLedger(reader, Permissions())).splitlines()) == 2
    assert not text_of(AuthorizedLedger(reader, Permissions("ann", None, None, dict.fromkeys(KINDS))))
    assert "novel" not in text_of(AuthorizedLedger(reader, Permissions("ann", ML, ML)))


async def test_a_replay_or_an_export_is_refused_rather_than_given_a_part(ledger):
    reader = await ledger(two_tenants().events)
    with pytest.raises(Forbidden, match="ann may not list RayClusters in all"):
        AuthorizedLedger(reader, Permissions("ann", ML, ML), whole=True)
    with pytest.raises(Forbidden, match="ann may not get pods/log in all"):
        text_of(AuthorizedLedger(reader, Permissions("ann", None, NONE), whole=True))
    filtered = AuthorizedLedger(
        reader, Permissions("ann", None, None, dict.fromkeys(set(KINDS) - {"Node"})), whole=True
    )
    for ask in (lambda: text_of(filtered), lambda: filtered.objects(ObjectQuery())):
        with pytest.raises(Forbidden, match="ann may not list nodes"):
            ask()


@pytest.mark.parametrize("has_nodes", [False, True])
async def test_a_checkpoint_needs_no_right_to_nodes_where_none_is_recorded(ledger, has_nodes):
    story = Story(observed(ref("Node", "gpu-7", namespace="") if has_nodes else ref("Pod", "p")))
    marks = {"began": story.events[0].position, "ended": story.events[0].position, "part": 0, "parts": 1}
    story.add(Checkpoint(term="t", policy=Policy(), entries={}, **marks))
    allowed = Permissions(
        "ann", None, None, dict.fromkeys(set(KINDS) - {"Node", "Namespace", "CustomResourceDefinition"})
    )
    assert bool(payloads(AuthorizedLedger(await ledger(story.events), allowed), Checkpoint)) != has_nodes


@pytest.mark.parametrize("has_routes", [False, True])
async def test_rights_to_the_gateway_api_are_needed_only_once_it_is_recorded(ledger, has_routes):
    story = Story(observed(ref("HTTPRoute" if has_routes else "Pod", "p")))
    marks = {"began": story.events[0].position, "ended": story.events[0].position, "part": 0, "parts": 1}
    story.add(Checkpoint(term="t", policy=Policy(), entries={}, **marks))
    allowed = Permissions("ann", None, None, dict.fromkeys(set(KINDS) - {"Gateway", "HTTPRoute"}))
    filtered = AuthorizedLedger(await ledger(story.events), allowed)
    assert bool(payloads(filtered, Checkpoint)) == (filtered.head().kinds is None) == (not has_routes)
    assert "HTTPRoute" not in text_of(filtered)


async def test_a_ledger_without_logs_is_whole_without_the_right_to_them(ledger):
    reader = await ledger(serving().events)
    assert text_of(AuthorizedLedger(reader, Permissions("ann", None, NONE), whole=True)) == text_of(reader) != ""


@pytest.mark.parametrize(("logs", "shown"), [(None, True), (NONE, False)])
def test_not_even_the_outline_of_a_captured_log_is_shown_to_someone_who_may_not_read_logs(logs, shown):
    passes = Rounds.over("founding-incidents-manage")
    incident = [each for each in passes.incidents if each.kind == "HeadStateLost"][-1]
    told = redacted(incident, Permissions("ann", logs=logs))
    assert any("Its log says" in each.text for each in told.cause) == shown
    assert told.cause and bool(told.not_allowed) != shown
