"""Revisions as they are told from a ledger. tests/simulation/test_history.py has those that the real planner makes."""

import random
from types import SimpleNamespace

import pytest

from rayledger_core.ray import labels
from rayledger_core.reports.revisions import RevisionTracker
from rayledger_core.reports.timeline import build_timeline, collapse
from rayledger_proto.base import Position
from rayledger_proto.envelope import Stored
from tests.corpus import storage
from tests.support.ledger import ref
from tests.support.release_stories import Releases, aborted, canary
from tests.support.stories import pod, serving


def tracked(events):
    tracker = RevisionTracker()
    for stored in events:
        tracker.apply(stored)
    return tracker


def reports(story):
    return tracked(story.events).reports()


def outcomes(story):
    return [(each.number, each.outcome) for each in reports(story)]


def told(story, *kinds):
    return [each.text for each in collapse(build_timeline(story.events)) if each.kind.startswith(kinds)]


@pytest.mark.parametrize("mode", storage.MODES)
@pytest.mark.parametrize(
    ("case", "phases", "clusters"),
    [
        ("release-in-place", ["Complete", "Complete"], 1),
        ("release-on-a-new-cluster", ["Complete", "Complete"], 2),
        ("release-waits-in-init", ["Complete", "Progressing"], 2),
    ],
)
def test_real_releases_are_told_alike_in_both_modes(case, phases, clusters, mode):
    events = storage.load(SimpleNamespace(name=case), mode).events
    first, second = tracked(Stored(Position(1, index), event) for index, event in enumerate(events)).reports()
    settled = ["Complete" if each.serving_at and not each.failure else each.phase for each in (first, second)]
    assert settled == phases and (first.number, second.number) == (1, 2)
    assert len({*first.clusters, *second.clusters}) == clusters and len(second.changes) == 1
    assert first.requests.total and not first.requests.failed


def test_an_edit_in_place_serves_only_once_ray_has_taken_it():
    story = Releases().edit(import_path="chat:v2").probe("chat-a", "RUNNING")
    assert outcomes(story) == [(1, "served"), (2, "rolling out")]
    assert "is not seen to have the new Serve config" in tracked(story.events).rollout().waiting_for
    story.deploy("chat-a", "RUNNING")
    revision, rollout = reports(story)[1], tracked(story.events).rollout()
    assert (revision.outcome, revision.manager, rollout.observed, rollout.waiting_for) == (
        "serving",
        "argocd",
        True,
        "",
    )
    assert revision.changes == (("serveConfigV2.applications[chat].import_path", "chat:v1", "chat:v2"),)


def test_a_failure_belongs_to_the_revision_that_ray_was_sent():
    story = Releases().edit(import_path="typo:app").deploy("chat-a", "DEPLOY_FAILED", "No module named typo")
    story.deploy("chat-a", "DEPLOYING").edit(import_path="chat:v1").probe("chat-a", "DEPLOY_FAILED")
    assert outcomes(story) == [(1, "served"), (2, "failed"), (3, "rolling out")]
    assert reports(story)[1].error == "No module named typo"
    assert outcomes(story.deploy("chat-a", "DEPLOY_FAILED").deploy("chat-a", "RUNNING"))[2] == (3, "serving")


def test_scaling_and_a_new_masking_key_are_no_revisions():
    story = Releases().edit(replicas=3)
    data = story.version("listed")
    keyed = {"fingerprints": {name: f"keyed:other:{each}" for name, each in data.fingerprints.items()}}
    assert outcomes(story.add(data.model_copy(update=keyed)).edit(replicas=4)) == [(1, "serving")]


def test_an_upgrade_that_is_reverted_never_served():
    story = Releases().edit(image="ray:2").probe("chat-a", "RUNNING")
    assert outcomes(story)[1] == (2, "rolling out")
    story.create("chat-b").deploy("chat-b", "DEPLOYING").edit(image="ray:1").delete("chat-b")
    assert outcomes(story) == [(1, "served"), (2, "not seen to serve"), (3, "serving")]
    assert [each.clusters for each in reports(story)] == [("chat-a",), ("chat-b",), ("chat-a",)]


def test_an_edit_in_a_gap_is_not_judged_by_what_ray_said_before():
    story = Releases().wait(600).edit(import_path="typo:app", change="listed")
    assert outcomes(story)[1] == (2, "rolling out") and reports(story)[1].found
    assert outcomes(story.probe("chat-a", "DEPLOY_FAILED"))[1] == (2, "failed")
    assert told(story, "revision-started") == ["Revision 2 began (only noticed at this time)"]


def test_kuberays_incremental_upgrade_has_its_shares_and_requests():
    old, new = reports(story := canary())
    assert [[share.percent for share in each.shares] for each in (old, new)] == [[100, 75, 0], [25, 100]]
    assert (str(new.requests), old.requests) == ("5 of 100 requests failed, 95% within 50 ms", None)
    assert told(story, "revision", "traffic-shared") == [
        "Revision 2 began",
        "Traffic is split: 75% to revision 1 (chat-a), 25% to revision 2 (chat-b)",
        "All traffic goes to revision 2 (chat-b)",
        "Revision 2 is rolled out, 1m38s after it began",
    ]
    assert len(told(story, "spec-changed")) == 1
    by_hand = story.route({"chat-a": 5, "chat-b": 100}, manager="kubectl-edit")
    assert told(by_hand, "spec-changed")[1].startswith("Spec edited by kubectl-edit")


