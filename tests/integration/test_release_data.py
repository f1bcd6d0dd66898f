"""The ledger, the export and the NATS folder of one run of the release 520c827 open whole."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing

import pytest

from rayledger.stores import open_reader
from rayledger_core.engine import effects
from rayledger_core.planners.service import revisions
from rayledger_core.state import View
from rayledger_proto.actions import CreatePods
from rayledger_proto.decisions import Checkpoint
from rayledger_proto.envelope import Unreadable
from rayledger_query.ledger import EventQuery
from rayledger_reconciler.recovery import recover
from rayledger_runtime.bus import Bus
from rayledger_runtime.settings import Settings
from rayledger_storage.tables import REVISION, VERSION_TABLE
from tests.integration.test_old_files import FIXTURES
from tests.support.ledger import observed, ref, running_store
from tests.support.nats import NatsServer
from tests.support.outages import run, succeeding

RELEASE = FIXTURES / "520c827"
EVENTS = 282
HEAD = "f710e230929e1667680f4160e2a4d0df0f9e3c94a74acd43a4c84e473e3f9195"
FILES = ("ledger.db", "export.rayledger")


def stored_in(file):
    with open_reader(None, file, None) as history:
        return list(history.ledger.events(EventQuery(limit=1000)).events)


def fields(value, path=()):
    """Each plain value, with the way to it."""
    if not isinstance(value, dict | list):
        return {path: value}
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return {place: plain for key, member in members for place, plain in fields(member, (*path, key)).items()}


@pytest.fixture
def copies(tmp_path):
    """SQLite leaves files beside a database that it has read."""
    return shutil.copytree(RELEASE, tmp_path / "copies")


@pytest.fixture
def old_nats(tmp_path, nats_build):
    with tarfile.open(RELEASE / "nats.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    server = NatsServer(tmp_path, nats_build)
    (tmp_path / "nats").rename(server.data)
    try:
        yield server.start().url
    finally:
        server.kill()


@pytest.mark.parametrize("name", FILES)
def test_no_field_of_any_event_is_lost(copies, name):
    records = stored_in(copies / name)
    assert len(records) == EVENTS
    for record in records:
        event = record.decode().event
        assert not isinstance(event.data, Unreadable)
        assert fields(json.loads(record.raw)).items() <= fields(json.loads(event.encode())).items()


@pytest.mark.parametrize("name", FILES)
def test_the_commands_answer_from_it(copies, name):
    read = succeeding("--ledger", copies / name)
    assert HEAD in read("verify")
    incidents = {each["kind"]: each for each in json.loads(read("incidents", "-A", "-o", "json"))}
    states = {kind: incidents[kind]["state"] for kind in ("HeadStateLost", "InvalidSpec", "JobFailed")}
    assert states == {"HeadStateLost": "resolved", "InvalidSpec": "open", "JobFailed": "open"}
    assert "minReplicas" in read("why", "raycluster/invalid")
    assert "Resend the Serve config" in read("postmortem", incidents["HeadStateLost"]["id"])
    assert "Head died" in read("timeline", "rayservice/ray")
    assert "kind: RayJob" in read("show", "rayjob/failing")


def replayed(copies):
    report = json.loads(run("replay", "--ledger", copies / "export.rayledger", "-o", "json")[1])
    assert (report["skipped"], report["unusable"], report["decisions"] > 20) == (0, None, True)
    return report


def test_it_replays_with_no_difference_but_those_in_the_changelog(copies, monkeypatch):
    """Today a bare exit code is not blamed on the user, incidents have suspects and request figures, a service keeps
    revisions, and pods pass SIGTERM on to Ray."""
    facts, dump = effects._facts, CreatePods.model_dump

    def as_the_release_had_them(incident, *, evidence=False):
        if incident.kind == "JobFailed":
            seen = tuple(claim for claim in incident.cause if claim.seen)
            incident = incident.model_copy(update={"blame": None, "cause": seen, "suspects": (), "evidence": ()})
        impact = tuple(claim for claim in incident.impact if not claim.text.startswith("No request has been counted"))
        return facts(incident.model_copy(update={"impact": impact, "requests": None}), evidence=evidence)

    def without_digest(action, **options):
        return dump(action.model_copy(update={"recipe": action.recipe.model_copy(update={"digest": ""})}), **options)

    diffs = "\n".join(each["diff"] for each in replayed(copies)["details"])
    assert all(part in diffs for part in ("-  blame: user\n+  blame: unknown", "revision 1 begins", "builder: pod"))
    monkeypatch.setattr(revisions, "write", lambda *_, **__: None)
    monkeypatch.setattr(CreatePods, "model_dump", without_digest)
    monkeypatch.setattr(effects, "_facts", as_the_release_had_them)
    assert replayed(copies)["details"] == []


def test_every_checkpoint_is_restored_whole(copies):
    payloads = (record.decode().event.data for record in stored_in(copies / "ledger.db"))
    checkpoints = [each for each in payloads if isinstance(each, Checkpoint)]
    for each in checkpoints:
        view = View()
        view.restore(each.entries)
        assert view.history.dropped == []
        assert fields(each.entries).items() <= fields(view.save()).items()
    sections = {key.rpartition("/")[0] for key in checkpoints[-1].entries}
    assert {"memory", "past/history"} <= sections


async def test_a_reconciler_carries_on_from_its_stream(old_nats):
    async with Bus.connect(Settings(nats_url=old_nats), "reconciler") as bus:
        view, position = await recover(bus)
    assert (position.sequence, view.complete, view.history.dropped) == (EVENTS, True, [])
    assert {"InvalidSpec", "JobFailed"} <= {
        each.kind for filed in view.history.incidents.values() for each in filed.values()
    }
    [service] = (each for each in view.objects if each.ref.kind == "RayService")
    assert view.reconcile_states[service.uid].submissions


@pytest.mark.parametrize("database", ["its own", "sqlite", "postgresql"])
async def test_a_store_reads_its_stream_into_the_same_chain_and_carries_on(old_nats, database, tmp_path, request):
    file = tmp_path / "ledger.db"
    if database == "its own":
        shutil.copy(RELEASE / "ledger.db", file)
    url = request.getfixturevalue("postgres_url") if database == "postgresql" else f"sqlite:///{file}"
    async with running_store(nats_url=old_nats, database_url=url, retain_days=0) as store:
        await store.holds(EVENTS)
        assert (await store.get("head"))["hash"] == HEAD
        async with Bus.connect(Settings(nats_url=old_nats), "watcher") as bus:
            await bus.publish(bus.event(observed(ref("Pod", "new"))))
        await store.holds(EVENTS + 1)
    if database == "its own":
        assert f"{EVENTS + 1} events" in succeeding("--ledger", file)("verify", "--head", HEAD)
        with closing(sqlite3.connect(file)) as connection:
            assert connection.execute(f"SELECT * FROM {VERSION_TABLE}").fetchall() == [(REVISION,)]
