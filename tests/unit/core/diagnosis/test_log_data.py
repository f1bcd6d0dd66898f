"""What a workload printed is only ever in a claim's `output`, and no rule needs more than its outline."""

import re
from types import SimpleNamespace

import pytest

from rayledger_core.diagnosis.claims import quoted
from rayledger_core.diagnosis.kinds import INCIDENT_KINDS
from rayledger_core.diagnosis.log_data import without_output
from rayledger_core.masking.outlines import outline
from rayledger_core.state import log_data
from tests.corpus import storage
from tests.support.canaries import CANARY, printing
from tests.support.quoting import SCENES, TRACEBACK, of_the_release, submission_failed
from tests.support.recordings import FOLDER, Rounds
from tests.support.scenes import World

QUICK = ("a-long-day-kuberay.jsonl.xz", "shared-causes-kuberay.jsonl.xz")
RECORDINGS = [
    pytest.param(path.name.removesuffix(".jsonl.xz"), marks=[] if path.name in QUICK else pytest.mark.full)
    for path in sorted(FOLDER.glob("*.jsonl.xz"))
]
CLAIMS = ("impact", "cause", "suspects", "stuck", "progress", "effects")


def outlined(event):
    return event.model_copy(update={"data": log_data.without_output(event.data)})


def conclusions(rounds):
    """The operator's log is recorded whole or not at all, and only the whole names the object that crashes it."""
    return [
        (each.kind, each.owner.name, each.peak, each.blame, each.ending, each.kind == "OperatorDegraded" or each.remedy)
        for each in rounds.incidents
    ]


def check(incident):
    assert CANARY not in incident.model_dump_json(exclude={name: {"__all__": {"output"}} for name in CLAIMS})
    assert CANARY not in without_output(incident).model_dump_json()
    assert incident.output_separated
    kind = INCIDENT_KINDS[incident.kind]
    assert incident.severity in kind.severities
    assert kind.may_quote_logs or not any(claim.output for claim in incident.cause)


@pytest.mark.parametrize("scene", SCENES)
def test_a_scene_is_quoted_only_in_output_and_needs_no_more_than_outlines(scene, monkeypatch):
    whole = scene()
    whole.wait(90)
    for incident in whole.incidents:
        check(incident)
    assert any(CANARY in claim.output for each in whole.incidents for claim in each.cause)
    publish = World.publish
    monkeypatch.setattr(World, "publish", lambda world, payload: publish(world, log_data.without_output(payload)))
    cut = scene()
    cut.wait(90)
    assert conclusions(cut) == conclusions(whole)


def test_quotations_are_taken_out_of_the_texts_of_the_releases_incidents():
    for incident in of_the_release():
        assert CANARY in incident.model_dump_json()
        kept = without_output(incident)
        assert CANARY not in kept.model_dump_json()
        assert (kept.impact, kept.remedy) == (incident.impact, incident.remedy) and without_output(kept) is kept


def test_a_bare_400_is_no_sign_of_a_bad_config():
    world = submission_failed("400 Bad Request")
    world.wait(90)
    assert [each.kind for each in world.open] == ["ServeAppsMissing"]


@pytest.mark.parametrize("recording", RECORDINGS)
def test_rules_quote_only_in_output_and_conclude_the_same_from_outlines(recording):
    whole = Rounds.over(recording, printing)
    for incident in (each.incident for each in whole.changes):
        check(incident)
    if recording.startswith("broken-pods"):
        assert any(CANARY in claim.output for each in whole.changes for claim in each.incident.cause)
    assert conclusions(Rounds.over(recording, lambda event: outlined(printing(event)))) == conclusions(whole)


@pytest.mark.parametrize("case", ["handler-raises", "archive-is-a-web-page", "child-sheds-load", "agent-port-taken"])
def test_evidence_from_inside_ray_is_quoted_only_in_output(case):
    recording, rounds = storage.load(SimpleNamespace(name=case), "manage"), Rounds()
    for event in recording.events:
        rounds.feed(printing(event))
    rounds.advance(recording.until)
    assert any(CANARY in each.incident.model_dump_json() for each in rounds.changes)
    assert not any(CANARY in without_output(each.incident).model_dump_json() for each in rounds.changes)


def test_a_quotation_names_the_exception_and_its_place():
    claim = quoted("Ray says", TRACEBACK)
    assert re.fullmatch(r"Ray says: subprocess.CalledProcessError: .* exit status 1\. \(etl.py, line 7\)", claim.text)
    assert CANARY in claim.output and CANARY not in claim.text
    assert quoted("Ray says", outline(TRACEBACK)) == claim.model_copy(update={"output": ""})
