"""How a family's history is laid out on the page."""

from dataclasses import replace
from datetime import timedelta

from rayledger_core.reports.lanes import Lanes
from rayledger_core.reports.timeline import build_timeline
from rayledger_query.projections.queries import FamilyHistory
from rayledger_store.web import shapes
from rayledger_store.web.chart import ChartParams, draw
from rayledger_store.web.window import Window
from tests.support.ledger import START
from tests.support.stories import HEAD, SERVICE, ended, outage, pod, serving


def lanes_of(story):
    lanes = Lanes(SERVICE.uid)
    for stored in story.events:
        lanes.apply(stored)
    return lanes.by_key


def test_a_long_crash_loop_is_drawn_with_few_bars_and_still_shows():
    story = serving()
    for _ in range(1000):
        story.add(pod(state=ended()), pod()).wait(100)
    drawn = shapes.bars(lanes_of(story)[HEAD.uid], Window(START, story.now + timedelta(days=1)), story.now)
    assert len(drawn) < 200
    assert sum(bar.level == "bad" for bar in drawn) > len(drawn) / 2


def test_an_entry_goes_to_its_apps_row_however_it_is_worded():
    story = outage(serving())
    entries = [replace(entry, description="Reworded") for entry in build_timeline(story.events)]
    history = FamilyHistory(SERVICE.uid, lanes_of(story), entries, [], [], story.now)
    chart = draw(history, ChartParams(Window(START, story.now), story.now))
    kinds = {row.label: [mark.entry.kind for mark in row.marks] for rows in chart.sections for row in rows}
    assert kinds["fruit"] == ["app-running", "apps-gone", "app-status", "app-back"]
    assert kinds["Ray dashboard"] == ["ray-up", "ray-restarted"]
    assert kinds["Decisions"] == ["decided-submit-serve-config"]
