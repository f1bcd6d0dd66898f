"""What the ledger tells of the real planner's releases agrees with its record, and with what Ray counted."""

import pytest

from rayledger_core.ray import labels
from rayledger_core.ray.requests import figures_of
from rayledger_core.reports.timeline import TimelineBuilder, collapse
from rayledger_proto.requests import RequestsProbed
from tests.simulation.observing import recorded
from tests.simulation.releases.scenario import CANARY, IN_PLACE, NEW_CLUSTER, ReleaseScenario


@pytest.mark.parametrize("way", [IN_PLACE, NEW_CLUSTER, CANARY])
def test_a_release_that_answers_500_is_told_with_its_requests(world, way):
    service = ReleaseScenario(world, way)
    service.serve(deletion_delay=60)
    service.release("error")
    service.until("rolled back")
    world.run(40)
    timeline = TimelineBuilder()
    for stored in world.nats.ledger:
        timeline.apply(stored)

    good, bad = timeline.revisions.reports()
    assert [(each.number, each.outcome) for each in (good, bad)] == [(1, "passed"), (2, "rolled back to 1")]
    assert (bad.clusters == good.clusters) == (way == IN_PLACE)
    assert "serveConfigV2.applications[a].runtime_env.env_vars.BROKEN" in bad.changed
    assert [each.percent for each in bad.shares] == [25 if way == CANARY else 100, 0]
    assert good.requests.total and not good.requests.failed
    assert bad.requests.failed == figures_of(each.period for each in recorded(world, RequestsProbed)).failed > 0
    turns = [each.kind for each in collapse(timeline.entries) if each.kind.startswith("revision")]
    assert [kind for kind in turns if kind != "revision-serving"] == [
        "revision-started",
        "revision-failed",
        "revision-rolled-back",
    ]
    assert not [each for each in collapse(timeline.entries) if labels.PREFIX in each.text and each.origin != "incident"]
