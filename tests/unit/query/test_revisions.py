"""The revisions query: what it says of its own limits, and what each reader gets."""

import asyncio
from contextlib import ExitStack
from datetime import timedelta

import pytest

from rayledger_core.reports.postmortem import render_postmortem
from rayledger_proto.gaps import Gap
from rayledger_query.authorization.authorized_ledger import AuthorizedLedger
from rayledger_query.authorization.permissions import Permissions
from rayledger_query.lookup import ObjectSelector
from rayledger_query.postmortem import postmortem
from rayledger_query.reader import LedgerReader
from rayledger_query.revisions import RevisionFollower, revisions
from rayledger_query.timeline import timelines
from rayledger_query.times import TimeRange
from rayledger_runtime.errors import UserError
from rayledger_storage.file import open_ledger
from tests.support.ledger import append, snapshot
from tests.support.release_stories import Releases, aborted, canary
from tests.web.stories import incident

CHAT = ObjectSelector("RayService", "chat")
OUTPUT = "zq7-printed-by-the-workload"


@pytest.fixture
def read(tmp_path):
    """`read(story)` is a reader of all that the story has by then."""
    with ExitStack() as stack:

        def read(story, permissions=None):
            file = tmp_path / f"{len(story.events)}.db"
            if not file.exists():
                asyncio.run(append(f"sqlite:///{file}", story.deliveries()))
            ledger = stack.enter_context(open_ledger(file, None))
            return LedgerReader(AuthorizedLedger(ledger, permissions or Permissions()), live=False)

        yield read


def test_following_gives_what_reading_afresh_does(read):
    story, follower = canary(), RevisionFollower(CHAT)
    whole = story.events
    for count in (4, 12, 16, len(whole)):
        story.events = whole[:count]
        assert follower.read(read(story)).as_json() == revisions(read(story), CHAT).as_json()
    assert follower.read(read(story)).rollout.phase == "Complete"


def test_it_says_what_was_not_seen(read):
    story = Releases("listed", generation=7)
    story.add(Gap(id="g", cause="downtime", message="", since=story.now, until=story.now + timedelta(minutes=5)))
    found = revisions(read(story), CHAT)
    assert (found.revisions[0].found, found.revisions[0].changes, len(found.gaps)) == (True, None, 1)
    for words in ("nothing of earlier revisions", "count the edits in this ledger", "for 5m (downtime)"):
        assert words in " ".join(found.notes)


def test_a_service_that_a_snapshot_lacks_is_gone(read):
    found = revisions(read(Releases().add(*snapshot("second"))), CHAT)
    assert (found.service, found.rollout, found.revisions[0].outcome) == (None, None, "served")


def test_only_a_rayservice_has_revisions(read):
    with pytest.raises(UserError, match="a RayCluster has no revisions"):
        revisions(read(Releases()), ObjectSelector("RayCluster", "chat-a"))


@pytest.mark.parametrize("recorded", [True, False])
def test_rays_error_is_log_data(read, recorded):
    story = (
        aborted(OUTPUT) if recorded else Releases().edit(import_path="a:b").deploy("chat-a", "DEPLOY_FAILED", OUTPUT)
    )
    assert revisions(read(story), CHAT).revisions[1].error == OUTPUT
    reader = read(story, Permissions("ann", logs=frozenset()))
    found = revisions(reader, CHAT)
    assert found.revisions[1].failure and OUTPUT not in str(found.as_json())
    assert OUTPUT not in str(timelines(reader, CHAT, TimeRange(), verbose=True).timelines)
    with pytest.raises(UserError, match="the ledger has no rayservice/chat"):
        revisions(read(story, Permissions("ann", namespaces=frozenset({"other"}))), CHAT)


def test_a_timeline_that_begins_late_counts_the_same_revisions(read):
    story = Releases().edit(import_path="chat:v2").deploy("chat-a", "RUNNING").wait(7200)
    since = story.add(*snapshot("second", story.version("listed"))).wait(7200).now
    [(_, entries)] = timelines(read(story.edit(import_path="chat:v3")), CHAT, TimeRange(since)).timelines
    assert [each.text for each in entries if each.kind.startswith("revision")] == ["Revision 3 began"]


def test_a_postmortem_tells_of_the_release_only_if_there_was_one(read):
    story = aborted("No module named `typo`")
    report = render_postmortem(postmortem(read(story.add(incident(at=story.now))), "7f3a", TimeRange()).data)
    section = report.partition("## The release\n")[2].partition("\n## ")[0]
    for words in ("Revision 2 began at", "The rollback to revision 1 took 12s.", "`` No module named `typo` ``"):
        assert words in section
    assert (
        "| argocd | `serveConfigV2.applications[chat].import_path chat:v1 -> chat:v2` | rolled back to 1 |" in section
    )
    story = Releases()
    report = render_postmortem(postmortem(read(story.add(incident(at=story.now))), "7f3a", TimeRange()).data)
    assert "The release" not in report
