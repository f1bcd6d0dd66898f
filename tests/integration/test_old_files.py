"""What earlier releases wrote still opens whole. Nothing here depends on what planners or diagnoses decide today."""

import json
import shutil
from pathlib import Path

import pytest

from rayledger.stores import open_reader
from rayledger_proto.envelope import Unreadable
from rayledger_query.ledger import EventQuery
from tests.support.ledger import Story, append, observed, ref
from tests.support.outages import run, succeeding

FIXTURES = Path(__file__).parent.parent / "fixtures"
REAL = "4ae2b194dc8632f8c921c05c15635c2e2ef49ff4560206aec482a666366973a9"
PRUNED = "ef3c9b8d1ac336dd200f09c6b099d6b42c5e77897b95d113bfc9572eef7f3797"
NARROWED = "41539303b0b33fccede88f37acfc009b208e404f6e7164e62111997264ebad92"


@pytest.mark.parametrize(
    ("name", "installation", "head", "events"),
    [
        ("ledger-0001.db", "default", REAL, 214),
        ("ledger-0001.db", "pruned", PRUNED, 37),
        ("export-1.rayledger", "default", REAL, 214),
        ("export-1-narrowed.rayledger", "pruned", NARROWED, 37),
    ],
)
def test_every_event_is_read_and_every_command_answers(name, installation, head, events):
    with open_reader(None, FIXTURES / name, installation) as history:
        payloads = [stored.event.data for stored in history.events(EventQuery(kept=True))]
    assert len(payloads) == events
    assert [each for each in payloads if isinstance(each, Unreadable)] == []

    source = "--ledger", FIXTURES / name, "--installation", installation
    read = succeeding(*source)
    assert head in read("verify")
    (incident,) = (each for each in json.loads(read("incidents", "-o", "json")) if each["kind"] == "HeadStateLost")
    assert "HeadStateLost" in read("why", incident["id"])
    assert "Resend the Serve config" in read("postmortem", incident["id"])
    assert "kind: RayService" in read("show", "rayservice/chat", "--at", incident["opened_at"])
    kinds = {entry["kind"] for entry in json.loads(read("timeline", "rayservice/chat", "-o", "json"))}
    assert {"head-died", "apps-gone", "app-back"} <= kinds
    assert run("replay", *source)[0] in (0, 1)
    assert run("logs", "rayservice/chat", *source)[0] in (0, 1)


async def test_a_store_carries_on_an_old_ledger(tmp_path):
    ledger = shutil.copy(FIXTURES / "ledger-0001.db", tmp_path)
    await append(f"sqlite:///{ledger}", Story(observed(ref("Pod", "new"))).deliveries())
    assert "215 events" in succeeding("--ledger", ledger)("verify", "--head", REAL)
