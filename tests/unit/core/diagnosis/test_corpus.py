"""Today's rules over every recording of the corpus. `Rounds` also checks that a second look changes nothing."""

from functools import lru_cache

import pytest

from rayledger_core.diagnosis.health import health_of
from tests.corpus import grading, storage
from tests.corpus.grading import run_rules
from tests.corpus.labels import all_cases

CASES = {case.name: case for case in all_cases() if storage.file_of(case).exists()}
MOST_UPDATES = 15


@lru_cache(maxsize=1)
def run(name, mode):
    return run_rules(CASES[name], mode)


@pytest.fixture(autouse=True)
def one_run_for_each_test(monkeypatch):
    monkeypatch.setattr(grading, "run_rules", lambda case, mode: run(case.name, mode))


def answer(name):
    return grading.in_reading_order(run(name, "manage")[1].incidents)[0]


@pytest.mark.parametrize("name", CASES)
def test_manage_explains_it_with_few_updates(name):
    result, (_, rounds) = grading.grade(CASES[name], "manage"), run(name, "manage")
    assert result.grade == "right", result.reason
    assert CASES[name].is_failure or all(each.severity == "info" for each in rounds.incidents), result.reason
    assert all(sum(each.incident.id == it.id for each in rounds.changes) <= MOST_UPDATES for it in rounds.incidents)


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_observe_with_default_rights_is_never_wrong_and_says_when_it_is_blind(name):
    result, (_, rounds) = grading.grade(CASES[name], "observe"), run(name, "observe")
    assert result.grade in ("right", "partial", "silent"), result.reason
    if result.grade == "silent":
        owners = [each for each in rounds.view.objects.ray_objects() if not each.owner_uid]
        for health in (health_of(rounds.view, each, rounds.now, rounds.policy) for each in owners):
            assert health.state != "OK"
            # No rule runs during a snapshot, and a busy machine has made one last to the end of a recording.
            assert health.not_allowed or not rounds.view.complete


@pytest.mark.parametrize("mode", storage.MODES)
@pytest.mark.parametrize("name", ["long-call-starves-the-loop", "native-fault-in-replica"])
def test_one_outage_is_one_episode(name, mode):
    _, rounds = run(name, mode)
    assert len({each.episode for each in rounds.incidents if each.peak == "critical"}) == 1


def test_with_no_log_a_head_that_needs_redis_is_not_said_to_lack_a_token():
    _, rounds = run("redis-is-down", "observe")
    assert [each.kind for each in rounds.incidents] == ["PodCannotStart"]
    assert not any("token" in each.summary for each in rounds.incidents)


def test_a_runtime_environment_that_failed_is_the_cause_of_a_missing_module():
    incident = answer("archive-is-a-web-page")
    assert "BadZipFile" in incident.cause[0].text
    assert incident.remedy.startswith("Point working_dir")
    assert "module's name" not in incident.remedy
    assert not incident.awaits_recovery


@pytest.mark.parametrize(
    "name",
    [
        "handler-hangs",
        "long-call-starves-the-loop",
        "native-fault-in-replica",
        "trainer-loses-its-pod",
        "spill-volume-fills",
    ],
)
def test_a_known_cause_comes_without_echoes_of_itself(name):
    incident = answer(name)
    assert not incident.suspects
    assert "first suspect" not in incident.remedy


def test_an_outline_that_names_no_deployment_is_about_the_only_one():
    assert grading.grade(CASES["long-call-starves-the-loop"], "observe").grade == "right"
