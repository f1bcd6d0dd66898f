"""What the timeline says, and what it leaves out."""

from dataclasses import replace
from datetime import timedelta

import pytest

from rayledger_core.reports.timeline import MissingObject, TimelineBuilder, build_timeline, collapse, with_gaps
from rayledger_core.state.evidence import EVIDENCE_SOURCES
from rayledger_proto.actions import Delete, PatchStatus
from rayledger_proto.base import Position
from rayledger_proto.envelope import Unreadable
from rayledger_proto.gaps import Gap
from tests.support.ledger import START, STREAM, observed, ref
from tests.support.stories import CLUSTER, HEAD, SERVICE, decide, ended, outage, pod, probe, resend, serving

SET_UP = len(serving().events)


def shown(story, missing=()):
    """What follows `serving()`."""
    return [entry.text for entry in collapse(build_timeline(story.events, missing)) if entry.position.sequence > SET_UP]


def kube_event(reason, message, type="Normal", count=1, change="modified"):
    fields = {"reason": reason, "message": message, "type": type, "count": count, "involvedObject": HEAD.model_dump()}
    return observed(ref("Event", reason), change, HEAD, **fields)


def test_a_serve_regression_after_a_restart_reads_plainly():
    assert shown(outage(serving())) == [
        "Head died: OOMKilled, memory limit 8Gi",
        "Head was restarted in the same pod",
        "Ray is back after 13s, started afresh",
        "Serve app fruit is gone: the new head has none of the old one's state",
        "Decided to resend the Serve config to raycluster/chat-a: this head lacks the current config (done)",
        "Serve app fruit is DEPLOYING",
        "Serve app fruit is RUNNING again, after 26s down",
    ]


@pytest.mark.parametrize(
    ("events", "sentence"),
    [
        ([pod(last=ended(1), restarts=1)], "Head died: exit code 1"),
        ([pod(metadata={"deletionTimestamp": "2026-03-01T14:01:00Z"}), pod(change="deleted")], "Head pod was deleted"),
        ([pod(change="deleted", state=ended(137))], "Head pod was deleted"),
        (
            [pod(state=ended(137), phase="Failed", reason="Evicted", message="low on memory")],
            "Head pod was evicted by its node: low on memory",
        ),
        (
            [kube_event("Killing", "Container ray failed liveness probe, will be restarted"), pod(state=ended(137))],
            "Head died: killed for failing its liveness probe, exit code 137 (SIGKILL)",
        ),
    ],
)
def test_why_the_head_died_is_said_once(events, sentence):
    assert [text for text in shown(serving().add(*events)) if "died" in text or "Head pod" in text] == [sentence]


def test_silence_is_not_taken_for_lost_applications():
    story = serving().add(probe(failure="timeout")).wait(4).add(probe("one", fruit="RUNNING"))
    assert shown(story) == [
        "Ray's dashboard stopped answering in time",
        "Ray answers again after 5s, in the same session",
    ]
    story.wait(600).add(probe("one", fruit="NOT_STARTED"), probe("one", fruit="RUNNING"))
    assert shown(story)[2:] == ["Serve app fruit is gone", "Serve app fruit is RUNNING again, after 1s down"]


def test_a_spec_edit_names_its_fields_and_its_manager():
    def version(replicas, path):
        config = f"applications:\n- name: fruit\n  import_path: {path}\n"
        spec = {"serveConfigV2": config, "groups": [{"groupName": "gpu", "replicas": replicas}]}
        return observed(SERVICE, manager="argocd", spec=spec)

    assert shown(serving().add(version(1, "a:app"), version(3, "b:app")))[-1] == (
        "Spec edited by argocd: groups[gpu].replicas 1 -> 3; "
        "serveConfigV2.applications[fruit].import_path a:app -> b:app"
    )


def test_routine_is_kept_but_not_shown():
    story = serving().add(
        pod(change="listed"),
        probe("one", fruit="RUNNING"),
        observed(CLUSTER, status={"lastUpdateTime": "now"}),
        kube_event("Pulled", "image is present"),
        kube_event("Unhealthy", "Readiness probe failed", "Warning"),
        Unreadable(reason="from a later release"),
    )
    decide(story, PatchStatus(because="changed", lane="status", target=SERVICE, status={}, version="1"))
    decide(story, resend(), "stale")
    assert shown(story) == []
    assert sum(entry.position.sequence > SET_UP for entry in build_timeline(story.events)) == 8


