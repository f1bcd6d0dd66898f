"""The published schemas are current, and real events fit them."""

import json

import pytest
from cloudevents.core.formats.json import JSONFormat
from jsonschema import Draft202012Validator, ValidationError

from rayledger_proto.envelope import PAYLOADS, wrap
from rayledger_proto.gaps import Gap
from rayledger_proto.schemas import render
from rayledger_proto.subjects import TOPICS
from tests.support.alerting import changed, check_schema, ended, incident
from tests.support.ledger import START, observed, ref, snapshot
from tests.support.programs import CHECKOUT

EVENTS = [
    *snapshot("s1", observed(ref("Pod", "head"), "listed", status={"phase": None})),
    changed(incident()),
    changed(ended(incident(owner=ref("Node", "n1", namespace="")))),
    Gap(id="g", cause="downtime", message="it was not running", since=START),
]


def encoded(data):
    return wrap(data, id="e1", source="/rayledger/default/test", time=START, cause="e0").encode()


def test_the_files_are_current():
    files = {path.name: path.read_text() for path in (CHECKOUT / "proto/schemas").iterdir()}
    stale = sorted({name for name, _ in files.items() ^ render().items()})
    assert not stale, "run: .venv/bin/python -m rayledger_proto.schemas proto/schemas"
    for text in files.values():
        Draft202012Validator.check_schema(json.loads(text))


def test_every_type_is_stored_and_documented():
    page = (CHECKOUT / "docs/events.md").read_text()
    for name, payload in PAYLOADS.items():
        assert payload.topic in TOPICS
        assert f"`{name.removeprefix('io.rayledger.')}`" in page


@pytest.mark.parametrize("data", EVENTS, ids=lambda data: data.event_type)
def test_an_event_fits_its_schema_and_is_a_cloudevent(data):
    check_schema(json.loads(encoded(data)))
    assert JSONFormat().read(None, encoded(data)).get_extension("causationid") == "e0"


def test_a_broken_event_does_not_fit():
    event = json.loads(encoded(changed(incident())))
    event["data"]["incident"]["severity"] = "dreadful"
    with pytest.raises(ValidationError):
        check_schema(event)
