"""Rewording is no difference in a replay, in either direction, and it hides no change of behaviour."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from rayledger_core.diagnosis.incident_tracker import IncidentTracker
from rayledger_core.engine import engine
from rayledger_core.engine.effects import Effects
from rayledger_core.planners import status_writer
from rayledger_core.planners.plan_builder import PlanBuilder
from tests.simulation.manifests import group, ray_cluster, ray_job, ray_service
from tests.simulation.trial import replayed, try_seed
from tests.simulation.world import World
from tests.support.outages import run
from tests.support.rewording import WORDINGS, reword
from tests.support.simulated import begin, head

ROOT = Path(__file__).parents[2]
RECORDINGS = [*sorted(ROOT.glob("examples/**/*.rayledger")), ROOT / "tests/fixtures/520c827/export.rayledger"]
each_wording = pytest.mark.parametrize("wording", WORDINGS.values(), ids=WORDINGS)


def diffs(world):
    report = replayed(world)
    assert not report.unusable
    return [each.diff for each in report.differences]


def record_troubles():
    """An outage, a failed job, an invalid job, and a cluster that is invalid in one way and then in another."""
    with World.running() as world:
        begin(world, ray_service(), seconds=40).kubelet.crash(head(world), 137, "OOMKilled")
        begin(world, ray_job("failing", code=1), ray_job("invalid", jobId="a/b"))
        cluster = world.api.create(ray_cluster(group(minReplicas=9), name="invalid"))
        world.run(20).api.edit(cluster, spec={"workerGroupSpecs": [group(minReplicas=8)]})
        return world.run(20)


@pytest.fixture(scope="module")
def troubles():
    return record_troubles()


@each_wording
def test_rewording_todays_code_is_no_difference(troubles, wording, monkeypatch):
    reword(monkeypatch, wording)
    assert diffs(troubles) == []


@each_wording
def test_a_ledger_in_other_words_is_no_difference(wording, monkeypatch):
    with monkeypatch.context() as old:
        reword(old, wording)
        world = record_troubles()
    assert diffs(world) == []


def test_the_rewording_reaches_every_kind_of_text_and_causes_extra_writes(troubles, monkeypatch):
    reword(monkeypatch, str.upper)
    monkeypatch.setattr(Effects, "differ", lambda *_: True)
    found = diffs(troubles)
    reworded = {line[1:].strip(" -").partition(":")[0] for each in found for line in each.split("\n") if line[0] == "-"}
    assert {"because", "key", "message", "summary", "remedy", "command", "text"} <= reworded
    unrecorded = "\n".join(each for each in found if "\n-{}\n" in each)
    assert all(write in unrecorded for write in ("do: announce", "do: patch-status", "change: updated"))


@pytest.mark.parametrize("seed", range(9, 15))
def test_runs_under_faults_replay_in_any_words(seed, monkeypatch):
    with monkeypatch.context() as old:
        if seed % 2:
            reword(old, WORDINGS["all alike"])
        world = try_seed(seed)
    reword(monkeypatch, WORDINGS["louder"])
    assert diffs(world) == []


@each_wording
@pytest.mark.parametrize("file", RECORDINGS, ids=lambda file: file.stem)
def test_real_recordings_replay_in_any_words(file, wording, monkeypatch):
    def differences():
        report = json.loads(run("replay", "--ledger", file, "-o", "json")[1])
        assert (report["skipped"], report["unusable"]) == (0, None)
        return [(each["object"], each["position"]) for each in report["details"]]

    # test_release_data.py holds how the release's incidents differ from today's.
    expected = differences() if file.parent.name == "520c827" else []
    reword(monkeypatch, wording)
    assert differences() == expected


def test_a_patch_that_a_webhook_undoes_is_not_missed_in_other_words(world, monkeypatch):
    world.api.pruned = {"RayCluster": ["conditions"]}
    # Unlike a field that the CRD drops, nothing tells the planner to leave this one out.
    monkeypatch.setattr("rayledger_reconciler.writes.dropped", lambda *_: [])
    begin(world, ray_cluster(group(minReplicas=9)), seconds=60)
    reword(monkeypatch, str.upper)
    assert diffs(world) == []


def changing_status(change):
    def plant(patch):
        real = status_writer.write
        patch(status_writer, "write", lambda plan, *wanted: real(plan, *change(*wanted)))

    return plant


def changing_findings(**changes):
    def plant(patch):
        real = IncidentTracker.record
        patch(IncidentTracker, "record", lambda tracker, found: real(tracker, replace(found, **changes)))

    return plant


def dropping_events(patch):
    patch(PlanBuilder, "record_event", lambda *_, **__: None)


def repeating_an_event_for_each_generation(patch):
    real = PlanBuilder.record_event

    def keyed(plan, reason, message, **options):
        real(plan, reason, message, **options)
        if plan.owner.generation > 1:
            real(plan, reason, message, key=plan.owner.generation)

    patch(PlanBuilder, "record_event", keyed)


def leaving_out_a_jobs_message(patch):
    real = engine.decide

    def decide(*arguments):
        plan = real(*arguments)
        actions = [
            each.model_copy(update={"status": each.status | {"message": None}}) if each.do == "patch-status" else each
            for each in plan.actions
        ]
        return replace(plan, actions=tuple(actions))

    patch(engine, "decide", decide)


def naming_pods_differently(patch):
    patch(PlanBuilder, "name_suffix", lambda *_: "other")


def other_reasons(fields, conditions):
    return fields, {type: each and replace(each, reason="Other") for type, each in conditions.items()}


@pytest.mark.parametrize(
    ("bug", "sign"),
    [
        (changing_status(lambda fields, conditions: (fields | {"extra": 1}, conditions)), "extra: 1"),
        (changing_status(other_reasons), "reason: Other"),
        (naming_pods_differently, "head-other"),
        (dropping_events, "do: announce"),
        (repeating_an_event_for_each_generation, "reason: InvalidRayClusterSpec"),
        (leaving_out_a_jobs_message, "message: null"),
        (changing_findings(severity="info"), "severity: info"),
        (changing_findings(blame="platform"), "blame: platform"),
        (changing_findings(affected=()), "affected: []"),
        (changing_findings(impact=()), "impact: []"),
    ],
)
def test_rewording_hides_no_change_of_behaviour(troubles, bug, sign, monkeypatch):
    reword(monkeypatch, str.upper)
    bug(monkeypatch.setattr)
    changed = (line for each in diffs(troubles) for line in each.split("\n") if line[0] in "+-")
    assert any(sign in line for line in changed)


def test_a_difference_shows_the_words(troubles, monkeypatch):
    reword(monkeypatch, lambda _: "New words.")
    changing_findings(severity="info")(monkeypatch.setattr)
    assert any("+  summary: New words." in each for each in diffs(troubles))
