"""What the prober publishes of a day's requests: all of them, changes at once, and within the budget."""

import random
import uuid
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from rayledger_core.ray.requests import figures_of, is_idle
from rayledger_prober.requests.summarizer import Summarizer
from rayledger_proto.base import Ref
from rayledger_proto.envelope import wrap
from rayledger_proto.requests import RequestsProbed
from tests.support.serve_metrics import row, sample

START = datetime(2026, 3, 1, tzinfo=UTC)
DAY = 86_400
CLUSTER = Ref(kind="RayCluster", namespace="machine-learning", name="recommendations-x7k2p", uid=str(uuid.UUID(int=1)))


def run(traffic, seconds=DAY, snapshot_every=DAY // 2):
    """`traffic` gives a sample's arguments. Returns the samples, and the periods with when they were published."""
    summarizer, samples, published = Summarizer(START), [], []
    for second in range(5, seconds + 1, 5):
        rows, gauges = traffic(second)
        samples.append(sample(START + timedelta(seconds=second), *rows, **gauges))
        published += [(second, each) for each in summarizer.add(samples[-1])]
        if second % snapshot_every == 0:
            summarizer.republish()
    return samples, published + [(seconds, each) for each in summarizer.flush()]


def stored_bytes(published):
    envelope = {"id": uuid.UUID(int=2).hex, "source": "/rayledger/default/prober", "time": datetime.now(UTC)}
    return sum(len(wrap(RequestsProbed(cluster=CLUSTER, period=each), **envelope).encode()) for _, each in published)


def steady(rate, failing=0.0, apps=("hello",)):
    """Ray exports at every other scrape."""
    rng = random.Random(7)

    def one(app):
        mean = rate * 10
        total = (
            max(round(rng.gauss(mean, mean**0.5)), 0) if mean > 5 else sum(rng.random() < mean / 10 for _ in range(10))
        )
        expected = total * failing
        failed = (
            sum(rng.random() < failing for _ in range(total))
            if total < 200
            else round(rng.gauss(expected, expected**0.5) * (failing < 1) or expected)
        )
        return row({"200": total - failed, "500": failed}, app)

    return lambda second: (
        [one(app) for app in apps] if second % 10 == 0 else [],
        {"running": rng.randrange(3) * (rate > 1)},
    )


def in_bursts(second):
    return [row({"200": 100})] if second % 300 == 0 else [], {}


@pytest.mark.parametrize(
    "traffic",
    [
        steady(5, 0.02),
        steady(2000, 0.02),
        steady(0.01, 0.02),
        steady(5, 0.02, apps=["hello", "rank", "embed"]),
        steady(5, 1.0),
        in_bursts,
        lambda second: ([], {"running": 5, "queued": second}),
    ],
    ids=["noisy", "heavy", "sparse", "apps", "failing", "bursts", "hanging"],
)
def test_a_steady_day_is_counted_exactly_in_under_100_kilobytes(traffic):
    samples, published = run(traffic)
    periods = [each for _, each in published]
    assert stored_bytes(published) < 90_000, len(published)
    assert figures_of(periods) == figures_of(samples)
    assert all(before.until == after.since for before, after in pairwise(periods))


def test_an_idle_day_stores_nothing():
    assert run(lambda _: ([], {}))[1] == []


def test_traffic_that_stops_is_published_once_and_not_after_snapshots():
    _, published = run(lambda second: ([row({"200": 20})] if second < 600 else [], {}), 7200, snapshot_every=1800)
    second, last = published[-1]
    assert is_idle(last) and second <= 630 and not is_idle(published[-2][1])


def test_a_pause_between_exports_is_never_taken_for_the_end_of_traffic():
    _, published = run(lambda second: ([row({"200": 20})] if second % 10 == 0 else [], {}), 3600, snapshot_every=65)
    assert len(published) > 50 and not any(is_idle(each) for _, each in published)


@pytest.mark.parametrize(("share", "within"), [(1.0, 10), (0.3, 20), (0.1, 120)])
def test_a_rise_is_published_at_once_and_dated(share, within):
    before, after = steady(5, 0.02), steady(5, share)
    _, published = run(lambda second: (before if second <= 5000 else after)(second), 5400)
    second, period = next(each for each in published if figures_of([each[1]]).failed_share > 0.06 and each[0] > 5000)
    assert second - 5000 <= within and abs((period.since - START).total_seconds() - 5000) <= within


def test_figures_that_never_settle_are_published_at_a_bounded_rate():
    samples, published = run(lambda second: ([row({"500" if second % 10 else "200": 50})], {}), 7200)
    assert len(published) <= 120 + 7200 / 30 + 3
    assert figures_of(each for _, each in published) == figures_of(samples)


def test_pods_that_cannot_be_read_are_published_when_that_changes():
    unread = {"unread": {"head": "port 8080 refused the connection"}, "pods": 0}
    _, published = run(lambda second: ([], unread if 100 < second < 3000 else {}), 7200)
    assert [
        (second, bool(each.unread)) for second, each in published if each.until == START + timedelta(seconds=second)
    ] == [(105, True), (3000, False)]
