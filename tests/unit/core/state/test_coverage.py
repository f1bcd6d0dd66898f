"""What a view claims to know, after events that it cannot read and snapshots that could not see everything."""

from datetime import timedelta

import orjson
import pytest

from rayledger_core.state import View
from rayledger_proto.envelope import decode
from rayledger_proto.gaps import Gap
from rayledger_proto.observations import SnapshotBegan, SnapshotEnded
from tests.support.ledger import START, Story, observed, ref, snapshot
from tests.support.stories import CLUSTER, HEAD, pod


def unreadable(event_type):
    return decode(orjson.dumps({"type": event_type, "data": {}}) if event_type else b"{", START).data


def folded(story):
    view = View()
    for stored in story.events:
        view.apply(stored)
    return view


def listing(*objects, **coverage):
    kinds = [each.ref.kind for each in objects]
    counts = {kind: kinds.count(kind) for kind in ("RayCluster", "Pod", "Job")}
    return SnapshotBegan(snapshot="s", reason=""), *objects, SnapshotEnded(snapshot="s", counts=counts, **coverage)


@pytest.mark.parametrize(
    ("event_type", "complete"),
    [
        ("io.rayledger.observed.object.v2", False),
        ("io.rayledger.observed.object.v1", False),
        ("io.rayledger.observed.bookmark.v1", False),
        ("io.rayledger.decided.decision.v2", False),
        ("io.rayledger.acted.outcome.v2", False),
        ("io.rayledger.probed.head.v2", False),
        ("io.rayledger.gap.recorded.v2", False),
        ("", False),
        ("io.rayledger.probed.actors.v1", True),
        ("io.rayledger.probed.headroom.v1", True),
        ("io.rayledger.delivery.attempted.v2", True),
        ("com.example.note", True),
    ],
)
def test_only_an_unreadable_event_that_the_view_needs_makes_it_incomplete(event_type, complete):
    story = Story(*snapshot("s"), unreadable(event_type))
    assert (folded(story).complete, folded(story).needs_snapshot(story.now)) == (complete, not complete)
    assert folded(story.add(*snapshot("t"))).complete


@pytest.mark.parametrize("readable_marks", [True, False])
def test_snapshots_that_are_all_unreadable_are_asked_for_ever_more_rarely(readable_marks):
    answer = snapshot("s", unreadable("io.rayledger.observed.object.v2"))
    answer = answer if readable_marks else [unreadable("io.rayledger.observed.snapshot-began.v2")] * 3
    story, view, asked = Story(), View(), 0
    while story.wait(3).now < START + timedelta(hours=3):
        if view.needs_snapshot(story.now):
            asked += 1
            for data in answer:
                view.apply(story.add(data).wait(-1).events[-1])
        assert not view.complete
    assert 4 < asked < 10


def test_a_head_in_a_namespace_that_cannot_be_seen_has_not_died():
    cluster = observed(CLUSTER, "listed")
    story = Story(*listing(cluster, pod(change="listed")))
    lost = folded(story.add(*listing(cluster, lost_namespaces={"ml": "refused"}), observed(CLUSTER)))
    assert lost.complete and list(lost.objects) == [] and not lost.covers("Pod", "ml")
    back = folded(story.add(*listing(cluster, pod(change="listed"))))
    assert back.objects.get(HEAD.uid) and not back.history.of(CLUSTER.uid).terminations
    assert folded(story.add(*listing(cluster))).history.of(CLUSTER.uid).terminations


def test_an_earlier_releases_snapshot_covers_the_kinds_that_it_counted():
    view = folded(Story(*listing(observed(ref("Job", "j"), "listed"), unseen={"Job": "refused", "Node": "refused"})))
    assert view.covers("Job", "ml") and view.objects.get("uid-j") and not view.covers("Node")


@pytest.mark.parametrize("spares", [True, False])
def test_a_gap_spoils_the_snapshot_under_way_unless_it_says_otherwise(spares):
    gap = Gap(id="g", cause="watcher-silent", message="", since=START, spares_snapshot=spares)
    story = Story(*snapshot("s", gap))
    assert folded(story).complete == spares
    assert not folded(story.add(gap)).complete