def test_a_failure_is_shown_even_of_a_routine_action():
    story = serving()
    for _ in range(3):
        decide(story, PatchStatus(because="", lane="s", target=SERVICE, status={}, version="1"), "failed", "forbidden")
    assert shown(story) == ["Failed to update the status of rayservice/chat: forbidden [3 times in 4s]"]


def test_our_own_deletion_and_a_decision_without_outcome_are_shown_as_such():
    story = decide(serving(), Delete(because="it is dead", lane="pods", targets=[HEAD]), None).add(
        pod(change="deleted")
    )
    assert shown(story) == [
        "Decided to delete pod/chat-a-head: it is dead (no outcome recorded)",
        "Head pod was deleted by rayledger",
    ]


def test_a_crash_loop_is_shown_once_but_a_second_outage_in_full():
    story = serving()
    for run in range(5):
        story.add(pod(state=ended(run=run), restarts=run), pod(last=ended(run=run), restarts=run + 1, ready=False))
    assert shown(story) == [
        "Head died: exit code 1 [5 times in 8s]",
        "Head was restarted in the same pod [5 times in 8s]",
    ]
    story.add(pod(last=ended(run=4), restarts=5), pod(state=ended(run=5), restarts=5))
    assert shown(story)[2:] == ["Head pod is ready", "Head died: exit code 1"]


def test_a_large_scale_up_takes_three_lines():
    lines = shown(serving().add(*(pod(ref("Pod", f"w{n}"), "added") for n in range(50))))
    assert lines[2:] == ["Worker pod of group gpu was created [and so for 47 more pods]"]


def test_an_odd_version_does_not_hide_the_rest():
    story = serving().add(observed(SERVICE, spec={"replicas": 1}, status={"conditions": 7}))
    story.add(observed(ref("Pod", "odd"), "added", CLUSTER, spec={"containers": [7]}), pod(change="deleted"))
    assert shown(story) == [
        "Changed in a way that cannot be described; see `rayledger show`",
        "Head pod was deleted",
    ]


def test_a_gap_stands_where_it_began_and_an_unseen_deletion_where_it_was_found():
    story = serving().wait(600).add(probe(failure="unreachable"))
    gap = Gap(id="g", cause="downtime", message="", since=START + timedelta(seconds=60), until=story.now)
    entries = build_timeline(story.events, [MissingObject(Position(STREAM, 9), story.now, HEAD)])
    assert [entry.kind for entry in with_gaps(entries, [(Position(STREAM, 6), gap)])][-3:] == [
        "gap",
        "ray-silent",
        "missing",
    ]


def service(active=None, pending=None, spec=None, **conditions):
    status = {
        "activeServiceStatus": {"rayClusterName": active},
        "pendingServiceStatus": {"rayClusterName": pending},
        "conditions": [{"type": name, "status": str(holds), "reason": "R"} for name, holds in conditions.items()],
    }
    return observed(SERVICE, manager="kubectl", spec={"replicas": 1, **(spec or {})}, status=status)


def test_a_rollout_and_a_suspension_take_a_line_for_each_step():
    story = serving().add(service("a", Ready=True), service("a", "b", Ready=True, UpgradeInProgress=True))
    story.add(
        service("b", Ready=True, UpgradeInProgress=False), service("b", "c", Ready=True), service("b", Ready=True)
    )
    story.add(service(spec={"suspend": True}, Ready=False, Suspending=True), observed(CLUSTER, "deleted", SERVICE))
    story.add(pod(change="deleted"), service(spec={"suspend": True}, Ready=False, Suspended=True))
    assert shown(story) == [
        "RayService is ready",
        "A rollout from cluster a to b began",
        "Cluster b took over from a",
        "A rollout from cluster b to c began",
        "The rollout to cluster c was abandoned",
        "Spec edited by kubectl: suspend set to true",
        "RayCluster was deleted",
        "Head pod was deleted",
        "RayService is suspended",
    ]
    assert "trouble" not in {entry.tone for entry in build_timeline(story.events)}


def test_the_empty_fields_that_kuberay_adds_are_no_edit():
    assert shown(serving().add(service(spec={"scaleStrategy": {}, "metadata": {"creationTimestamp": None}}))) == []


def test_every_evidence_source_has_entries_of_its_own():
    assert EVIDENCE_SOURCES.keys() <= TimelineBuilder().sources.keys()


def test_remarks_are_added_to_whatever_the_description_says():
    story = serving()
    for _ in range(2):
        decide(story, resend(), "deferred", "the head is busy")
    entries = [replace(entry, description="Reworded") for entry in build_timeline(story.events[SET_UP:])]
    assert [entry.text for entry in collapse(entries)] == ["Reworded (deferred: the head is busy) [2 times in 2s]"]
