"""The report: what it holds, and that the cluster's text stays text."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from rayledger_core.reports.postmortem import markdown
from rayledger_proto.incidents import IncidentChanged
from tests.support.ledger import append
from tests.support.outages import INCIDENT, changed, succeeding, weeks

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
HOSTILE = "# x\n```\n<img src=x> ![a](//b) **c** | `d` \x1b[2J\u202e http://e.example @f\n````\n- g"


@pytest.fixture
def reading(tmp_path):
    def record(story):
        asyncio.run(append(f"sqlite:///{tmp_path}/ledger.db", story.deliveries()))
        return succeeding("--ledger", tmp_path / "ledger.db")

    return record


def sections(report):
    return dict(part.split("\n", 1) for part in f"\n## Top\n{report}".split("\n## ")[1:])


def test_it_holds_what_a_postmortem_needs_and_nothing_of_the_namesake(reading):
    report = reading(weeks())("postmortem", INCIDENT[:4])
    facts = {
        "Top": [
            "| Started | 2026-03-03 14:00:18 UTC |",
            "| Detected | 2026-03-03 14:00:46 UTC, 28s after the start |",
            "| Recovered | 2026-03-03 14:00:58 UTC |",
            "| Duration | 40s |",
            "no longer exists",
            "also been used by `second`",
        ],
        "Impact": ['App "fruit" stopped serving.'],
        "Causal chain": ["1. Killed process 7", "2. Its state went with it. *(inferred)*"],
        "The spec change before it": [
            "by `argocd` at 2026-03-01 14:00:07 UTC, 2d before",
            "-memory: 16Gi\n+memory: 8Gi",
        ],
        "What the operator decided": ["| Resend the Serve config", "| this head lacks the current config | done |"],
        "Timeline": ["OOMKilled, memory limit 8Gi", "after 26s down"],
        "Log tails": ["exit code 137", "```text\nKilled process 7 (gcs_server)\n```"],
        "Gaps in the record": ["(downtime): the watcher was not running"],
    }
    assert [fact for title, wanted in facts.items() for fact in wanted if fact not in sections(report)[title]] == []
    assert "32Gi" not in report


def test_a_sharpened_diagnosis_is_one_outage_and_an_open_one_has_no_recovery(reading):
    story = weeks()
    first = next(each.event.data.incident for each in story.events if isinstance(each.event.data, IncidentChanged))
    ending = {"state": "resolved", "ending": "superseded", "superseded_by": "b", "resolved_at": story.now}
    changed(story, "resolved", first.model_copy(update={"id": "a", **ending}))
    changed(story, "opened", first.model_copy(update={"id": "b", "since": story.now, "opened_at": story.now}))
    read = reading(story)
    for id in "ab":
        answer = json.loads(read("postmortem", id, "-o", "json"))
        assert (answer["started_at"][:19], answer["ended_at"]) == ("2026-03-03T14:00:18", None)
        assert "Not by the last recorded event" in answer["markdown"]


def test_hostile_text_changes_nothing_of_the_structure(reading, tmp_path):
    def structure(report):
        tokens = PARSER.parse(report)
        inline = [child.type for token in tokens for child in token.children or ()]
        return [token.type for token in tokens], {kind for kind in inline if kind not in ("text", "code_inline")}

    tame = reading(weeks())("postmortem", INCIDENT)
    for file in tmp_path.iterdir():
        file.unlink()
    hostile = reading(weeks(words=HOSTILE))("postmortem", INCIDENT)
    assert structure(hostile) == structure(tame)
    assert hostile.replace("\n", "").isprintable()


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text("\\`*_[]()<>|&~#!-+=.:@ a1/", min_size=1, max_size=12).filter(str.strip))
def test_any_text_reads_back_as_itself_in_a_paragraph_and_in_a_cell(raw):
    written = markdown.text(raw)
    for document in (written, markdown.table([written], [])):
        (inline,) = (token for token in PARSER.parse(document) if token.type == "inline")
        assert {child.type for child in inline.children} <= {"text", "code_inline"}
        assert "".join(child.content for child in inline.children) == " ".join(raw.split())