def test_the_record_decides_numbers_and_outcomes_and_is_nobodys_edit():
    assert outcomes(story := aborted()) == [(1, "passed"), (2, "rolled back to 1")]
    assert told(story, "revision", "rollout", "spec", "metadata") == [
        "Spec edited by argocd: serveConfigV2.applications[chat].import_path chat:v1 -> chat:v2",
        "Revision 2 began",
        "Asked by kubectl-annotate to abort revision 2",
        "Revision 2 was aborted, and is being rolled back to revision 1",
        "Revision 1 serves, and the rollback of revision 2 is complete after 12s",
    ]
    assert not [each for each in build_timeline(story.events) if labels.REVISIONS in each.text]


def test_numbers_follow_a_takeover_and_a_hand_back():
    story = Releases().edit(import_path="chat:v2").deploy("chat-a", "RUNNING").wait(60)
    story.record(1, serving_at=story.now, passed_at=story.now)
    assert outcomes(story) == [(None, "served"), (1, "passed")] and reports(story)[1].changes
    assert outcomes(story.edit(import_path="held:back"))[-1] == (1, "passed")
    story.kuberay_wrote_at = story.now
    story.edit(import_path="chat:v3").deploy("chat-a", "RUNNING")
    assert [(each.number, each.recorded) for each in reports(story)] == [(None, False), (1, True), (2, False)]


def test_a_ledger_that_begins_late_has_the_record_but_no_diffs():
    story = aborted()
    story.events = story.events[-1:]
    assert [(each.outcome, each.changes) for each in reports(story)] == [("passed", ()), ("rolled back to 1", None)]
    assert not told(story, "revision")


@pytest.mark.parametrize(
    ("key", "values", "expected"),
    [
        (labels.ROLLOUT_PAUSED, ["true", None], ["The rollout was paused by ann", "The rollout was resumed"]),
        (labels.AUTO_ROLLBACK, ["false"], ["Automatic rollback was turned off by ann"]),
        (labels.PROMOTE, ["4:25", None], ["Asked by ann to promote revision 4 past the step at 25%"]),
        (labels.RETRY, ["soon"], ["Annotated by ann: rayledger.io/retry set to soon"]),
    ],
)
def test_control_annotations_are_told_with_who_set_them(key, values, expected):
    story = Releases()
    for value in values:
        story.annotate(key, value, "ann")
    assert told(story, "rollout", "auto-rollback", "metadata") == expected


def test_a_drain_is_told_once_for_each_thing_that_it_waits_for():
    story = Releases().create("chat-b").switch("chat-b").retire("chat-a", "2026-03-01T14:05:00Z")
    story.draining("DeletionDelay", "chat-a is kept").draining("WaitingForRequests", "chat-a has 3 requests open")
    story.draining("WaitingForRequests", "chat-a has 1 request open").draining("Drained", "")
    assert told(story, "cluster-draining", "drain", "condition") == [
        "RayCluster is out of use, and is kept until 14:05:00Z or later",
        "Draining: chat-a has 3 requests open",
    ]


def test_a_workers_drain_is_told_once():
    worker, draining = ref("Pod", "worker"), {"annotations": {labels.DRAINING_SINCE: "2026-03-01T14:00:00Z"}}
    story = serving().add(pod(worker, "added"), pod(worker, metadata=draining), pod(worker, metadata=draining))
    assert told(story, "pod-draining") == ["Worker pod of group gpu is being drained"]


def test_an_edit_under_a_new_masking_key_changes_no_masked_value():
    story = Releases().edit(import_path=f"masked:{'a' * 12}")
    story.settings, story.generation = story.settings | {"image": "ray:2", "import_path": f"masked:{'b' * 12}"}, 3
    data = story.version("listed")
    keyed = {"fingerprints": {name: f"keyed:other:{each}" for name, each in data.fingerprints.items()}}
    assert {each.new for each in reports(story.add(data.model_copy(update=keyed)))[-1].changes} == {"ray:2"}


@pytest.mark.parametrize("seed", range(10))
def test_divided_requests_add_up_and_failures_stay_with_the_bad_revision(seed):
    draw, story, sent = random.Random(seed), Releases().wait(100), []

    def calls(ok, failed):
        seconds = draw.randint(15, 40)
        story.wait(seconds - 1).calls("chat-a", seconds, ok, failed)
        sent.append((ok + failed, failed))

    # The revisions 3 and 5 fail every request, and each edit falls within a period.
    for number in range(2, 7):
        for _ in range(2):
            calls(*((0, draw.randint(1, 99)) if number % 2 == 0 and number > 2 else (draw.randint(1, 99), 0)))
        story.edit(import_path=f"chat:v{number}").deploy("chat-a", "RUNNING")
        calls(draw.randint(1, 9), draw.randint(1, 9) * (number > 2))
    calls(50, 0)
    served = [each.requests for each in reports(story)]
    assert sum(each.total for each in served) == pytest.approx(sum(total for total, _ in sent), abs=len(served))
    assert [bool(each.failed) for each in served] == [False, False, True, False, True, False]
